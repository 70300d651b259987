import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import ptmpi

DOCS = Path(__file__).parents[2] / "docs"


def run_examples(page):
    scope = {}
    for example in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(example, scope)
    return scope


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_results_page():
    scope = run_examples("results.md")
    result = scope["result"]
    assert result.converged
    assert [mode.weight for mode in result.modes] == pytest.approx([0.5, 0.5], abs=0.04)
    assert np.array_equal(scope["imported"].draws, result.draws)
    assert ptmpi.load("fit").to_dict()["estimates"] == result.to_dict()["estimates"]
    assert Path("fit/report.html").stat().st_size > 10_000


def test_evidence_page():
    scope = run_examples("evidence.md")
    design = np.vander(scope["x"], 2)
    truth = stats.multivariate_normal(np.zeros(30), 0.09 * np.eye(30) + 4 * design @ design.T).logpdf(scope["y"])
    line = scope["results"]["line"]
    for found in (line.default_evidence.best, line.evidence("thermodynamic"), scope["result"].evidence("bridge")):
        assert found.log_evidence == pytest.approx(truth, abs=4 * found.error)
    assert scope["result"].evidence("laplace").log_evidence == pytest.approx(truth, abs=1e-4)

"""run.h5 against the real packages."""

import numpy as np
import pytest
from stored import make_info, write_run

from ptmpi.storage import open_run

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:numpy.ndarray size changed")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arviz") / "fit"
    info = make_info(parameters=["z", "m/s", "chain", "θ 1"], extras=["e"], notes=["n"], keep_hot=True)
    write_run(folder, info, [0, 20, 50])
    return open_run(folder)


def test_arviz_summarises_the_posterior(run):
    import arviz

    summary = arviz.summary(arviz.from_netcdf(run.path / "run.h5"), round_to="none")
    assert list(summary.index) == ["z", "m%2Fs", "%63hain", "θ 1"]
    assert np.allclose(summary["mean"], [run.read(name).mean() for name in run.info.parameters], rtol=1e-12)


@pytest.mark.parametrize("engine", ["h5netcdf", "netcdf4"])
def test_xarray_opens_every_group(run, engine):
    import xarray

    with xarray.open_datatree(run.path / "run.h5", engine=engine) as tree:
        assert set(tree.load().children) == {
            "posterior",
            "extras",
            "sample_stats",
            "hot_chains",
            "ladder",
            "checkpoint",
        }
        assert tree["posterior/z"].dims == ("chain", "draw")
        assert np.array_equal(tree["posterior/z"], run.read("z").reshape(2, 150))
        assert np.array_equal(tree["posterior/draw"], np.arange(150))
        assert np.array_equal(tree["hot_chains/e"].sel(hot_chain=2), run.read("e", 2)[:, 0])
        assert np.array_equal(tree["ladder/walker"], run.ladder_walker())
        assert tree["ladder/beta"].values.tolist() == run.info.betas

"""Comparing a result with a known answer."""

import json
import os
from pathlib import Path

import numpy as np
from scipy import integrate

DATA_VARIABLE = "PTMPI_BENCHMARK_DATA"


def gap(draws, cdf):
    """The largest gap between the draws' distribution function and the exact one; ties are allowed."""
    values, counts = np.unique(np.ravel(draws), return_counts=True)
    pick = np.unique(np.linspace(0, len(values) - 1, 2000).astype(int))
    return float(np.abs((np.cumsum(counts) / counts.sum())[pick] - cdf(values[pick])).max())


def on_grid(grid, log_density):
    """The log of the integral, and the distribution function, by the trapezium rule."""
    top = log_density.max()
    mass = integrate.cumulative_trapezoid(np.exp(log_density - top), grid, initial=0)
    return top + np.log(mass[-1]), lambda x: np.interp(x, grid, mass / mass[-1])


def judge(result, log_z=None, gaps=(), shares=None, slack=0.0, log_z_error=0.0):
    """Right: CDF gaps and shares within 0.04 (2.5/sqrt(ESS) if more), log Z within 4 errors or 0.05.

    `slack` and `log_z_error` are the answer's own uncertainty.
    """
    limit = np.hypot(max(0.04, 2.5 / np.sqrt(max(result.verdict.ess, 400))), slack)
    ok, parts = True, []
    if len(gaps):
        ok &= max(gaps) < limit
        parts.append(f"CDF gap {max(gaps):.3f}")
    for name, (seen, true) in (shares or {}).items():
        ok &= abs(seen - true) < limit
        parts.append(f"{name} {seen:.3f} (exact {true:.3f})")
    if log_z is not None:
        if result.log_evidence is None:
            return False, "; ".join([*parts, "no evidence"])
        off, error = result.log_evidence - log_z, np.hypot(result.log_evidence_error, log_z_error)
        ok &= abs(off) < max(4 * error, 0.05)
        parts.append(f"logZ off {off:+.4f} ± {error:.4f} (exact {log_z:.3f})")
    return bool(ok), "; ".join(parts)


def data_file(name):
    """Public data are not part of the project. The README of the benchmarks says where each file comes from."""
    path = Path(os.environ.get(DATA_VARIABLE, "."), name)
    if not path.exists():
        raise SystemExit(f"This case needs the data file {name}. Give its folder with --data.")
    return path


def stored_answer(name):
    return json.loads((Path(__file__).parent / "answers" / f"{name}.json").read_text())


def weighted_answer(names, x, weight, levels=(0.025, 0.16, 0.5, 0.84, 0.975)):
    """From importance sampling, with weights whose mean is the evidence."""
    order = np.argsort(x, axis=0)
    rows = [rank[np.searchsorted(weight[rank].cumsum() / weight.sum(), levels)] for rank in order.T]
    return dict(
        levels=levels,
        ess=weight.sum() ** 2 / (weight @ weight),
        log_evidence=np.log(weight.mean()),
        quantiles={name: x[rows[column], column] for column, name in enumerate(names)},
    )


def shares_below(values, answer):
    """(parameter, level): the share of the rows below each reference quantile, less that level."""
    quantiles = np.array(list(answer["quantiles"].values()))
    return np.column_stack([(values < column).mean(0) for column in quantiles.T]) - answer["levels"]


def against(result, case=None, answer=None, quantities=None):
    """Judge by a stored answer, whose quantities are the model's parameters unless a function gives others."""
    answer = answer or stored_answer(Path(case).stem)
    values = result.draws.reshape(-1, len(result.names))
    values = quantities(values) if quantities else values[:, [list(result.names).index(n) for n in answer["quantiles"]]]
    errors, levels = shares_below(values, answer), np.array(answer["levels"])
    own_error = 2 / np.sqrt(answer.get("ess") or 10_000)
    log_z, log_z_error = answer.get("log_evidence"), answer.get("log_evidence_error", 0.0)
    ok, figure = judge(result, log_z, [abs(errors).max()], slack=own_error, log_z_error=log_z_error)
    return ok, f"{figure}; true ESS {1 / np.mean(errors**2 / (levels * (1 - levels))):.0f}"

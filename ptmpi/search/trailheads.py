"""Where scouts start. A point costs far less than a climb, so many are looked over for signs of an unknown mode."""

import numpy as np

from ptmpi.core.parts import RoundReport
from ptmpi.core.points import Points
from ptmpi.kernels.chart import Chart
from ptmpi.proposals.mixture import DenseMixture
from ptmpi.search.modes import Modes
from ptmpi.search.terrain import Terrain

MOST_CANDIDATES, MOST_VALUES = 5000, 2**22
# The share of a wave that starts from the most surprising points.
SURPRISED_SHARE = 0.25
CANDIDATES_PER_START = 64


def from_prior(count: int, candidates: int, modes: Modes, terrain: Terrain, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` feasible positions: the most surprising of the candidates, and then plain prior draws."""
    model, chart = terrain.setup.model, terrain.chart
    x = model.draw_prior(count + min(candidates, _most_candidates(model.ndim)), rng)
    # With many parameters every draw lies far from the prior's middle, where users expect the modes.
    inner = chart.forward(x[count:][::2])[0] - modes.prior_centre
    x[count:][::2] = chart.backward(modes.prior_centre + inner * rng.uniform(0.1, 1, (len(inner), 1)))[0]
    draws = terrain.setup.evaluate(x)
    draws = draws[draws.feasible]
    best = _most_surprising(draws, count, modes, chart)
    return np.concatenate([draws.x[best], np.delete(draws.x, best, axis=0)])[:count]


def from_chains(count: int, report: RoundReport, modes: Modes, chart: Chart, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` distinct positions from the round, which the known modes explain worst."""
    points = _some_of(report.history, _most_candidates(report.history.ndim), rng)
    points = points[np.unique(points.log_likelihood, return_index=True)[1]]
    starts = [points.x[_most_surprising(points, count, modes, chart)]]
    chains = np.resize(rng.permutation(report.layout.chains), count - len(starts[0]))
    for chain, wanted in zip(*np.unique(chains, return_counts=True), strict=True):
        starts.append(_unexplained(report, chain, wanted, modes, chart, rng))
    return np.unique(np.concatenate(starts), axis=0)


def _most_candidates(ndim: int) -> int:
    return min(MOST_CANDIDATES, MOST_VALUES // ndim)


def _some_of(history: Points, count: int, rng: np.random.Generator) -> Points:
    return history[tuple(rng.integers(history.x.shape[:2], size=(count, 2)).T)]


def _most_surprising(points: Points, wave: int, modes: Modes, chart: Chart) -> np.ndarray:
    """The rows whose fall from the top is least beside that which the modes foresee. With no mode, the highest."""
    u, log_jacobian = chart.forward(points.x)
    surprise = points.log_density() - log_jacobian
    if len(modes.mean) and len(u):
        top = (modes.log_likelihood + modes.log_prior).max() + points.ndim
        surprise = (top - modes.foreseen(u, chart).max(axis=0)) / np.maximum(top - surprise, 1)
    return np.argsort(-surprise)[: int(np.ceil(SURPRISED_SHARE * wave))]


def _unexplained(
    report: RoundReport, chain: int, count: int, modes: Modes, chart: Chart, rng: np.random.Generator
) -> np.ndarray:
    """Positions of a chain: from each batch of candidates, the highest of the quarter that the modes explain least."""
    beta = report.betas[chain]
    points = _some_of(report.history[:, report.layout.of_chain(chain)], count * CANDIDATES_PER_START, rng)
    cut, known = chart.quiet_cut(points.x), modes.tempered(beta)
    chart.unroll(known.mean, cut)
    u, log_jacobian = chart.forward(points.x, cut)
    excess = points.log_density(beta) - log_jacobian - DenseMixture.of([known], points.ndim + 4).log_density(u[None])[0]
    rows = np.argsort(-excess.reshape(count, -1), axis=1)[:, : CANDIDATES_PER_START // 4]
    rows += np.arange(count)[:, None] * CANDIDATES_PER_START
    return points.x[rows[np.arange(count), points.log_likelihood[rows].argmax(axis=1)]]

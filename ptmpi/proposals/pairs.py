"""Draws for each chain's pair histograms. Where those carry a run, one chain's round has few independent draws."""

import numpy as np

from ptmpi.core.parts import RoundReport
from ptmpi.proposals.archive import MOST_BATCH_VALUES, some_draws
from ptmpi.proposals.histograms import BINS, Histograms, fit_histograms, pair_up
from ptmpi.proposals.limits import ENOUGH_POINTS, least_draws
from ptmpi.transforms import Reparameterisation

# With fewer parameters than two pairs, the mixture does the same job better.
LEAST_PARAMETERS = 4
# Earlier rounds were too short to add much.
REMEMBERED_ROUNDS = 3


def may_help(ndim: int) -> bool:
    """However often independent draws are accepted, since a fit that lacks whole modes has a high rate too."""
    return ndim >= LEAST_PARAMETERS


def remembered_draws(
    report: RoundReport, earlier: list[np.ndarray], space: Reparameterisation, rng: np.random.Generator
) -> list[np.ndarray]:
    """For each chain of the round, draws as (round, draw, d): this round's, and then its `earlier` ones.

    Odd and even draws come from different walkers, and are the two halves by which a histogram is judged.
    """
    # A hot chain gets just enough for its bins.
    sizes = np.minimum([ENOUGH_POINTS, least_draws(BINS)], MOST_BATCH_VALUES // report.history.ndim) // 2 * 2
    draws = []
    for chain in range(report.layout.chains):
        u = space.forward(some_draws(report, chain, sizes[min(chain, 1)], rng))[0][None]
        usable = earlier and earlier[chain].shape[1] >= u.shape[1]
        draws.append(np.concatenate([u, earlier[chain][: REMEMBERED_ROUNDS - 1, : u.shape[1]]]) if usable else u)
    return draws


def fit_pairs(draws: list[np.ndarray], space: Reparameterisation) -> tuple[np.ndarray, Histograms]:
    """The pairs, as the cold chain's draws suggest them, and each chain's histograms."""
    tables, bounds = [each.reshape(-1, each.shape[2]) for each in draws], space.bounds(space.default_cut)
    pairs = pair_up(tables[0])
    fits = [fit_histograms(u, np.arange(len(u)) % 2 == 0, pairs, *bounds) for u in tables]
    return pairs, Histograms(*map(np.array, zip(*fits, strict=True)))

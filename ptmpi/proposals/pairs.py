"""Draws for each chain's pair histograms. Where those carry a run, one chain's round has few independent draws."""

import numpy as np

from ptmpi.core.parts import RoundReport
from ptmpi.proposals.archive import some_draws
from ptmpi.proposals.histograms import Histograms, fit_histograms, pair_up
from ptmpi.transforms import Reparameterisation

# With fewer parameters than two pairs, the mixture does the same job better.
LEAST_PARAMETERS = 4
REMEMBERED_ROUNDS = 3
# Taken from each round, for the cold chain and for a hot one: at most so many draws, and so many values.
MOST_DRAWS, MOST_VALUES = (2000, 160), (2**18, 2**14)
# Chains share draws up to this distance for each square root of a parameter. It is minus the log of the swap rates.
NEIGHBOURLY = 0.17


def may_help(ndim: int) -> bool:
    """However often independent draws are accepted, since a fit that lacks whole modes has a high rate too."""
    return ndim >= LEAST_PARAMETERS


def remembered_draws(
    report: RoundReport, earlier: list[np.ndarray], space: Reparameterisation, rng: np.random.Generator
) -> list[np.ndarray]:
    """For each chain of the round, draws as (round, draw, d): this round's, and then its `earlier` ones.

    Odd and even draws come from different walkers, and are the two halves by which a histogram is judged.
    """
    sizes = np.minimum(MOST_DRAWS, np.array(MOST_VALUES) // report.history.ndim) // 2 * 2
    draws = []
    for chain in range(report.layout.chains):
        u = space.forward(some_draws(report, chain, sizes[min(chain, 1)], rng))[0][None]
        usable = earlier and earlier[chain].shape[1] >= u.shape[1]
        draws.append(np.concatenate([u, earlier[chain][: REMEMBERED_ROUNDS - 1, : u.shape[1]]]) if usable else u)
    return draws


def fit_pairs(
    draws: list[np.ndarray], swap_probability: np.ndarray, chains: np.ndarray, space: Reparameterisation
) -> tuple[np.ndarray, Histograms]:
    """The pairs, and histograms for these `chains` of the round. Each also learns from its near neighbours."""
    ndim = draws[0].shape[2]
    distance = np.cumsum([0, *-np.log(np.fmax(swap_probability, 1e-30))])
    bounds, fits = space.bounds(space.default_cut), {}
    for chain in np.unique(chains):
        near = np.flatnonzero(np.abs(distance - distance[chain]) <= NEIGHBOURLY * np.sqrt(ndim))
        # A hot chain takes no more from the cold one than from any other.
        u = np.concatenate([draws[other][:, : draws[chain].shape[1]].reshape(-1, ndim) for other in near])
        if chain == 0:
            pairs = pair_up(u)
        fits[chain] = fit_histograms(u, np.arange(len(u)) % 2 == 0, pairs, *bounds)
    return pairs, Histograms(*map(np.array, zip(*(fits[chain] for chain in chains), strict=True)))

"""The cold chain's proposal, from weighted points: a mixture, maps for its clusters, and terms where it is thin."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ptmpi.proposals.archive import FOLDS, Weighted, flattened, resample
from ptmpi.proposals.clusters import LEAST_CLUSTER_SHARE, MOST_MAPS, with_maps
from ptmpi.proposals.density import Fit, Terms, log_density_of
from ptmpi.proposals.fitting import (
    DEFENSIVE_WEIGHT,
    ENOUGH_POINTS,
    GROWTH_PASSES,
    IDENTITY,
    LEAST_DRAWS,
    MOST_COMPONENTS,
    THIN,
    Sample,
    defended,
    fit_mixture,
    grown,
    heavy_dof,
    is_sound,
    lacking,
    most_components,
    single,
    unrolled,
)
from ptmpi.proposals.mixture import Components
from ptmpi.transforms import Reparameterisation

# A fit uses at most this many draws. More would cost time and gain little.
MOST_DRAWS = 20_000
# The most weight that goes to the places where the fit is thin, and to modes for which there are no draws.
MOST_THIN_WEIGHT, UNSEEN_WEIGHT = 0.25, 0.02


def refitted(
    fit: Fit,
    weighted: Weighted,
    power: float,
    modes: Components,
    space: Reparameterisation,
    spread: Callable[..., list[Any]],
    rng: np.random.Generator,
) -> Fit:
    """From the weights raised to `power`. Draws that do not span the space leave the proposal as it was."""
    points, ndim = weighted.points, modes.mean.shape[1]
    rows = resample(flattened(power * weighted.log_weight, LEAST_DRAWS * (ndim + FOLDS)), points.fold, MOST_DRAWS, rng)
    cut = space.quiet_cut(points.x[rows], fit.cut)
    u, log_jacobian = space.forward(points.x, cut)
    everything = Sample(u, points.log_posterior - weighted.log_evidence - log_jacobian, points.fold)
    sample, modes, previous = everything.take(rows), unrolled(modes, cut, space), unrolled(fit.plain, cut, space)
    # Where maps have won, the plain mixture need only tell the clusters apart, and stops growing.
    unmapped = sum(each.weight for each in fit.terms[:-1] if not each.transport.stages)
    passes = GROWTH_PASSES // 2 * (unmapped > LEAST_CLUSTER_SHARE or len(previous.weight) < MOST_MAPS)
    with suppress(np.linalg.LinAlgError):
        if sample.usable:
            plain = fit_mixture(sample, previous, modes, passes, most_components(ndim))
            terms = with_maps(sample, plain, fit.terms, modes, space.bounds(cut), spread)
            terms = with_safeguards(terms, everything, weighted.log_weight, plain, modes, rng)
            if is_sound([*terms, Terms(IDENTITY, plain, heavy_dof(ndim))]):
                return Fit(terms, cut, plain)
    return fit


def with_safeguards(
    terms: list[Terms],
    points: Sample,
    log_weight: np.ndarray,
    plain: Components,
    modes: Components,
    rng: np.random.Generator,
) -> list[Terms]:
    """With heavy-tailed terms: where p/q is largest (Raftery & Bao 2010), at modes without draws, and over it all.

    EM minimises the mean of log p/q, but a walker sticks for about p/q scans, so it is the largest ratios that count.
    """
    ndim = points.u.shape[1]
    heavy = defended(plain).take(np.array([-1]))
    unseen = lacking(modes, terms)
    if len(unseen.weight):
        weight = np.sqrt(unseen.weight)
        heavy = heavy.joined(unseen._replace(weight=weight * UNSEEN_WEIGHT / max(weight.sum(), DEFENSIVE_WEIGHT**0.5)))

    log_ratio, weight = points.log_target - log_density_of(terms, points.u), np.exp(log_weight)
    order = np.argsort(log_ratio)
    thin = np.flatnonzero(log_ratio > log_ratio[order[np.searchsorted(weight[order].cumsum(), 0.5)]] + THIN)
    if len(thin) >= LEAST_DRAWS * FOLDS:
        evened = flattened(log_weight[thin], LEAST_DRAWS * (ndim + FOLDS))
        sample = points.take(thin[resample(evened, points.fold[thin], ENOUGH_POINTS, rng)])
        if sample.usable:
            added = grown(single(sample), sample, GROWTH_PASSES, most_components(ndim, MOST_COMPONENTS // 2))
            # The weight that minimises E[p/q] goes as the square root of the mass, since a rough fit wastes much of it.
            share = min(np.sqrt(weight[thin].sum()) / 2, MOST_THIN_WEIGHT)
            heavy = heavy.joined(added._replace(weight=added.weight * share / (1 - share)))
    return [*terms, Terms(IDENTITY, heavy, heavy_dof(ndim))]

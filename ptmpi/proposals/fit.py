"""The cold chain's proposal, from weighted points: a mixture, maps for its clusters, and terms where it is thin."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ptmpi.proposals.archive import Weighted, clipped, flattened, resample
from ptmpi.proposals.clusters import LEAST_CLUSTER_SHARE, with_maps
from ptmpi.proposals.density import Fit, Terms, log_density_of
from ptmpi.proposals.fitting import (
    DEFENSIVE_WEIGHT,
    GROWTH_PASSES,
    IDENTITY,
    THIN,
    Sample,
    defended,
    fit_mixture,
    grown,
    heavy_dof,
    is_sound,
    lacking,
    single,
    unrolled,
)
from ptmpi.proposals.limits import (
    ENOUGH_POINTS,
    FEW_COMPONENTS,
    FOLDS,
    LEAST_DRAWS,
    MOST_DRAWS,
    least_draws,
    most_components,
)
from ptmpi.proposals.mixture import Components
from ptmpi.proposals.ridges.fit import networks_of
from ptmpi.proposals.transport import Transport
from ptmpi.search.funnels import Funnel
from ptmpi.transforms import Reparameterisation


def refitted(
    fit: Fit,
    weighted: Weighted,
    modes: Components,
    funnels: Sequence[Funnel],
    space: Reparameterisation,
    spread: Callable[..., list[Any]],
    rng: np.random.Generator,
) -> Fit:
    """Draws that do not span the space leave the proposal as it was."""
    if networks_of(fit):
        # They were fitted to many more points than the archive holds.
        return _safeguarded(fit, weighted, modes, space, rng) or fit
    points, ndim = weighted.points, modes.mean.shape[1]
    rows = resample(flattened(clipped(weighted.log_weight), least_draws(ndim)), points.fold, MOST_DRAWS, rng)
    cut = space.quiet_cut(points.x[rows], fit.cut)
    sample = _sample(weighted, cut, space).take(rows)
    modes, previous = unrolled(modes, cut, space), unrolled(fit.plain, cut, space)
    # Where maps have won, the plain mixture need only tell the clusters apart, and stops growing.
    unmapped = sum(each.weight for each in fit.terms[:-1] if not each.transport.stages)
    passes = GROWTH_PASSES // 2 * (unmapped > LEAST_CLUSTER_SHARE or len(previous.weight) < FEW_COMPONENTS // 2)
    with suppress(np.linalg.LinAlgError):
        if sample.usable:
            plain = fit_mixture(sample, previous, modes, passes, most_components(ndim))
            bare = with_maps(sample, plain, fit.bare, modes, space.bounds(cut), spread, funnels)
            return _safeguarded(Fit(bare, cut, plain, tuple(bare)), weighted, modes, space, rng) or fit
    return fit


def _sample(weighted: Weighted, cut: np.ndarray, space: Reparameterisation) -> Sample:
    u, log_jacobian = space.forward(weighted.points.x, cut)
    return Sample(u, weighted.points.log_posterior - weighted.log_evidence - log_jacobian, weighted.points.fold)


def _safeguarded(
    fit: Fit, weighted: Weighted, modes: Components, space: Reparameterisation, rng: np.random.Generator
) -> Fit | None:
    points, modes = _sample(weighted, fit.cut, space), unrolled(modes, fit.cut, space)
    with suppress(np.linalg.LinAlgError):
        terms = with_safeguards(list(fit.bare), points, weighted.log_weight, fit.plain, modes, rng)
        if is_sound([*terms, Terms(IDENTITY, fit.plain, terms[-1].dof)]):
            return fit._replace(terms=terms)
    return None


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
    # Square roots, since Laplace's weights are rough. They share the defensive weight, unless all are far lighter.
    weight = np.sqrt(unseen.weight)
    heavy = heavy.joined(unseen._replace(weight=weight * DEFENSIVE_WEIGHT / max(weight.sum(), DEFENSIVE_WEIGHT**0.5)))

    by_terms = np.array([np.log(each.weight) + log_density_of([each], points.u) for each in terms])
    log_ratio, weight = points.log_target - np.logaddexp.reduce(by_terms), np.exp(log_weight)
    order = np.argsort(log_ratio)
    thin = log_ratio > log_ratio[order[np.searchsorted(weight[order].cumsum(), 0.5)]] + THIN
    # The weight that minimises E[p/q] goes as the square root of the mass, since a rough fit wastes much of it.
    mass, owner = weight[thin].sum(), by_terms.argmax(axis=0)
    share, terms = np.sqrt(mass) / 2, list(terms)
    for number, each in enumerate(terms):
        # A thin place is fitted behind the map that it is nearest to, where a ridge is straight.
        rows = np.flatnonzero(thin & (owner == number))
        if weight[rows].sum() > 0 and (added := _fitted_to(points.take(rows), log_weight[rows], each.transport, rng)):
            added = added._replace(weight=added.weight * share * weight[rows].sum() / mass)
            if each.transport.stages:
                terms[number] = each._replace(components=each.components.joined(added))
            else:
                heavy = heavy.joined(added)
    # Each set of terms adds to the work of a scan, so a light plain one joins the heavy-tailed terms.
    if len(terms) > 1 and not terms[-1].transport.stages and terms[-1].weight < LEAST_CLUSTER_SHARE:
        terms, heavy = terms[:-1], heavy.joined(terms[-1].components)
    return [*terms, Terms(IDENTITY, heavy, heavy_dof(ndim))]


def _fitted_to(
    points: Sample, log_weight: np.ndarray, transport: Transport, rng: np.random.Generator
) -> Components | None:
    ndim = points.u.shape[1]
    if len(points.u) < LEAST_DRAWS * FOLDS:
        return None
    # Square roots of the weights give the warmer chains' draws a say, and those are common where the fit is thin.
    rows = resample(flattened(clipped(log_weight) / 2, least_draws(ndim)), points.fold, ENOUGH_POINTS, rng)
    sample = points.take(rows).through(transport)
    most = most_components(ndim, FEW_COMPONENTS)
    return grown(single(sample), sample, GROWTH_PASSES, most) if sample.usable else None

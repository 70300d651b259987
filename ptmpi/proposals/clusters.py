"""A transport map for each heavy cluster of the mixture, since one map cannot straighten several curved modes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from ptmpi.proposals import em
from ptmpi.proposals.density import Terms, log_density_of
from ptmpi.proposals.fitting import (
    IDENTITY,
    TAIL_CHOICES,
    Sample,
    Scored,
    defended,
    narrowing,
    scored,
    single,
)
from ptmpi.proposals.least_squares import fitted_to_values, misfit
from ptmpi.proposals.limits import ENOUGH_POINTS, LEAST_DRAWS, LEAST_GAIN
from ptmpi.proposals.mixture import Components
from ptmpi.proposals.transport import candidate_transports
from ptmpi.search.funnels import Funnel

# A fit is left as it is once the variance of log p/q is below this. Nine of ten draws are then accepted.
GOOD_VARIANCE = 0.03
# With more parameters, a fit to values has more coefficients than there are points.
MOST_PARAMETERS_FOR_VALUES = isqrt(ENOUGH_POINTS)
# Components are in one cluster if they share this much of their draws.
LEAST_OVERLAP = 0.03
# A lighter cluster gets no map, since each map adds to the work of every scan.
LEAST_CLUSTER_SHARE = 0.05


class Cluster(NamedTuple):
    """The draws about one mode, their part of the plain mixture, and the terms that had maps in the last fit."""

    sample: Sample
    plain: Components
    previous: list[Terms]
    bounds: tuple[np.ndarray, np.ndarray]
    funnels: Sequence[Funnel] = ()


def fit_cluster(_: Any, cluster: Cluster) -> Terms | None:
    """Terms with a map, if they fit better than the plain ones. This is heavy work, which rank 0 hands out."""
    held_out = cluster.sample.held_out.thinned(ENOUGH_POINTS)
    with np.errstate(all="ignore"):
        plain = scored(IDENTITY, cluster.plain, held_out, TAIL_CHOICES)
        if plain.variance < GOOD_VARIANCE:
            return None
        rivals = [scored(each.transport, each.components, held_out, TAIL_CHOICES) for each in cluster.previous]
        # Draws that do not span the space, as when walkers have not moved, get no map.
        with suppress(np.linalg.LinAlgError):
            if not any(rival.variance < GOOD_VARIANCE for rival in rivals):
                rivals += _mapped(cluster, held_out)
    best = min(rivals, key=lambda rival: rival.misfit, default=plain)
    if not best.misfit < plain.misfit - LEAST_GAIN:
        return None
    return best.terms._replace(components=defended(best.terms.components))


def _mapped(cluster: Cluster, held_out: Sample) -> list[Scored]:
    """The best map by regression, or that map fitted to values if it is better; none if no map suits the draws."""
    few, ndim = cluster.sample.thinned(ENOUGH_POINTS), held_out.u.shape[1]
    normal = Components(np.ones(1), np.zeros((1, ndim)), np.eye(ndim)[None])
    found = []
    for transport in candidate_transports(few.train.u, *cluster.bounds, cluster.funnels):
        if (mapped := few.through(transport)).usable:
            found.append(scored(transport, single(mapped), held_out, TAIL_CHOICES))
    found = sorted(found, key=lambda each: each.misfit)[:1]
    if not found or not np.isfinite(found[0].misfit):
        return []

    transport = found[0].terms.transport
    for added in _added_features(ndim):
        if found[-1].variance > GOOD_VARIANCE:
            transport = fitted_to_values(transport, few.train.values(), held_out.values(), added)
            if (refined := scored(transport, normal, held_out, TAIL_CHOICES)).misfit < found[-1].misfit - LEAST_GAIN:
                found.append(refined)

    best = found[-1]
    # The last stage is much of a scan's work, and often has nothing to do.
    if best.terms.transport.residuals:
        simpler = scored(replace(best.terms.transport, residuals=None), normal, held_out, TAIL_CHOICES)
        best = simpler if simpler.misfit < best.misfit + LEAST_GAIN / 2 else best
    return [best._replace(terms=best.terms._replace(transport=best.terms.transport.pruned()))]


def _added_features(ndim: int) -> tuple[float, ...]:
    """For each fit to values in turn. Few points can settle a few more coefficients, but not all of them."""
    return (ndim, np.inf) if ndim <= MOST_PARAMETERS_FOR_VALUES else ()


def with_maps(
    sample: Sample,
    plain: Components,
    previous: Sequence[Terms],
    modes: Components,
    bounds: tuple[np.ndarray, np.ndarray],
    spread: Callable[..., list[Any]],
    funnels: Sequence[Funnel] = (),
) -> list[Terms]:
    """The plain mixture, with each heavy cluster of components replaced by terms with a map where those fit better."""
    from scipy.sparse.csgraph import connected_components

    responsibility = np.nan_to_num(em.expect(plain, sample.u)[1])
    sizes, owner = responsibility.sum(axis=1), responsibility.argmax(axis=0)
    count, label = connected_components(
        responsibility @ responsibility.T > LEAST_OVERLAP * np.outer(sizes, sizes) ** 0.5
    )
    least = max(LEAST_CLUSTER_SHARE * len(owner), LEAST_DRAWS * sample.u.shape[1])
    members = [label == k for k in np.argsort(-np.bincount(label[owner], minlength=count))]
    partitions = [[each for each in members if each[owner].sum() >= least and sample.take(each[owner]).usable]]
    # Narrow components can also split one curved mode, so the whole is tried too unless the search saw as many modes.
    if count > 1 and not 1 < len(partitions[0]) <= len(modes.weight):
        partitions = [*partitions[: len(partitions[0]) > 1], [np.ones(len(label), bool)]]

    # A defensive term, which comes last, is added again by `fit_cluster`.
    earlier = [_without_last(each) for each in previous if each.transport.stages]
    tasks = [
        Cluster(sample.take(each[owner]), plain.take(each), earlier, bounds, funnels) for each in chain(*partitions)
    ]
    fitted, candidates = iter(spread(fit_cluster, tasks)), []
    for partition in partitions:
        terms, left = [], np.ones(len(label), bool)
        for each in partition:
            if (mapped := next(fitted)) is not None:
                terms.append(mapped.weighted(float(each[owner].mean())))
                left &= ~each
        if left[owner].any():
            rest = sample.take(left[owner])
            best = scored(IDENTITY, plain.take(left), rest.held_out if rest.usable else rest, TAIL_CHOICES)
            terms.append(best.terms.weighted(float(left[owner].mean())))
        candidates.append(terms)
    held_out = sample.held_out.values()
    return min(
        candidates, key=lambda terms: misfit(held_out.log_target - log_density_of(terms, held_out.u), held_out.weight)
    )


def _without_last(terms: Terms) -> Terms:
    components = terms.components.take(np.arange(len(terms.components.weight) - 1))
    return terms._replace(components=components._replace(root=components.root / narrowing(terms.dof)))

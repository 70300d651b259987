"""The places where components gather, and the chance that each holds one.

A mixture of normals is fitted to all components pooled, and its terms are joined into places.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # it loads scipy.special on first use

from ptmpi.analysis.circular import quiet_cut, unwrap
from ptmpi.analysis.components.draws import Pooled
from ptmpi.analysis.components.places import find_places, simplified
from ptmpi.analysis.estimates import QUANTILES
from ptmpi.analysis.mixing import array_mixing
from ptmpi.components.blocks import wrapped
from ptmpi.components.density import refined, regrown, responsibilities, terms_allowed
from ptmpi.components.normals import Terms
from ptmpi.estimators.correlation import error_of_mean
from ptmpi.model.components import SCORES
from ptmpi.storage.component_record import ComponentRecord
from ptmpi.storage.info import RunInfo

# Each fit sees the components of so many draws, within limits.
FITTED_DRAWS, FITTED_COMPONENTS, FITS = 1000, (3000, 10_000), 6
# In some field, a cluster's central 68% must hold less than this share of the prior, and keep clear of its ends.
WIDEST = 0.15
LEAST_CHANCE = 0.02
# Terms also tile a smooth density. So unless most draws have one same number of components in a cluster, it must be
# this many times denser than the places that lie this many times its central 68% to either side.
LEAST_CONTRAST, SIDE_DISTANCE = 2.0, 1.5
# The length of a periodic field's turn, at which a flat prior has unit variance.
TURN = 12**0.5
EM_ITERATIONS, NEGLIGIBLE = 30, 1e-6


@dataclass(frozen=True)
class Cluster:
    """`chance` is the posterior probability of a component here, and `number` the mean number of them.

    `ess` is the effective size of `chance`.
    """

    chance: float
    error: float
    number: float
    # By field, then by level.
    quantiles: dict[str, dict[float, float]]
    ess: float


def prior_scores(values: np.ndarray, quantiles: list[float]) -> np.ndarray:
    """The normal scores of values under the prior, continued in a straight line beyond its recorded quantiles."""
    knots = np.array(quantiles)
    inner = np.interp(values, knots, SCORES)
    slopes = (SCORES[1] - SCORES[0]) / np.maximum(np.diff(knots)[[0, -1]], 1e-300)
    return inner + (slopes[0] * (values - knots[0]).clip(max=0) + slopes[1] * (values - knots[-1]).clip(0)).clip(
        -50, 50
    )


def find_clusters(pooled: Pooled, kind: ComponentRecord, info: RunInfo) -> list[Cluster]:
    """The likeliest first. Components that are spread about like the prior belong to no cluster."""
    if not len(pooled.draw):
        return []
    rng = np.random.default_rng(0)
    fields = [_Field(prior, info.periodic.get(kind.slot_columns(name)[0])) for name, prior in kind.quantiles.items()]
    u = np.column_stack([field.coordinate(values, rng) for field, values in zip(fields, pooled.values.T, strict=True)])
    period, terms = np.array([TURN * bool(field.ends) for field in fields]), Terms.standard(len(fields))
    size = int(np.clip(FITTED_DRAWS * len(u) / pooled.draws, *FITTED_COMPONENTS))
    for _ in range(FITS):
        some = u[rng.permutation(len(u))[:size]]
        terms = regrown(terms, some, period, terms_allowed(len(u) / pooled.draws), rng)
    # A term that straddles the border of a place blurs it, and EM is slow to mend that while the place is in slices.
    terms = simplified(terms, find_places(terms, u, period, pooled))
    terms = _settled(terms, u[rng.permutation(len(u))[: FITTED_COMPONENTS[1]]], period)

    def is_peak(points: np.ndarray, field: int) -> bool:
        width = np.ptp(np.quantile(wrapped(points - points[0], period)[:, field], [0.16, 0.84]))
        step = SIDE_DISTANCE * width * np.eye(len(fields))[field]
        left, here, right = (responsibilities(terms, points + side * step, period)[1].mean() for side in (-1, 0, 1))
        return bool(here - (left + right) / 2 > np.log(LEAST_CONTRAST))

    clusters = []
    for share in (place.share for place in find_places(terms, u, period, pooled)):
        members = pooled.values[inside := rng.random(len(share)) < share]
        if len(members) < LEAST_CHANCE * pooled.draws:
            continue
        quantiles = [field.quantiles(values) for field, values in zip(fields, members.T, strict=True)]
        if not (narrow := np.flatnonzero(list(map(_Field.is_narrow, fields, quantiles))).tolist()):
            continue
        chances = _occupancy(share, pooled)
        present, law = 1 - chances[0].reshape(pooled.shape), chances.mean(axis=1)
        if present.mean() >= LEAST_CHANCE and any(law[1:].max() > 0.5 or is_peak(u[inside], f) for f in narrow):
            cluster = Cluster(
                chance=float(present.mean()),
                error=error_of_mean(present.mean(axis=1)),
                number=float(law @ np.arange(len(law))),
                quantiles=dict(zip(kind.quantiles, quantiles, strict=True)),
                ess=array_mixing((present > 0.5).astype(float)).ess_bulk,
            )
            clusters.append(cluster)
    return sorted(clusters, key=lambda cluster: -cluster.chance)


@dataclass(frozen=True)
class _Field:
    # The quantiles of its prior, and its two ends if it is periodic.
    prior: list[float]
    ends: list[float] | None

    def coordinate(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not np.mod(values, 1).any():
            values = values + rng.uniform(-0.5, 0.5, len(values))
        return TURN * values / np.ptp(self.ends) if self.ends else prior_scores(values, self.prior)

    def quantiles(self, values: np.ndarray) -> dict[float, float]:
        if self.ends:
            values = unwrap(values, quiet_cut(values, *self.ends), *self.ends)
        return dict(zip(QUANTILES, np.quantile(values, QUANTILES, method="nearest").tolist(), strict=True))

    def is_narrow(self, quantiles: dict[float, float]) -> bool:
        """Components too faint to matter crowd against an end of their amplitude's prior, and are no cluster."""
        central = np.array([quantiles[0.16], quantiles[0.84]])
        if self.ends:
            return bool(np.ptp(central) < WIDEST * np.ptp(self.ends))
        low, high = scipy.special.ndtr(prior_scores(central, self.prior))
        return bool(0 < high - low < min(WIDEST, 2 * low, 2 * (1 - high)))


def _settled(terms: Terms, u: np.ndarray, period: np.ndarray) -> Terms:
    # A walker that waits repeats its components, and a term would collapse on them.
    return refined(terms, np.unique(u, axis=0), period, EM_ITERATIONS, inertia=u.shape[1] + 1)


def _occupancy(share: np.ndarray, pooled: Pooled) -> np.ndarray:
    """As (number, draw): the chance that so many of a draw's components are the cluster's.

    Responsibilities take that number to be Poisson, and so lose a component that is always there whenever it strays
    into the tails. So the number's law is fitted by EM, beside a Poisson scatter of the others.
    """
    if_poisson = _number_chances(share, pooled)
    numbers, chances = np.arange(len(if_poisson)), if_poisson
    log_poisson = numbers * np.log(share.sum() / pooled.draws) - scipy.special.gammaln(numbers + 1)
    for _ in range(EM_ITERATIONS):
        log_ratio = np.log(chances.mean(axis=1) + 1e-300) - log_poisson
        chances = if_poisson * np.exp((log_ratio - log_ratio.max()).clip(-600))[:, None]
        chances /= chances.sum(axis=0)
    return chances


def _number_chances(share: np.ndarray, pooled: Pooled) -> np.ndarray:
    """As (number, draw), if each component is the cluster's with the chance `share`, whatever the others are."""
    draw, share = pooled.draw[share > NEGLIGIBLE], share[share > NEGLIGIBLE]
    turn = np.arange(len(draw)) - draw.searchsorted(draw)
    chances = np.zeros((turn.max() + 2, pooled.draws))
    chances[0] = 1
    for each in range(turn.max() + 1):
        draws = draw[turn == each]
        moved = chances[: each + 1, draws] * share[turn == each]
        chances[: each + 1, draws] -= moved
        chances[1 : each + 2, draws] += moved
    return chances[: np.flatnonzero(chances.max(axis=1) > NEGLIGIBLE)[-1] + 1]

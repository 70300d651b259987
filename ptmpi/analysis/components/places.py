"""Joining the terms of a mixture, which cuts the pooled components up as it likes, into the places where they gather.

Two parts that overlap are one place in either of two cases. They seldom hold components in the same draw, and so share
one between them. Or they are slices of one cloud: neither their pairs of components nor their shapes tell them apart.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import scipy  # it loads scipy.special on first use

from ptmpi.analysis.components.draws import Pooled
from ptmpi.components.blocks import wrapped
from ptmpi.components.density import responsibilities
from ptmpi.components.normals import Terms, moments, roots

# Two parts overlap if they share this much of the smaller one.
LEAST_OVERLAP = 0.02
# Parts that share one component hold two together less than this many times as often as chance would have it.
MOST_TOGETHER = 0.5
# Pairs within slices are at least this many times as common as pairs between them. Two components with a part each
# make pairs only between them.
LEAST_WITHIN = 0.75
# The nats that one normal may lose on two slices, for each component of the smaller. A peak that doubles the density
# of its background loses a little more.
MOST_LOSS = 0.3
# Along a ridge: the share of the prior that a part may cover, the step in log density that makes a valley or a spike,
# and how many times smaller than its base a spike is.
LARGEST_VOLUME, LEVEL_NATS, SPIKE_NARROWER = 0.3, 0.5, 5
# A place is normal if one normal loses less than this many nats on each of its components.
NORMAL_LOSS = 0.05


@dataclass(frozen=True, eq=False)
class Part:
    """Some terms, with their responsibility for each component, and the moments of the components so weighted."""

    terms: list[int]
    share: np.ndarray
    mass: float
    mean: np.ndarray
    covariance: np.ndarray
    # The nats by which one normal fits those components worse than the terms do.
    loss: float = 0.0

    @classmethod
    def of(cls, terms: Terms, term: int, share: np.ndarray, u: np.ndarray, period: np.ndarray) -> "Part":
        mass, shift, scatter = moments(wrapped(u - terms.mean[term], period)[None], share[None])
        # One component's worth of the term's own shape keeps that of a nearly empty part regular.
        covariance = (scatter[0] + terms.covariance[term]) / (mass[0] + 1)
        return cls([term], share, mass[0] + 1e-300, terms.mean[term] + shift[0], covariance)

    def joined(self, other: "Part", period: np.ndarray) -> "Part":
        mass, gap = self.mass + other.mass, wrapped(other.mean - self.mean, period)
        own, others = self.mass / mass, other.mass / mass
        covariance = own * self.covariance + others * other.covariance + own * others * np.outer(gap, gap)
        whole = Part(self.terms + other.terms, self.share + other.share, mass, self.mean + others * gap, covariance)
        return replace(whole, loss=self.loss + other.loss + self.fit + other.fit - whole.fit)

    @cached_property
    def log_peak(self) -> float:
        return float(roots(self.covariance)[2])

    @cached_property
    def fit(self) -> float:
        """What the part, taken as one normal, adds to the bound on the log likelihood that EM raises."""
        return float(self.mass * (np.log(self.mass) + self.log_peak) + scipy.special.entr(self.share).sum())


def find_places(terms: Terms, u: np.ndarray, period: np.ndarray, pooled: Pooled) -> list[Part]:
    """The first term, which is the prior, is in none."""
    shares, log_density = responsibilities(terms, u, period)
    shares = np.ascontiguousarray(shares.T[1:])
    log_prior = responsibilities(Terms.standard(len(period)), u, period)[1]
    parts = [Part.of(terms, term, share, u, period) for term, share in enumerate(shares, 1)]
    numbers = np.array([pooled.totals(share).ravel() for share in shares]).reshape(len(shares), pooled.draws)
    overlap = shares @ shares.T
    pairs = numbers @ numbers.T - overlap

    @cache
    def unlikeness(one: Part, other: Part) -> float:
        """Infinite if their shapes tell them apart, as those of a narrow place and its background do."""
        loss = (one.joined(other, period).loss - one.loss - other.loss) / min(one.mass, other.mass)
        return loss if loss < MOST_LOSS or _is_ridge(one, other, log_density, log_prior) else np.inf

    while len(parts) > 1:
        mass = np.array([part.mass for part in parts])
        closeness = np.triu(overlap / np.minimum.outer(mass, mass), 1)
        touch, by_chance = closeness >= LEAST_OVERLAP, np.outer(mass, mass) / pooled.draws
        if (exclusive := touch & (pairs < MOST_TOGETHER * by_chance)).any():
            first, second = divmod(int((exclusive * closeness).argmax()), len(parts))
        else:
            within, within_by_chance = (np.add.outer(each.diagonal(), each.diagonal()) for each in (pairs, by_chance))
            alike = touch & (within * by_chance >= LEAST_WITHIN * pairs * within_by_chance)
            choices = ((unlikeness(parts[a], parts[b]), a, b) for a, b in np.argwhere(alike).tolist())
            least, first, second = min(choices, default=(np.inf, 0, 0))
            if least == np.inf:
                break
        parts[first] = parts[first].joined(parts.pop(second), period)
        overlap, pairs = _folded(overlap, first, second), _folded(pairs, first, second)
    return parts


def simplified(terms: Terms, places: list[Part]) -> Terms:
    """With one term for each place that is normal."""
    fewer = terms.take(slice(1))
    for place in places:
        whole = Terms(terms.weight[place.terms].sum(keepdims=True), place.mean[None], place.covariance[None])
        fewer = fewer.joined(whole if place.loss < NORMAL_LOSS * place.mass else terms.take(np.array(place.terms)))
    return fewer


def _is_ridge(one: Part, other: Part, log_density: np.ndarray, log_prior: np.ndarray) -> bool:
    """Whether two small parts continue each other, with no valley between them and neither a spike on the other.

    No normal fits a cloud that is curved, or that has a sharp rim.
    """

    def level(weight: np.ndarray) -> float:
        return float(weight @ log_density / weight.sum())

    def log_volume(part: Part) -> float:
        """Of the share of the prior that it covers."""
        log_ratio = part.share @ (log_density - log_prior) - scipy.special.entr(part.share).sum()
        return float(np.log(part.mass / len(part.share)) - log_ratio / part.mass)

    (small, inner), (large, outer) = sorted((log_volume(part), level(part.share)) for part in (one, other))
    spike = large - small > np.log(SPIKE_NARROWER) and inner - outer > LEVEL_NATS
    valley = level(one.share * other.share) < min(inner, outer) - LEVEL_NATS
    return large < np.log(LARGEST_VOLUME) and not (spike or valley)


def _folded(table: np.ndarray, first: int, second: int) -> np.ndarray:
    """With its `second` row and column added to its `first`."""
    table[first] += table[second]
    table[:, first] += table[:, second]
    return np.delete(np.delete(table, second, axis=0), second, axis=1)

"""The density of components of one kind, fitted for each chain to all its components pooled, whatever their slots."""

from dataclasses import dataclass

import numpy as np

from ptmpi.components.blocks import Block, wrapped
from ptmpi.components.normals import Normals, Terms, moments, normalised, roots
from ptmpi.core.points import Points

# The components that a fit looks at.
COLD_POINTS, HOT_POINTS, LEAST_STATES = 3000, 500, 32
NEW_TERMS, COLD_ITERATIONS, HOT_ITERATIONS = 4, 6, 2
# For each new term, the points that are tried as its place; and for each field, the neighbours that give its shape.
CANDIDATES, NEIGHBOURS = 4, 6
# Terms for each component in use, and beside those.
TERMS_PER_COMPONENT, SPARE_TERMS = 1.5, 16
# A term stays if the points would lose this many nats without it, for each of its coefficients.
NATS_PER_COEFFICIENT = 1.5
# Components per state that the first term, which stands for the prior, and any other are always credited with.
LEAST_BROAD_WEIGHT, LEAST_WEIGHT = 0.02, 1e-3
# Even a component that has never died is sometimes asked to. Hot chains have fewer draws to tell by.
LEAST_COLD_TURNOVER, LEAST_HOT_TURNOVER = 0.01, 0.05
# The share of learned births that goes to peaks that the search has found and the walkers have not taken up.
PEAK_SHARE = 0.25
LEAST_BIRTH_RATE = 0.1


@dataclass(frozen=True)
class ComponentDensity:
    """Arrays are (chain, term)."""

    normals: Normals
    # Of the mean number of components in each term.
    log_weight: np.ndarray
    # How readily a term's components come and go, from 0 to 1; and each term's share of the learned births.
    turnover: np.ndarray
    birth_share: np.ndarray
    # By chain: the births that would balance deaths at those rates.
    birth_rate: np.ndarray
    # As (field, chain, term).
    log_sd: np.ndarray

    @classmethod
    def of(cls, mixtures: list[Terms], turnover: np.ndarray, births: np.ndarray, block: Block) -> "ComponentDensity":
        weight, mean, covariance = (np.array(values) for values in zip(*mixtures, strict=True))
        log_sd = np.moveaxis(np.log(np.diagonal(covariance, axis1=2, axis2=3)) / 2, 2, 0).copy()
        shares = births / births.sum(axis=1, keepdims=True)
        rate = (weight * turnover).sum(axis=1) + LEAST_BIRTH_RATE
        return cls(Normals.of(mean, covariance, block.period), np.log(weight), turnover, shares, rate, log_sd)

    @classmethod
    def broad(cls, block: Block, chains: int) -> "ComponentDensity":
        return cls.of([Terms.standard(block.ndim)] * chains, np.ones((chains, 1)), np.ones((chains, 1)), block)

    def of_chains(self, chains: np.ndarray) -> "ComponentDensity":
        by_chain = self.log_weight[chains], self.turnover[chains], self.birth_share[chains], self.birth_rate[chains]
        return ComponentDensity(self.normals.of_chains(chains), *by_chain, self.log_sd.take(chains, axis=1))


def responsibilities(terms: Terms, u: np.ndarray, period: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As (point, term), and each point's log density."""
    normals = Normals.of(terms.mean[None], terms.covariance[None], period)
    return normalised(normals.log_densities(u) + np.log(terms.weight))


def refined(terms: Terms, u: np.ndarray, period: np.ndarray, iterations: int, inertia: float) -> Terms:
    """By EM. Each step keeps `inertia` points' worth of the last shape. The first term keeps its own for good."""
    for _ in range(iterations):
        shares = responsibilities(terms, u, period)[0]
        mass, shift, scatter = moments(wrapped(u - terms.mean[:, None], period), shares.T)
        mean = terms.mean + shift * (mass / (mass + 1))[:, None]
        covariance = (scatter + inertia * terms.covariance) / (mass + inertia)[:, None, None]
        mean[0], covariance[0] = terms.mean[0], terms.covariance[0]
        terms = Terms((mass + 0.01) / len(u), mean, covariance)
    return terms


def terms_allowed(mean_count: float) -> int:
    return int(SPARE_TERMS + TERMS_PER_COMPONENT * mean_count)


def regrown(terms: Terms, u: np.ndarray, period: np.ndarray, most: int, rng: np.random.Generator) -> Terms:
    """Start some narrow terms, let them settle, and drop all terms that the points do not need."""
    # A walker that waits repeats its components, and a term would collapse on them.
    u = u[np.unique(u[:, 0] + np.pi * u[:, -1], return_index=True)[1]]
    if len(u) < 2 * (u.shape[1] + 2):
        return terms
    new = _seeds(terms, u, period, max(NEW_TERMS, most // 3), rng)
    terms = refined(terms.joined(new), u, period, COLD_ITERATIONS, inertia=u.shape[1] + 1)
    return refined(_pruned(terms, u, period, most), u, period, 1, inertia=u.shape[1] + 1)


def _seeds(terms: Terms, u: np.ndarray, period: np.ndarray, count: int, rng: np.random.Generator) -> Terms:
    """Terms shaped like the neighbourhoods of some points: those where the points are densest, beside the fit."""
    ndim, points = u.shape[1], u[rng.integers(len(u), size=CANDIDATES * count)]
    shares, fitted = responsibilities(terms, points, period)
    parents = terms.covariance[shares.argmax(axis=1)]
    gaps = wrapped(u - points[:, None], period)
    least = min(len(u) - 1, NEIGHBOURS * (ndim + 2))
    size = int(least * max(1, len(u) / (8 * count * least)) ** rng.random())
    # A cluster is often narrow in one field alone, so most points have their neighbours along one.
    field, each = np.arange(len(points)) % (ndim + 1), np.arange(len(points))
    distances = np.abs(gaps[each, :, field % ndim])
    distances[field == ndim] = ((gaps[field == ndim] @ roots(parents[field == ndim])[1]) ** 2).sum(axis=2)
    nearest = distances.argpartition(size, axis=1)[:, :size]
    gaps = np.take_along_axis(gaps, nearest[..., None], axis=1)
    _, shift, scatter = moments(gaps, np.ones(gaps.shape[:2]))
    covariance = scatter / size + 1e-12 * parents
    best = np.argsort(fitted - roots(covariance)[2])[:count]
    # Neighbours span less than their cluster does.
    return Terms(np.full(count, 2 * size / len(u)), (points + shift)[best], 4 * covariance[best])


def _pruned(terms: Terms, u: np.ndarray, period: np.ndarray, most: int) -> Terms:
    """One at a time, since each of two like terms seems useless. The others take over a dropped term's points."""
    ndim, kept = u.shape[1], np.arange(len(terms.weight))
    shares = responsibilities(terms, u, period)[0] + 1e-30
    least_loss = NATS_PER_COEFFICIENT * min((ndim + 1) * (ndim + 2) / 2, len(u) / 20)
    while len(kept) > 1:
        mass = shares.sum(axis=0)
        loss = len(u) * np.log1p(-mass.clip(max=len(u) - 1) / len(u)) - np.log((1 - shares).clip(1e-12)).sum(axis=0)
        loss[mass < ndim + 2], loss[0] = -np.inf, np.inf
        if loss.min() > least_loss and len(kept) <= most:
            break
        kept, shares = np.delete(kept, loss.argmin()), np.delete(shares, loss.argmin(), axis=1)
        shares /= shares.sum(axis=1, keepdims=True)
    return terms.take(kept)._replace(weight=shares.mean(axis=0))


def _tempered(terms: Terms, beta: float, period: np.ndarray) -> Terms:
    """Each term to the power β, times the standard normal to the power 1 - β."""
    inverse_root = roots(terms.covariance)[1]
    precision = beta * inverse_root @ inverse_root.swapaxes(1, 2)
    inverse_root = roots(precision + (1 - beta) * np.eye(len(period)))[1]
    covariance = inverse_root @ inverse_root.swapaxes(1, 2)
    # The prior pulls a periodic field nowhere.
    pull = (1 - beta) * (covariance @ np.where(period > 0, 0, terms.mean)[..., None])[..., 0]
    return Terms(terms.weight, terms.mean - pull, covariance)


class _Sample:
    """The components of some of a chain's states."""

    def __init__(self, block: Block, states: Points, points: int, rng: np.random.Generator) -> None:
        size = max(LEAST_STATES, int(points / max(block.counts(states.x).mean(), 1)))
        slots = block.read(states.x[rng.permutation(len(states))[:size]])
        self.count, self.state, self.period = slots.count, slots.used.nonzero()[0], block.period
        self.u = block.forward(slots.values[slots.used])[0]

    def weighed(self, terms: Terms, least_turnover: float) -> tuple[Terms, np.ndarray]:
        """The terms with the mean number of components in each as their weights, and their turnover.

        With n components in a term and k in all, Cov(n, k) / E[n] is 1 for components that come and go at random, and
        0 for one that is always there. Var(n) adds those that only trade places with another term's.
        """
        numbers = np.zeros((len(self.count), len(terms.weight)))
        if len(self.u):
            np.add.at(numbers, self.state, responsibilities(terms, self.u, self.period)[0])
        weight = numbers.mean(axis=0) + LEAST_WEIGHT
        weight[0] += LEAST_BROAD_WEIGHT
        with_count = (self.count - self.count.mean()) @ numbers / len(numbers)
        flux = with_count.clip(0) + numbers.var(axis=0) / 4 + weight - numbers.mean(axis=0)
        return terms._replace(weight=weight), (flux / weight).clip(least_turnover, 1)


def fit_density(
    block: Block,
    terms: Terms,
    peaks: Terms,
    chains: list[Points],
    betas: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Terms, ComponentDensity]:
    """From each chain's states, the cold chain's last `terms`, and the search's `peaks`, weighted by their odds.

    Returns the cold chain's new terms too. Hot chains start from those, widened for their temperature.
    """
    cold, period = _Sample(block, chains[0], COLD_POINTS, rng), block.period
    most = terms_allowed(cold.count.mean())
    terms = regrown(terms.joined(peaks._replace(weight=peaks.weight / 10)), cold.u, period, most, rng)
    if len(peaks.weight):
        known = responsibilities(cold.weighed(terms, 1)[0], peaks.mean, period)[1]
        peaks = peaks.take(np.log(peaks.weight) + roots(peaks.covariance)[2] > known + 1)
    joined = terms.joined(peaks._replace(weight=np.full(len(peaks.weight), LEAST_WEIGHT)))
    fits = [cold.weighed(joined, LEAST_COLD_TURNOVER)]
    for states, beta in zip(chains[1:], betas[1:], strict=True):
        hot, own = _Sample(block, states, HOT_POINTS, rng), _tempered(joined, beta, period)
        if len(hot.u):
            own = refined(own, hot.u, period, HOT_ITERATIONS, inertia=4 * (block.ndim + 1))
        fits.append(hot.weighed(own, LEAST_HOT_TURNOVER))
    mixtures, turnover = [fit[0] for fit in fits], np.array([fit[1] for fit in fits])
    births = turnover * [mixture.weight for mixture in mixtures]
    births /= births.sum(axis=1, keepdims=True)
    if len(peaks.weight):
        births[:, len(terms.weight) :] += PEAK_SHARE * np.sqrt(peaks.weight) / max(np.sqrt(peaks.weight).sum(), 1)
    return terms, ComponentDensity.of(mixtures, turnover, births, block)

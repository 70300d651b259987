"""Estimators that compare posterior draws with a density fitted to them: those of RISE's `mdd`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import hypot, lgamma, log, pi

import numpy as np

from ptmpi.analysis.evidence.estimate import MIN_TERMS, Evidence
from ptmpi.analysis.evidence.laplace import fit_mode
from ptmpi.analysis.evidence.space import NormalPoints, NormalSpace, log_normal
from ptmpi.estimators.bridge import Average, Link, NoEvidence, bridge, log_mean_exp
from ptmpi.estimators.bridge import logistic as optimal_link

GEWEKE_SHARES = np.linspace(0.1, 0.9, 9)
SWZ_SHARE = 0.9
RECIPROCAL_TRIM = 0.01
# Below this share of useful terms, the rare large ones that set the error have probably not been seen.
MIN_SHARE_OF_TERMS = 0.01


@dataclass
class Comparison:
    """`training` are the draws that `space` was fitted to. Averages use the others, since reuse would bias them."""

    space: NormalSpace
    training: NormalPoints
    posterior: NormalPoints
    evaluations: int
    seed: int

    def normal_draws(self) -> np.ndarray:
        return np.random.default_rng([self.seed, 0]).standard_normal((self.evaluations, self.space.ndim))

    @cached_property
    def fresh(self) -> NormalPoints:
        return self.space.evaluate(self.normal_draws())

    @cached_property
    def best(self) -> NormalPoints:
        """The highest of the training draws and their mean, which in many dimensions beats every draw."""
        mean = self.space.evaluate(np.zeros((1, self.space.ndim)))
        top = int(self.training.log_density.argmax())
        draw = NormalPoints(self.training.points[top : top + 1], self.training.log_density[top : top + 1])
        return max(mean, draw, key=lambda sample: sample.log_density[0])


def laplace(comparison: Comparison) -> Evidence:
    if comparison.space.model.integer.any():
        raise NoEvidence("a posterior with integer parameters has no curvature")
    peak, log_determinant = fit_mode(comparison.space, comparison.best)
    return Evidence("laplace", peak + 0.5 * (comparison.space.ndim * log(2 * pi) - log_determinant), None)


def laplace_mcmc(comparison: Comparison) -> Evidence:
    peak = float(comparison.best.log_density[0])
    return Evidence("laplace_mcmc", peak + 0.5 * comparison.space.ndim * log(2 * pi), None)


def importance(comparison: Comparison) -> Evidence:
    average = log_mean_exp(comparison.fresh.log_weight)
    return _estimate("is", average.log_value, average)


def reciprocal_importance(comparison: Comparison) -> Evidence:
    return _reciprocal("ris", comparison, lambda sample: np.zeros(sample.log_density.shape))


def modified_harmonic_mean(comparison: Comparison) -> Evidence:
    """Geweke (1999): the normal density, cut off at a χ² quantile. The nine usual cuts are averaged."""
    from scipy.special import chdtri

    limits = chdtri(comparison.space.ndim, 1 - GEWEKE_SHARES)

    def log_taper(sample: NormalPoints) -> np.ndarray:
        return _log(((sample.squared_radius[..., None] <= limits) / GEWEKE_SHARES).mean(-1))

    return _reciprocal("mhm", comparison, log_taper)


def meng_wong(comparison: Comparison) -> Evidence:
    return _bridged("bridge", comparison, optimal_link)


def mueller(comparison: Comparison) -> Evidence:
    """Müller's equation is the bridge whose link is the Metropolis probability."""

    def metropolis(log_ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        share = np.exp(np.minimum(log_ratio, 0))
        return share, share * (log_ratio < 0)

    return _bridged("mueller", comparison, metropolis)


def chib_jeliazkov(comparison: Comparison) -> Evidence:
    """Chib and Jeliazkov (2001): the flows of a random walk into and out of one point balance."""
    centre, peak = comparison.best.points, float(comparison.best.log_density[0])
    steps = comparison.space.evaluate(centre + comparison.normal_draws()) if centre.any() else comparison.fresh
    leaving = log_mean_exp(np.minimum(steps.log_density - peak, 0))
    draws = comparison.posterior
    log_proposal = log_normal(((draws.points - centre) ** 2).sum(-1), comparison.space.ndim)
    arriving = log_mean_exp(log_proposal + np.minimum(peak - draws.log_density, 0))
    return _estimate("cj", peak + leaving.log_value - arriving.log_value, leaving, arriving)


def sims_waggoner_zha(comparison: Comparison) -> Evidence:
    """Sims, Waggoner and Zha (2008): a power law in the radius, kept to where the posterior is high."""
    ndim, training = comparison.space.ndim, comparison.training
    inner, tenth, ninetieth = np.sqrt(np.quantile(training.squared_radius, [0.01, 0.1, 0.9]))
    power = log(1 / 9) / log(tenth / ninetieth)
    outer = ninetieth / 0.9 ** (1 / power)
    hollow = (inner / outer) ** power
    floor = np.quantile(training.log_density, 1 - SWZ_SHARE)

    directions = comparison.normal_draws()
    uniform = np.random.default_rng([comparison.seed, 1]).uniform(hollow, 1, (len(directions), 1))
    points = outer * uniform ** (1 / power) * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    mass = log_mean_exp(_log(comparison.space.evaluate(points).log_density >= floor))

    draws = comparison.posterior
    radius = np.sqrt(draws.squared_radius)
    log_sphere = log(2) + ndim / 2 * log(pi) - lgamma(ndim / 2)
    log_shape = log(power / (1 - hollow)) - power * log(outer) + (power - ndim) * np.log(radius) - log_sphere
    kept = (radius >= inner) & (radius <= outer) & (draws.log_density >= floor)
    reciprocal = log_mean_exp(np.where(kept, log_shape - draws.log_density, -np.inf))
    return _estimate("swz", mass.log_value - reciprocal.log_value, mass, reciprocal)


def _reciprocal(method: str, comparison: Comparison, log_taper: Callable[[NormalPoints], np.ndarray]) -> Evidence:
    """The mean of q / p over a region of the posterior is q's mass in that region, over the evidence.

    The region leaves out where q far exceeds p: the draws never show that mass, and its terms have no finite variance.
    """
    fresh, draws = comparison.fresh, comparison.posterior
    floor = np.quantile(comparison.training.log_weight, RECIPROCAL_TRIM)
    reciprocal = log_mean_exp(log_taper(draws) + _log(draws.log_weight >= floor) - draws.log_weight)
    whole, kept = (log_mean_exp(log_taper(fresh) + _log(fresh.log_weight >= least)) for least in (-np.inf, floor))
    mass = Average(kept.log_value - whole.log_value, kept.influence - whole.influence, kept.terms)
    return _estimate(method, mass.log_value - reciprocal.log_value, mass, reciprocal)


def _bridged(method: str, comparison: Comparison, link: Link) -> Evidence:
    draws, fresh = bridge(comparison.posterior.log_weight, comparison.fresh.log_weight, link)
    return _estimate(method, draws.log_value, draws, fresh)


def _estimate(method: str, log_evidence: float, *averages: Average) -> Evidence:
    dominated = any(each.terms < max(MIN_TERMS, MIN_SHARE_OF_TERMS * each.influence.size) for each in averages)
    warning = "a few draws dominate it, so it may be off by far more than its error" if dominated else None
    return Evidence(method, log_evidence, hypot(*(each.error for each in averages)), warning)


def _log(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(values, dtype=float)


ESTIMATORS: dict[str, Callable[[Comparison], Evidence]] = {
    "bridge": meng_wong,
    "laplace": laplace,
    "laplace_mcmc": laplace_mcmc,
    "is": importance,
    "ris": reciprocal_importance,
    "mhm": modified_harmonic_mean,
    "mueller": mueller,
    "cj": chib_jeliazkov,
    "swz": sims_waggoner_zha,
}

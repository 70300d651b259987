"""A posterior in the form that every sampler's adapter takes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special, stats

from .grids import Marginals

LOG_2PI = np.log(2 * np.pi)


@dataclass
class Problem:
    """A likelihood, from points (n, d) to values (n,), with independent priors.

    Each prior is ("uniform", low, high), ("normal", mean, sd) or ("invgamma", shape, scale).
    An integer parameter has a uniform prior between half-integers, and the likelihood rounds it.
    """

    priors: list[tuple[str, float, float]]
    log_likelihood: Callable[[np.ndarray], np.ndarray]
    periodic: tuple[int, ...] = ()
    integer: tuple[int, ...] = ()
    # The number of the mode that each point belongs to.
    mode_of: Callable[[np.ndarray], np.ndarray] | None = None
    # Help that a user would give to any sampler that takes it: the likelihood's gradient, groups of parameters
    # that move together, and jumps, each (propose(x, beta, rng) -> (y, log_q_ratio), weight).
    gradient: Callable[[np.ndarray], np.ndarray] | None = None
    groups: tuple[tuple[int, ...], ...] = ()
    jumps: tuple[tuple[Callable, float], ...] = ()
    budget: int = 2_000_000
    # What make_answers.py works from. Either (n, rng) -> independent draws and their normalised log density,
    # which it reweights to the posterior; or refinement -> a quadrature of the posterior.
    propose: Callable[[int, np.random.Generator], tuple[np.ndarray, np.ndarray]] | None = None
    integrate: Callable[[int], Marginals] | None = None

    @property
    def ndim(self) -> int:
        return len(self.priors)

    @cached_property
    def scipy_priors(self) -> dict:
        freeze = {
            "uniform": lambda a, b: stats.uniform(a, b - a),
            "normal": stats.norm,
            "invgamma": lambda a, b: stats.invgamma(a, scale=b),
        }
        return {f"x{i}": freeze[kind](a, b) for i, (kind, a, b) in enumerate(self.priors)}

    @cached_property
    def _families(self) -> list:
        kinds, a, b = map(np.array, zip(*self.priors, strict=True))
        return [(k, np.flatnonzero(kinds == k), a[kinds == k], b[kinds == k]) for k in sorted(set(kinds))]

    def log_prior(self, x: np.ndarray) -> np.ndarray:
        total = np.zeros(len(x))
        for kind, columns, a, b in self._families:
            v = x[:, columns]
            if kind == "uniform":
                total += np.where(((v >= a) & (v <= b)).all(1), -np.log(b - a).sum(), -np.inf)
            elif kind == "normal":
                total += (-0.5 * ((v - a) / b) ** 2 - np.log(b) - 0.5 * LOG_2PI).sum(1)
            else:
                safe = np.where(v > 0, v, 1.0)
                density = a * np.log(b) - special.gammaln(a) - (a + 1) * np.log(safe) - b / safe
                total += np.where(v > 0, density, -np.inf).sum(1)
        return total

    def log_prior_gradient(self, x: np.ndarray) -> np.ndarray:
        slope = np.zeros_like(x)
        for kind, columns, a, b in self._families:
            v = x[:, columns]
            if kind != "uniform":
                slope[:, columns] = (a - v) / b**2 if kind == "normal" else (b / v - a - 1) / v
        return slope

    def from_unit_cube(self, u: np.ndarray) -> np.ndarray:
        x = np.empty_like(u)
        for kind, columns, a, b in self._families:
            v = u[..., columns]
            if kind == "uniform":
                x[..., columns] = a + (b - a) * v
            elif kind == "normal":
                x[..., columns] = a + b * special.ndtri(v)
            else:
                x[..., columns] = b / special.gammainccinv(a, v)
        return x


def log_sum_exp(a: np.ndarray, axis: int) -> np.ndarray:
    top = a.max(axis)
    return top + np.log(np.exp(a - np.expand_dims(top, axis)).sum(axis))


def log_normal(x, mean, sd) -> np.ndarray:
    return -0.5 * (((x - mean) / sd) ** 2 + LOG_2PI) - np.log(sd)

"""What every sampler's adapter gives back, and how its evaluations are counted."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

LogDensity = Callable[[np.ndarray], np.ndarray]


@dataclass
class Claims:
    """What a sampler says about its own run."""

    log_evidence: float | None = None
    log_evidence_error: float | None = None
    ess: float | None = None
    converged: bool | None = None
    # `ess` is the least over all parameters and tails. This averages their errors, as the true ESS does.
    typical_ess: float | None = None


@dataclass
class Outcome:
    draws: np.ndarray
    weights: np.ndarray | None = None
    # Called once the clock has stopped: the score is of draws, so nobody pays for analysis.
    claims: Callable[[], Claims] = Claims


@dataclass
class Counted:
    """A function of points that counts the points it is given."""

    function: LogDensity
    evaluations: int = 0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        self.evaluations += len(x)
        return self.function(x)


def pointwise(density: LogDensity) -> Callable[[np.ndarray], float]:
    return lambda x: density(x[None])[0]

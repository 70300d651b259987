"""The model as one process holds it. Every task gets this object, whichever process performs it."""

from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from ptmpi.core.target import Values, call_likelihood, in_chunks
from ptmpi.model import Model
from ptmpi.ranks import Ranks


class Caller:
    def __init__(self, model: Model, ranks: Ranks) -> None:
        self.model, self.ranks = model, ranks
        # Spent in the likelihood, in this process.
        self.seconds = 0.0
        # The engine ignores floating-point warnings; the user's code keeps the user's settings.
        float_errors: Any = np.geterr()
        self._call = np.errstate(**float_errors)(partial(ranks.together, partial(call_likelihood, model)))

    def __call__(
        self, x: np.ndarray, gradient: bool = False, log_prior: np.ndarray | None = None, chunk: int | None = None
    ) -> Values:
        """With `chunk`, the likelihood gets so many points at a time."""
        started = perf_counter()
        values = in_chunks(self._call, x, gradient, log_prior, chunk or len(x))
        self.seconds += perf_counter() - started
        return values

    def densities(self, x: np.ndarray) -> np.ndarray:
        """The log prior and log likelihood of each point. A task that lives here makes a worker import nothing more."""
        densities = np.column_stack([self.model.log_prior(x), np.full(len(x), -np.inf)])
        if (inside := densities[:, 0] > -np.inf).any():
            densities[inside, 1] = self(x[inside]).table[:, 0]
        return densities

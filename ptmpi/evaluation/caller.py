"""The model as one process holds it. Every task gets this object, whichever process performs it."""

from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from ptmpi.core.target import Values, call_likelihood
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

    def __call__(self, x: np.ndarray, gradient: bool = False, log_prior: np.ndarray | None = None) -> Values:
        started = perf_counter()
        values = self._call(x, gradient, log_prior)
        self.seconds += perf_counter() - started
        return values

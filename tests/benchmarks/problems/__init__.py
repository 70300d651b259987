"""Posteriors with known answers, by name and by suite."""

from . import held_out, large, standard
from .problem import Problem

__all__ = ["PROBLEMS", "SUITES", "Problem"]

_SUITES = {"standard": standard.PROBLEMS, "held-out": held_out.PROBLEMS, "large": large.PROBLEMS}
SUITES = {suite: [build.__name__ for build in builders] for suite, builders in _SUITES.items()}
PROBLEMS = {build.__name__: build for builders in _SUITES.values() for build in builders}

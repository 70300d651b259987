"""Effective sample size measured from a sampler's true error, not from its own estimate.

Each run estimates the probability below five known quantiles of every parameter. With n
independent draws the squared error of one such estimate averages p(1 - p)/n, so the observed
error gives an n. Missed modes, wrong weights and too short a warm-up all lower it.
"""

import json
from pathlib import Path

import numpy as np
from problems import Problem

LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
ANSWERS = Path(__file__).parent / "answers"
SMALLEST_MODE = 0.01


def answer(name: str) -> dict:
    """The problem's `quantiles` (5, d), `log_evidence` and `mode_weights`, with their precision and origin.

    `levels` (5, d) gives the probability below each quantile where that is only near LEVELS.
    """
    return json.loads((ANSWERS / f"{name}.json").read_text())


def probe(problem: Problem, known: dict) -> float:
    """The log posterior at one point. It is stored with the answer, to notice a change of data or of random stream."""
    point = np.array(known["quantiles"])[1:2]
    return float((problem.log_likelihood(point) + problem.log_prior(point))[0])


def squared_error(draws: np.ndarray, weights: np.ndarray | None, known: dict) -> float:
    """One run's mean squared error, in units of one independent draw's."""
    levels = np.array(known.get("levels", LEVELS[:, None]))
    below = np.array([np.average(draws < row, axis=0, weights=weights) for row in np.array(known["quantiles"])])
    return float(((below - levels) ** 2 / (levels * (1 - levels))).mean())


def true_ess(squared_errors: list[float]) -> float:
    """Effective sample size of one run, from the errors of several seeds."""
    return 1 / float(np.mean(squared_errors))


def mode_shares(modes: np.ndarray, weights: np.ndarray | None, count: int) -> list[float]:
    totals = np.bincount(modes, weights, minlength=count)
    return (totals / totals.sum()).tolist()


def mode_error(shares: list[float], known: dict) -> float:
    """The largest relative error in the weight of a mode that holds 1% or more. A lost mode gives 1."""
    true = np.array(known["mode_weights"])
    matters = true >= SMALLEST_MODE
    return float(np.abs(np.array(shares)[matters] / true[matters] - 1).max())

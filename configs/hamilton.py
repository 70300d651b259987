"""Hamilton's (1989) model of US GNP growth: an AR(4) about a mean that switches between two regimes."""

from itertools import product
from pathlib import Path

import numpy as np

GROWTH = np.loadtxt(Path(__file__).with_name("us_gnp.csv"))
# A row for each quarter but the first four: its growth, and that of the four quarters before it.
WINDOWS = np.lib.stride_tricks.sliding_window_view(GROWTH, 5)[:, ::-1]
# The 32 ways in which those five quarters can be in recession (0) or expansion (1).
PATHS = np.array(list(product([0, 1], repeat=5)))


def log_likelihood(x):
    """One value for each row of x: two means, two probabilities of staying, the shocks' sd and four coefficients."""
    means, stay, sd = x[:, :2], x[:, 2:4], x[:, 4:5]
    weights = np.column_stack([np.ones(len(x)), -x[:, 5:]])
    observed = (WINDOWS[:, None] * weights).sum(axis=2)
    expected = (means[:, PATHS] * weights[:, None]).sum(axis=2)
    density = np.exp(-0.5 * ((observed[..., None] - expected) / sd) ** 2) / (np.sqrt(2 * np.pi) * sd) + 1e-300

    # The chance of each quarter's regime given the last; the first path starts from the regimes' long-run shares.
    before = stay[:, PATHS[:, 1:]]
    steps = np.where(PATHS[:, :-1] == PATHS[:, 1:], before, 1 - before)
    long_run = (1 - stay[:, ::-1]) / (2 - stay.sum(axis=1, keepdims=True))
    chance = np.ascontiguousarray(long_run[:, PATHS[:, -1]] * steps.prod(axis=2))
    newest_step = steps[:, :, 0].reshape(-1, 2, 16)

    # Hamilton's filter: weigh the paths by the quarter's data, drop their oldest regime and add a new one.
    total = np.zeros(len(x))
    for quarter in density:
        chance *= quarter
        evidence = chance.sum(axis=1, keepdims=True)
        total += np.log(evidence[:, 0])
        recent = (chance[:, ::2] + chance[:, 1::2]) / evidence
        chance = np.ascontiguousarray(newest_step * recent[:, None]).reshape(-1, 32)
    return total

"""How much a likelihood jitters, from rounding, a solver's tolerance or simulation (after Moré & Wild 2011)."""

import numpy as np

from ptmpi.search.objective import Objective, Routine

# Between points of a line, in units of the prior's spread. At the first, any smooth function is a low polynomial.
SPACINGS = 10.0 ** np.arange(-9, 0)
LINE_POINTS = 8
# Errors below this share of a value vanish as a climb rises. Those above MOST_NOISE nats leave no peak to be seen.
FLOATING_POINT, MOST_NOISE = 1e-10, 2.0


def measure_noise(v: np.ndarray, direction: np.ndarray, objective: Objective) -> Routine[float | None]:
    """The standard deviation near `v`, from the finest line along which the value changes; None on flat ground.

    Third differences remove the smooth part, and multiply the variance of independent errors by 20.
    """
    direction = direction * ~objective.model.integer
    for spacings in (SPACINGS[:1], SPACINGS[1:]):
        offsets = np.outer(spacings, np.arange(LINE_POINTS)).reshape(-1, 1) * direction
        points = yield from objective.points(objective.from_free(v + offsets))
        for line in objective.as_returned(points).reshape(-1, LINE_POINTS):
            if np.isfinite(line).all() and np.mean(~ties(line)) > 0.5:
                noise = float(np.sqrt(np.mean(np.diff(line, 3) ** 2) / 20))
                return min(noise, MOST_NOISE) if noise > FLOATING_POINT * abs(line[0]) else 0.0
    return None


def ties(values: np.ndarray) -> np.ndarray:
    """Which values equal the next along the last axis, but for the last few bits."""
    return np.abs(np.diff(values)) <= 4 * np.spacing(1 + np.abs(values[..., 1:]))

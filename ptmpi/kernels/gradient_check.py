"""A wrong gradient leaves the draws exact, but slows the run and blinds the search. So the user is told of one."""

import numpy as np

from ptmpi.core.parts import RoundReport, Setup, Tuner

PLACES = 8
# As shares of the way from one walker to another.
STEPS = np.array([1e-3, 1e-4])
# An error counts from this share of the slopes' size, if both steps show it to within this share of itself.
# Noise and rounding change with the step, and a wrong formula does not.
LEAST_ERROR, AGREEMENT = 0.01, 0.1


class GradientCheck(Tuner):
    """After the first round, compares the gradient with differences of the log likelihood among the cold walkers."""

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        if report.number != 1:
            return
        cold = report.history.x[:, report.layout.of_chain(0)].reshape(-1, setup.model.ndim)
        x = cold[np.linspace(0, len(cold) - 1, PLACES).astype(int)]
        ways, columns = (np.roll(x, 1, axis=0) - x) * ~setup.model.integer, np.arange(setup.model.ndim)
        if not _error(x, ways, setup):
            return
        while len(columns) > 1:
            halves = np.array_split(columns, 2)
            columns = max(halves, key=lambda half: _error(x, ways * np.isin(np.arange(len(x.T)), half), setup))
        setup.warn(
            f"The gradient differs from finite differences of the likelihood, as in {setup.model.names[columns[0]]!r}. "
            "The draws stay exact, but the run is slower, and the search may miss modes. Mend it, or leave it out."
        )


def _error(x: np.ndarray, ways: np.ndarray, setup: Setup) -> float:
    """In the slopes at `x` along `ways`: its usual size if most places show one, and else 0."""
    ends = x + np.multiply.outer(np.outer([0, 1], STEPS), ways)
    points = setup.evaluate(ends.reshape(-1, x.shape[1]), gradient=True)
    measured = np.diff(points.log_likelihood.reshape(ends.shape[:-1]), axis=0)[0] / STEPS[:, None]
    claimed = (points.gradient.reshape(ends.shape).mean(axis=0) * ways).sum(axis=-1)
    long, short = np.nan_to_num(measured - claimed, posinf=0, neginf=0) * (measured != 0)
    size = np.median(np.fmax(np.abs(claimed[0]), 0))
    is_wrong = (np.abs(long) > LEAST_ERROR * size) & (np.abs(long - short) < AGREEMENT * np.abs(long))
    return float(np.median(np.abs(long))) if is_wrong.mean() > 0.5 else 0.0

"""How long a call will take, judged by the latest ones. It only decides which call starts first."""

import numpy as np

REMEMBERED_CALLS = 256
FIRST_GUESS_SECONDS = 1.0
# The clock's resolution: a forecast must never be zero.
LEAST_SECONDS = 1e-9


class Forecast:
    """A ridge regression of log time on the position, refitted each time the calls seen have grown by half."""

    def __init__(self, ndim: int) -> None:
        self._x, self._log_seconds = np.empty((REMEMBERED_CALLS, ndim)), np.empty(REMEMBERED_CALLS)
        self._seen = self._next_fit = 0
        self._centre, self._slope = np.zeros((2, ndim))
        self._least = self._typical = self._most = np.log(FIRST_GUESS_SECONDS)

    def seconds(self, x: np.ndarray) -> np.ndarray:
        return np.exp(np.fmin(np.fmax(self._typical + (x - self._centre) @ self._slope, self._least), self._most))

    def learn(self, x: np.ndarray, seconds: np.ndarray) -> None:
        places = np.arange(self._seen, self._seen + len(x)) % REMEMBERED_CALLS
        self._x[places], self._log_seconds[places] = x, np.log(seconds + LEAST_SECONDS)
        self._seen += len(x)
        if self._seen > self._next_fit:
            self._next_fit = self._seen + min(self._seen // 2, 4 * REMEMBERED_CALLS)
            self._fit(self._x[: self._seen], self._log_seconds[: self._seen])

    def _fit(self, x: np.ndarray, log_seconds: np.ndarray) -> None:
        self._least, self._typical, self._most = log_seconds.min(), log_seconds.mean(), log_seconds.max()
        self._centre, spread = x.mean(axis=0), x.std(axis=0)
        spread[~(spread > 0)] = np.inf
        z = np.nan_to_num((x - self._centre) / spread)
        slope = np.linalg.solve(z @ z.T + x.shape[1] * np.eye(len(z)), log_seconds - self._typical) @ z
        self._slope = slope / spread

"""One sinusoid in sparse nightly data: thousands of narrow peaks in the period, with daily aliases.

The two linear amplitudes have normal priors and integrate out exactly; the frequency is then summed on a grid of
20 points for each 1/SPAN, and 400 near the peaks. The period's prior is log-uniform on (0.5, 1000) days.
At the defaults the weights are 0.652 (3.7126 d), 0.336 (0.7878 d) and 0.012 (1.3686 d), and log Z = -32.648.
"""

import numpy as np
from scipy import stats

import ptmpi

from .exact import gap, judge, on_grid

N, SPAN, AMPLITUDE, PERIOD, DATA = 30, 2000, 2.0, 3.7123, 0


def data():
    rng = np.random.default_rng(DATA)
    t = rng.integers(0, SPAN, N) + rng.normal(0, 0.04, N)
    return t, AMPLITUDE * np.sin(2 * np.pi * t / PERIOD + 1) + rng.normal(size=N)


def model():
    t, y = data()

    def log_likelihood(x):
        angle = 2 * np.pi * t / x[:, :1]
        return -0.5 * ((y - x[:, 1:2] * np.sin(angle) - x[:, 2:] * np.cos(angle)) ** 2).sum(1)

    priors = {"period": stats.loguniform(0.5, 1000), "a": stats.norm(0, 3), "b": stats.norm(0, 3)}
    return ptmpi.Model(log_likelihood, priors, vectorized=True)


def marginal(f):
    t, y = data()
    s, c = np.sin(2 * np.pi * f[:, None] * t), np.cos(2 * np.pi * f[:, None] * t)
    ss, cc, sc, sy, cy = (s * s).sum(1) + 1 / 9, (c * c).sum(1) + 1 / 9, (s * c).sum(1), s @ y, c @ y
    det = ss * cc - sc**2
    return -y @ y / 2 + (cc * sy**2 - 2 * sc * sy * cy + ss * cy**2) / (2 * det) - 0.5 * np.log(81 * det)


def check(result):
    f = np.linspace(1e-3, 2, 40 * SPAN)

    def on(f):
        return np.concatenate([marginal(p) for p in np.array_split(f, 100)]) - np.log(f * np.log(2000))

    coarse = on(f)
    fine = (f[coarse > coarse.max() - 12, None] + (f[1] - f[0]) * np.arange(1, 20) / 20).ravel()
    order = np.argsort(np.r_[f, fine])
    log_z, cdf = on_grid(np.r_[f, fine][order], np.r_[coarse, on(fine)][order])
    seen, near = 1 / result["period"], 1 / SPAN
    true = np.mean(abs(seen - 1 / PERIOD) < near), cdf(1 / PERIOD + near) - cdf(1 / PERIOD - near)
    return judge(result, log_z, [gap(seen, cdf)], {"true peak": true})

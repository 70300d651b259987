"""GJ 504 b, 7 epochs of a short arc (Kuzuhara+ 2013, as bundled with orbitize!), orbitize!'s
default basis and priors."""

import numpy as np
from scipy import stats

import ptmpi

from .exact import against, data_file
from .kepler import kepler

LEVELS = [0.025, 0.16, 0.5, 0.84, 0.975]
T, _, SEP, DSEP, PA, DPA = np.loadtxt(data_file("gj504.csv"), delimiter=",", skiprows=3).T
YEAR = 365.2568984  # days, for 1 au and 1 solar mass
NAMES = ["sma1", "ecc1", "inc1", "aop1", "pan1", "tau1", "plx", "mtot"]


def sky(x, t):
    a, e, i, w, node, tau, plx, m = x.T[:, :, None]
    E = kepler(2 * np.pi * ((t - 58849) / (YEAR * np.sqrt(a**3 / m)) - tau), e)
    X, Y = np.cos(E) - e, np.sqrt(1 - e * e) * np.sin(E)
    u, v = X * np.cos(w) - Y * np.sin(w), (X * np.sin(w) + Y * np.cos(w)) * np.cos(i)
    return a * plx * np.hypot(u, v), np.degrees(node + np.arctan2(v, u))


def terms(x):
    sep, pa = sky(x, T)
    return (
        -0.5 * ((sep - SEP) / DSEP) ** 2
        - 0.5 * (((pa - PA + 180) % 360 - 180) / DPA) ** 2
        - np.log(2 * np.pi * DSEP * DPA)
    )


def log_likelihood(x):
    return terms(x).sum(1)


def priors(plx=(56.95, 0.26), mass=(1.22, 0.08)):
    turn = stats.uniform(0, 2 * np.pi)
    sine = stats.anglit(np.pi / 2, 2)  # p(i) = sin(i)/2 on (0, pi)
    return dict(
        zip(
            NAMES,
            [
                stats.loguniform(1e-3, 1e4),
                stats.uniform(0, 1),
                sine,
                turn,
                turn,
                stats.uniform(0, 1),
                stats.norm(*plx),
                stats.norm(*mass),
            ],
            strict=False,
        )
    )


def weighted_draws(batches, n=100_000, k=1):
    """OFTI's scale-and-rotate with importance weights and the Jacobian: independent draws, and the evidence."""
    rng, xs, ws = np.random.default_rng(0), [], []
    for _ in range(batches):
        e, u, w, M = rng.random((4, n))
        x = np.c_[
            np.ones(n),
            e,
            np.arccos(1 - 2 * u),
            2 * np.pi * w,
            np.zeros(n),
            M,
            rng.normal(56.95, 0.26, n),
            rng.normal(1.22, 0.08, n),
        ]
        s, p = sky(x, np.array([58849.0]))
        sep, pa = rng.normal(SEP[k], DSEP[k], n), rng.normal(PA[k], DPA[k], n)
        x[:, 0], x[:, 4] = sep / s[:, 0], np.radians(pa - p[:, 0]) % (2 * np.pi)
        x[:, 5] = (M + (T[k] - 58849) / (YEAR * np.sqrt(x[:, 0] ** 3 / x[:, 7]))) % 1
        ws.append(np.exp(np.delete(terms(x), k, 1).sum(1)) / (sep * np.log(1e7) * 360) * (x[:, 0] < 1e4))
        xs.append(x)
    return np.concatenate(xs), np.concatenate(ws)


def reference():
    x, w = weighted_draws(30)
    q = {p: np.quantile(x[:, j], LEVELS, weights=w, method="inverted_cdf").tolist() for j, p in enumerate(NAMES)}
    return dict(
        how=weighted_draws.__doc__,
        levels=LEVELS,
        ess=w.sum() ** 2 / (w**2).sum(),
        log_evidence=np.log(w.mean()),
        log_evidence_error=w.std() / w.mean() / len(w) ** 0.5,
        quantiles=q,
    )


def model():
    return ptmpi.Model(log_likelihood, priors(), vectorized=True, periodic=["aop1", "pan1", "tau1"])


def check(result):
    return against(result, __file__)

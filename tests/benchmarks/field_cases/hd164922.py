"""HD 164922: 401 RVs, 3 instruments, 2 planets (Fulton+ 2016, as bundled with radvel). 16 parameters in radvel's basis.
VARIANT=bounded (default): proper priors about the known planets.  blind: periods log-uniform over
2-5000 d, tc as phase.
asis: radvel's example as it stands (no priors on most parameters), by from_log_posterior with its MAP as start."""

import numpy as np
from scipy import stats

import ptmpi

from .exact import against, data_file
from .kepler import kepler

VARIANT = "bounded"
T, V, S, TEL = np.loadtxt(data_file("hd164922.csv"), delimiter=",", skiprows=1).T
TEL = TEL.astype(int)
NAMES = [p + n for n in "12" for p in ("per", "tc", "secosw", "sesinw", "logk")] + [
    p + n for n in "kja" for p in ("gamma_", "jit_")
]
MAP = [
    1198.866,
    2456769.596,
    -0.234,
    0.157,
    1.983,
    75.723,
    2456280.964,
    -0.369,
    0.5,
    0.836,
    0.239,
    2.484,
    0.161,
    2.892,
    1.207,
    0.97,
]


def log_likelihood(x):
    r, bad = V - x[:, 10::2][:, TEL], np.zeros(len(x), bool)
    for P, tc, c, s, logk in (x[:, :5].T[:, :, None], x[:, 5:10].T[:, :, None]):
        e, w = c * c + s * s, np.arctan2(s, c)
        bad |= ((e >= 0.99) | (P <= 0) | (logk > 300))[:, 0]
        e = np.where(e < 0.99, e, 0)
        Ec = 2 * np.arctan(np.tan(np.pi / 4 - w / 2) * np.sqrt((1 - e) / (1 + e)))
        E = kepler(2 * np.pi * (T - tc) / P + Ec - e * np.sin(Ec), e)
        C = np.cos(E)
        r = r - np.exp(np.minimum(logk, 300)) * (
            ((C - e) * np.cos(w) - np.sqrt(1 - e * e) * np.sin(E) * np.sin(w)) / (1 - e * C) + e * np.cos(w)
        )
    var = S**2 + x[:, 11::2][:, TEL] ** 2
    return np.where(bad, -np.inf, -0.5 * (r * r / var + np.log(2 * np.pi * var)).sum(1))


def model():
    variant, like = VARIANT, log_likelihood

    def U(a, b):
        return stats.uniform(a, b - a)

    shape, rest = [U(-1, 1), U(-1, 1), U(-2, 4)], [U(-20, 20), U(0, 10)] * 3
    if variant == "bounded":
        priors = [U(1000, 1400), stats.norm(2456779, 300), *shape, U(70, 80), U(2456240, 2456315), *shape, *rest]
        return ptmpi.Model(like, dict(zip(NAMES, priors, strict=False)), vectorized=True)
    if variant == "blind":

        def by_phase(x):
            x[:, [1, 6]] = 2456000 + x[:, [1, 6]] * x[:, [0, 5]]
            return like(x)

        names = [n.replace("tc", "phase") for n in NAMES]
        priors = [stats.loguniform(2, 5000), U(0, 1), *shape] * 2 + rest
        return ptmpi.Model(
            by_phase,
            dict(zip(names, priors, strict=False)),
            vectorized=True,
            periodic=["phase1", "phase2"],
            constraints=[("per2", "per1")],
        )

    def posterior(x):
        ok = ((x[:, 11::2] >= 0) & (x[:, 11::2] <= 10)).all(1)
        return np.where(ok, like(x) - 0.5 * ((x[:, 1] - 2456779) / 300) ** 2, -np.inf)

    return ptmpi.Model.from_log_posterior(posterior, names=NAMES, start=MAP, vectorized=True)


def check(result):
    return against(result, __file__)

"""PEtab's Boehm_JProteomeRes2014: STAT5 dimerisation, 9 parameters, log10-uniform on [-5, 5].
Stiff; adaptive Rosenbrock (rtol 1e-5).
The nominal point gives -138.222, as in the benchmark collection. numba is optional."""

import numpy as np
from scipy import stats

import ptmpi

from .exact import against, data_file

try:
    from numba import njit

    jit = njit(fastmath={"contract", "arcp"}, error_model="numpy")
except ImportError:

    def jit(f):
        return f


D = np.loadtxt(data_file("boehm.csv"), delimiter=",")
priors = {
    n: stats.uniform(-5, 10)
    for n in [
        "Epo_deg",
        "k_exp_hetero",
        "k_exp_homo",
        "k_imp_hetero",
        "k_imp_homo",
        "k_phos",
        "sd_pA",
        "sd_pB",
        "sd_rA",
    ]
}
NOMINAL = np.log10(
    [
        0.026982514033029,
        1.00067973851508e-5,
        0.006170228086381,
        0.0163679184468,
        97749.3794024716,
        15766.5070195731,
        3.85261197844677,
        6.59147818673419,
        3.15271275648527,
    ]
)


@jit
def rhs(t, y, p, f, lin):  # y: A, B, pApA, pApB, pBpB, and the three dimers in the nucleus
    e = 1.25e-7 * p[5] * np.exp(-p[0] * t) * (1.0 if lin else -p[0])
    c = 1.4 / 0.45
    linear = 1.0 if lin else 0.0
    aa, ab, bb = e * y[0] * y[0], e * y[0] * y[1], e * y[1] * y[1]
    x5, x6, x7, i2, i3, i4 = (
        linear * p[2] * y[5],
        linear * p[1] * y[6],
        linear * p[2] * y[7],
        linear * p[4] * y[2],
        linear * p[3] * y[3],
        linear * p[4] * y[4],
    )
    f[0] = -2 * aa - ab + (2 * x5 + x6) / c
    f[1] = -2 * bb - ab + (2 * x7 + x6) / c
    f[2] = aa - i2
    f[3] = ab - i3
    f[4] = bb - i4
    f[5] = c * i2 - x5
    f[6] = c * i3 - x6
    f[7] = c * i4 - x7


@jit
def solve(g, a, b, p, r):  # (g - Jacobian) r = r, in place; a, b are the phosphorylation rate times A, B
    c = 1.4 / 0.45
    io, ie, xo, xe = 1 / (g + p[4]), 1 / (g + p[3]), 1 / (g + p[2]), 1 / (g + p[1])
    ho, he = p[2] * xo * p[4] * io, p[1] * xe * p[3] * ie
    mo, me = 1 - ho, 1 - he
    back = p[1] * xe * r[6] / c + he * r[3]
    r0 = r[0] + 2 * (p[2] * xo * r[5] / c + ho * r[2]) + back
    r1 = r[1] + 2 * (p[2] * xo * r[7] / c + ho * r[4]) + back
    m00, m01, m10, m11 = g + 4 * a * mo + b * me, a * me, b * me, g + 4 * b * mo + a * me
    det = m00 * m11 - m01 * m10
    r[0] = (m11 * r0 - m01 * r1) / det
    r[1] = (m00 * r1 - m10 * r0) / det
    r[2] = (r[2] + 2 * a * r[0]) * io
    r[3] = (r[3] + b * r[0] + a * r[1]) * ie
    r[4] = (r[4] + 2 * b * r[1]) * io
    r[5] = (r[5] + c * p[4] * r[2]) * xo
    r[6] = (r[6] + c * p[3] * r[3]) * xe
    r[7] = (r[7] + c * p[4] * r[4]) * xo


@jit
def _ll(x, D, rtol):
    p = 10.0**x
    y = np.zeros(8)
    y[0] = 207.6 * 0.693
    y[1] = 207.6 * 0.307
    t, h0, ll, s, steps = 0.0, min(0.1, 0.1 / p[0]), 0.0, 0.107, 0
    f, ft, g1, g2, g3, g4, z = np.zeros(8), np.zeros(8), np.zeros(8), np.zeros(8), np.zeros(8), np.zeros(8), np.zeros(8)
    for row in D:
        while t < row[0] - 1e-12:  # Shampine's 4th-order Rosenbrock
            steps += 1
            if steps > 10000:
                return -np.inf
            h = min(h0, row[0] - t)
            e = 1.25e-7 * p[5] * np.exp(-p[0] * t)
            a, b, g = e * y[0], e * y[1], 2 / h
            rhs(t, y, p, f, True)
            rhs(t, y, p, ft, False)
            for i in range(8):
                g1[i] = f[i] + h * 0.5 * ft[i]
            solve(g, a, b, p, g1)
            for i in range(8):
                z[i] = y[i] + 2 * g1[i]
            rhs(t + h, z, p, f, True)
            for i in range(8):
                g2[i] = f[i] - 1.5 * h * ft[i] - 8 * g1[i] / h
            solve(g, a, b, p, g2)
            for i in range(8):
                z[i] = y[i] + 1.92 * g1[i] + 0.24 * g2[i]
            rhs(t + 0.6 * h, z, p, f, True)
            for i in range(8):
                g3[i] = f[i] + 2.42 * h * ft[i] + (14.88 * g1[i] + 2.4 * g2[i]) / h
            solve(g, a, b, p, g3)
            for i in range(8):
                g4[i] = f[i] + 0.116 * h * ft[i] + (-0.896 * g1[i] - 0.432 * g2[i] - 0.4 * g3[i]) / h
            solve(g, a, b, p, g4)
            err = 1e-10
            for i in range(8):
                z[i] = y[i] + 19 / 9 * g1[i] + 0.5 * g2[i] + 25 / 108 * g3[i] + 125 / 108 * g4[i]
                err = max(err, abs(17 / 54 * g1[i] + 7 / 36 * g2[i] + 125 / 108 * g4[i]) / (rtol * (1 + abs(y[i]))))
            if err <= 1:
                t += h
                for i in range(8):
                    y[i] = z[i]
            if h == h0 or err > 1:
                h0 = h * min(5.0, max(0.2, 0.9 / np.sqrt(np.sqrt(err))))
        A, B, aa, ab, bb = y[0] * s, y[1] * (1 - s), 2 * y[2] * s, y[3], 2 * y[4] * (1 - s)
        o = (
            100 * (ab + aa) / (ab + A + aa),
            100 * (ab + bb) / (ab + B + bb),
            100 * (ab + A + aa) / (2 * ab + A + aa + B + bb),
        )
        for k in range(3):
            ll -= 0.5 * ((row[1 + k] - o[k]) / p[6 + k]) ** 2
    return ll - len(D) * (np.log(p[6] * p[7] * p[8]) + 1.5 * np.log(2 * np.pi))


def log_likelihood(x):
    return _ll(np.asarray(x, float), D, 1e-5)


def model():
    return ptmpi.Model(log_likelihood, priors)


def check(result):
    return against(result, __file__)

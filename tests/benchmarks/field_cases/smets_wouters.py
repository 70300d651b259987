"""Smets-Wouters (2007), 36 parameters; equations, priors and data as in the dsge package's sw.yaml,
whose test gives -829.74126 at P0.
Cyclic reduction, then Chandrasekhar recursions. No unique stable solution: -inf. numba is optional."""

import numpy as np
from scipy import stats

import ptmpi

from .exact import against, data_file

try:
    from numba import njit

    jit = njit(fastmath={"contract", "reassoc", "arcp"}, error_model="numpy")
except ImportError:

    def jit(f):
        return f


Y = np.loadtxt(data_file("sw_data.csv"), delimiter=",")
N = stats.norm


def G(m, s):
    return stats.gamma(m**2 / s**2, scale=s**2 / m)


def Be(m, s):
    return stats.beta(m * (m * (1 - m) / s**2 - 1), (1 - m) * (m * (1 - m) / s**2 - 1))


priors = dict(
    constebeta=G(0.25, 0.1),
    constepinf=G(0.62, 0.1),
    constelab=N(0, 2),
    ctrend=N(0.4, 0.1),
    calfa=N(0.3, 0.05),
    csigma=N(1.5, 0.37),
    cfc=N(1.25, 0.12),
    csadjcost=N(4, 1.5),
    chabb=Be(0.7, 0.1),
    cprobw=Be(0.5, 0.1),
    csigl=N(2, 0.75),
    cprobp=Be(0.5, 0.1),
    cindw=Be(0.5, 0.15),
    cindp=Be(0.5, 0.15),
    czcap=Be(0.5, 0.15),
    crpi=N(1.5, 0.25),
    crr=Be(0.75, 0.1),
    cry=N(0.12, 0.05),
    crdy=N(0.12, 0.05),
    **{
        k: Be(0.5, 0.2)
        for k in ["crhoa", "crhob", "crhog", "crhoqs", "crhoms", "crhopinf", "crhow", "cgy", "cmap", "cmaw"]
    },
    **{k: stats.gengamma(1, -2, scale=0.1) for k in ["siga", "sigb", "sigg", "sigqs", "sigm", "sigpinf", "sigw"]},
)  # inverse gamma of type 1 (0.1, 2)
P0 = np.array(
    [
        0.1657,
        0.7869,
        0.5509,
        0.4312,
        0.1901,
        1.3333,
        1.6064,
        5.7606,
        0.72,
        0.7,
        1.9,
        0.65,
        0.57,
        0.3,
        0.5462,
        2.0443,
        0.8103,
        0.0882,
        0.2247,
        0.9577,
        0.2194,
        0.9767,
        0.7113,
        0.1479,
        0.8895,
        0.9688,
        0.5,
        0.72,
        0.85,
        0.4582,
        0.24,
        0.5291,
        0.4526,
        0.2449,
        0.141,
        0.2446,
    ]
)


def system(x):
    """0 = A x(+1) + B x + C x(-1) + D e, static variables substituted out. The first 20 variables are the states."""
    (
        cb,
        cpi,
        clab,
        ct,
        al,
        sg,
        fc,
        adj,
        hb,
        pw,
        sl,
        pp,
        iw,
        ip,
        zc,
        rpi,
        rr,
        ry,
        rdy,
        _ra,
        _rb,
        _rg,
        _rq,
        _rm,
        _rp,
        _rw,
        gy,
        mp,
        mw,
    ) = x[:29]
    ga = 1 + ct / 100
    be = 100 / (100 + cb)
    bg = be * ga ** (1 - sg)
    rk = ga**sg / be - 0.975
    h = hb / ga
    W = (al**al * (1 - al) ** (1 - al) / (fc * rk**al)) ** (1 / (1 - al))
    ik = 1 - 0.975 / ga
    ky = fc * ((1 - al) / al * rk / W) ** (al - 1)
    iy = ik * ga * ky
    cy = 0.82 - iy
    wh = (1 - al) / al * rk * ky / cy / 1.5
    u = (1 - zc) / zc
    e = (1 - h) / (sg * (1 + h))
    f = (sg - 1) * wh / (sg * (1 + h))
    k1 = rk / (rk + 0.975)
    A, B, C, D = np.zeros((27, 27)), np.zeros((27, 27)), np.zeros((27, 27)), np.zeros((27, 7))
    pi, r, a, b, g, qs, ms, sp, sw, ep, ew = 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19
    for flex in (0, 1):
        y, c, i, kp, pk, R, ell = (5, 6, 7, 8, 23, 24, 25) if flex else (0, 1, 2, 3, 20, 21, 22)
        w = 26 if flex else 4  # rows are indexed like variables
        B[R, R] = 1 + u
        B[R, w] = -1
        B[R, ell] = -1
        C[R, kp] = 1
        B[i, i] = 1 + bg
        C[i, i] = -1
        A[i, i] = -bg
        B[i, pk] = -1 / (ga**2 * adj)
        B[i, qs] = -(1 + bg)
        B[y, y] = 1
        B[y, c] = -cy
        B[y, i] = -iy
        B[y, g] = -1
        B[y, R] = -rk * ky * u
        B[ell, y] = 1
        C[ell, kp] = -fc * al
        B[ell, R] = -fc * al * u
        B[ell, ell] = -fc * (1 - al)
        B[ell, a] = -fc
        B[kp, kp] = 1
        C[kp, kp] = ik - 1
        B[kp, i] = -ik
        B[kp, qs] = -(1 + bg) * ik * ga**2 * adj
        B[c, c] = 1
        C[c, c] = -h / (1 + h)
        A[c, c] = -1 / (1 + h)
        B[c, ell] = -f
        A[c, ell] = f
        if flex:  # the real rate is substituted out of the Euler equation
            B[c, pk] = -e
            A[c, R] = e * k1
            A[c, pk] = e * (1 - k1)
            B[pk, a] = 1
            B[pk, R] = -al
            B[pk, w] = al - 1
            m = 1.0
            B[w, w] = 1
        else:
            B[c, r] = e
            A[c, pi] = -e
            B[c, b] = -1
            B[pk, pk] = 1
            B[pk, r] = 1
            A[pk, pi] = -1
            B[pk, b] = -1 / e
            A[pk, R] = -k1
            A[pk, pk] = k1 - 1
            m = (1 - pw) * (1 - bg * pw) / ((1 + bg) * pw) / 6
            B[w, w] = 1 + m
            C[w, w] = -1 / (1 + bg)
            A[w, w] = -bg / (1 + bg)
            C[w, pi] = -iw / (1 + bg)
            B[w, pi] = (1 + bg * iw) / (1 + bg)
            A[w, pi] = -bg / (1 + bg)
            B[w, sw] = -1
            s = 1 + bg * ip
            k = (1 - pp) * (1 - bg * pp) / pp / ((fc - 1) * 10 + 1) / s
            B[pi, pi] = 1
            A[pi, pi] = -bg / s
            C[pi, pi] = -ip / s
            B[pi, R] = -k * al
            B[pi, w] = -k * (1 - al)
            B[pi, a] = k
            B[pi, sp] = -1
        B[w, ell] = -m * sl
        B[w, c] = -m / (1 - h)
        C[w, c] = m * h / (1 - h)
    B[r, r] = 1
    B[r, pi] = -rpi * (1 - rr)
    B[r, 0] = -ry * (1 - rr) - rdy
    B[r, 5] = -B[r, 0]
    C[r, 0] = rdy
    C[r, 5] = -rdy
    C[r, r] = -rr
    B[r, ms] = -1
    for j in range(7):
        B[a + j, a + j] = 1
        C[a + j, a + j] = -x[19 + j]
        D[a + j, j] = -x[29 + j]
    D[g, 0] = -gy * x[29]
    C[sp, ep] = mp
    C[sw, ew] = mw
    B[ep, ep] = 1
    B[ew, ew] = 1
    D[ep, 5] = -x[34]
    D[ew, 6] = -x[35]
    return A, B, C, D, np.array([ct, ct, ct, ct, clab, cpi, ((1 + cpi / 100) * ga**sg / be - 1) * 100])


system = jit(system)


@jit
def _ll(x, Y):
    A, B, C, D, d = system(x)
    if not (np.isfinite(A).all() and np.isfinite(B).all() and np.isfinite(C).all()):
        return -np.inf
    fw = np.array([1, 2, 4, 6, 7, 9, 20, 21, 22, 23, 24, 25])
    A0 = C[:, :20].copy()
    A2 = A[:, fw].copy()
    A1 = B.copy()
    H = B.copy()
    ok = False
    for _ in range(20):
        S = np.ascontiguousarray(np.linalg.solve(A1, np.hstack((A0, A2))))
        U = A0 @ S[:20]
        V = A2 @ S[fw]
        A1[:, fw] -= U[:, 20:]
        A1[:, :20] -= V[:, :20]
        H[:, :20] -= V[:, :20]
        A0 = -U[:, :20].copy()
        A2 = -V[:, 20:].copy()
        n0, n2 = np.abs(A0).max(), np.abs(A2).max()
        if not n0 + n2 < 1e12:
            break
        if n0 * n2 < 1e-12 and max(n0, n2) < 1e-2:
            ok = True
            break  # both vanish only if the roots split at the unit circle
    if not ok:
        return -np.inf
    X = -np.linalg.solve(H, np.hstack((C[:, :20], D)))
    o = np.array([0, 1, 2, 4, 22, 9, 10])
    T, R, Z, E = X[:20, :20].copy(), X[:20, 20:].copy(), X[o][:, :20].copy(), X[o][:, 20:].copy()
    for j in range(4):
        Z[j, o[j]] -= 1
    P = R @ R.T
    M = T.copy()
    for _ in range(30):
        P += M @ P @ M.T
        M = M @ M
        if np.abs(M).max() < 1e-7:
            break
    F = Z @ P @ Z.T + E @ E.T
    K = (T @ P @ Z.T + R @ E.T).T.copy()
    sign, _ld = np.linalg.slogdet(F)
    if not sign > 0:
        return -np.inf
    # square-root form: F = L L', gain rows K, and P(t+1) - P(t) = -W'W, updated by hyperbolic rotations
    L = np.linalg.cholesky((F + F.T) / 2)
    J = np.zeros((7, 27))
    J[:, :7] = L.T
    J[:, 7:] = np.linalg.solve(L, K)
    ZT = np.vstack((Z, T)).T.copy()
    W = np.zeros((8, 20))
    W[:7] = J[:, 7:]
    V = np.zeros((8, 27))
    ll = 0.0  # row 7 of W is the state
    for t in range(len(Y)):
        np.dot(W, ZT, V)
        det = 1.0
        for i in range(7):
            v = (Y[t, i] - d[i] - V[7, i]) / J[i, i]
            ll -= 0.5 * v * v
            det *= J[i, i]
            for k in range(27):
                V[7, k] += v * J[i, k]
        ll -= np.log(det)
        for i in range(7):
            for j in range(7):
                q = V[j, i] / J[i, i]
                if not abs(q) < 1:
                    return -np.inf
                if abs(q) < 1e-9:
                    continue
                s = 1 / np.sqrt(1 - q * q)
                for k in range(27):
                    p, z = J[i, k], V[j, k]
                    J[i, k] = s * (p - q * z)
                    V[j, k] = s * (z - q * p)
        for j in range(8):
            for k in range(20):
                W[j, k] = V[j, 7 + k]
    return ll - Y.size / 2 * np.log(2 * np.pi)


def log_likelihood(x):
    try:
        with np.errstate(all="ignore"):
            return _ll(np.asarray(x, float), Y)
    except np.linalg.LinAlgError:
        return -np.inf


def model():
    return ptmpi.Model(log_likelihood, priors)


def check(result):
    return against(result, __file__)

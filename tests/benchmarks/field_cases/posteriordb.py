"""Posteriors of posteriordb (commit 28f8d3d), each as a user would write it for ptmpi.

`POSTERIORS[name]()` returns the model and a function from draws (n, d) to the quantities of
answers/posteriordb.json, in order.
Linear regressions hold only the triangular factor R of the matrix [X y], so that |y - X b| = |R (b, -1)|.
Where Stan has an improper flat prior the model is `Model.from_log_posterior`, by default with no start, as in Stan.
"""

import json
from functools import partial

import numpy as np
from scipy import special, stats

import ptmpi

from .exact import data_file

POSTERIORS = {}
HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


def posterior(build):
    POSTERIORS[build.__name__] = build
    return build


def load(name):
    text = data_file(f"{name}.json").read_text()
    return {key: np.array(value) for key, value in json.loads(text).items()}


def same(x):
    return x


def series(name, count, law):
    return {f"{name}[{i + 1}]": law for i in range(count)}


def normal(residual, sd):
    return -0.5 * (residual / sd) ** 2 - np.log(sd) - HALF_LOG_2PI


def impossible_if_nan(value):
    return np.where(np.isnan(value), -np.inf, value)


# Linear regressions. A point is the coefficients, then the noise's sd.


def regression(x, data, gradient=False):
    factor, rows, sd = data["R"], data["n"], x[:, -1]
    residual = x[:, :-1] @ factor[:, :-1].T - factor[:, -1]
    with np.errstate(all="ignore"):
        misfit = (residual**2).sum(1) / sd**2
        value = impossible_if_nan(-0.5 * misfit - rows * (np.log(sd) + HALF_LOG_2PI))
        if not gradient:
            return value
        return value, np.c_[-(residual @ factor[:, :-1]) / sd[:, None] ** 2, (misfit - rows) / sd]


def flat_regression(name, log_prior=lambda x: 0, least_squares_start=False):
    data = load(name)
    factor = data["R"]
    bounds = series("beta", len(factor) - 1, (None, None)) | {"sigma": (0, None)}
    start = None
    if least_squares_start:
        start = [*np.linalg.solve(factor[:-1, :-1], factor[:-1, -1]), abs(factor[-1, -1]) / np.sqrt(data["n"])]
    model = ptmpi.Model.from_log_posterior(
        lambda x: regression(x, data) + log_prior(x), bounds, start=start, vectorized=True
    )
    return model, same


def proper_regression(name, priors, gradient):
    options = {"gradient": True} if gradient else {}
    return ptmpi.Model(regression, priors, args=(load(name), gradient), vectorized=True, **options), same


@posterior
def earn_height(**options):
    return flat_regression("earn_height", **options)


POSTERIORS["earn_height_started"] = partial(earn_height, least_squares_start=True)


@posterior
def mesquite(**options):
    return flat_regression("mesquite", **options)


class HalfT3(stats.rv_continuous):
    """scipy has no half Student-t, which is brms's default prior for a scale."""

    def _logpdf(self, x):
        return np.log(4 / (np.pi * np.sqrt(3))) - 2 * np.log1p(x**2 / 3)

    def _pdf(self, x):
        return np.exp(self._logpdf(x))

    def _cdf(self, x):
        return 2 * special.stdtr(3, x) - 1

    def _ppf(self, q):
        return special.stdtrit(3, (1 + q) / 2)


half_t3 = HalfT3(a=0, name="half_t3")


@posterior
def diamonds(gradient=False):
    priors = series("b", 24, stats.norm()) | {"Intercept": stats.t(3, 8, 10), "sigma": half_t3(0, 10)}
    return proper_regression("diamonds", priors, gradient)


# Hierarchical models


@posterior
def eight_schools_centred():
    """The funnel, with the hierarchy as a joint prior."""
    data = load("eight_schools")

    def log_prior(x):
        mu, tau = x[:, 8], x[:, 9]
        with np.errstate(all="ignore"):
            value = normal(x[:, :8] - mu[:, None], tau[:, None]).sum(1) + normal(mu, 5)
        return np.where(tau > 0, value + np.log(2 / (5 * np.pi)) - np.log1p((tau / 5) ** 2), -np.inf)

    def draw(n, rng):
        mu, tau = rng.normal(0, 5, (n, 1)), 5 * abs(rng.standard_cauchy((n, 1)))
        return np.c_[rng.normal(mu, tau, (n, 8)), mu, tau]

    names = [*series("theta", 8, None), "mu", "tau"]
    prior = ptmpi.Prior(log_prior, draw, names, bounds=[(None, None)] * 9 + [(0, None)], vectorized=True)
    return ptmpi.Model(lambda x: normal(data["y"] - x[:, :8], data["sigma"]).sum(1), prior, vectorized=True), same


@posterior
def eight_schools_centred_one_function():
    """The funnel as one log posterior, which is how a Stan program has it."""
    data = load("eight_schools")

    def log_posterior(x):
        mu, tau = x[:, 8], x[:, 9]
        with np.errstate(all="ignore"):
            terms = normal(x[:, :8] - mu[:, None], tau[:, None]) + normal(data["y"] - x[:, :8], data["sigma"])
        return impossible_if_nan(terms.sum(1) + normal(mu, 5) + np.log(2 / (5 * np.pi)) - np.log1p((tau / 5) ** 2))

    bounds = series("theta", 8, (None, None)) | {"mu": (None, None), "tau": (0, None)}
    return ptmpi.Model.from_log_posterior(log_posterior, bounds, vectorized=True), same


@posterior
def radon(gradient=True):
    """Minnesota's radon with an intercept and a slope for each of 85 counties, non-centred: 175 parameters."""
    data = load("radon")
    count, mean, within = data["count"], data["mean"], data["within"]  # by floor (0 or 1) and county
    rows = count.sum()

    def log_likelihood(x):
        sd, a, b = x[:, 0], x[:, 3:88], x[:, 88:173]
        below = mean[0] - x[:, 173:174] - x[:, 1:2] * a
        above = below + (mean[1] - mean[0]) - x[:, 174:175] - x[:, 2:3] * b
        misfit = (within + (count[0] * below**2 + count[1] * above**2).sum(1)) / sd**2
        value = -0.5 * misfit - rows * (np.log(sd) + HALF_LOG_2PI)
        if not gradient:
            return value
        slope = count[1] * above / sd[:, None] ** 2
        level = count[0] * below / sd[:, None] ** 2 + slope
        scales = (misfit - rows) / sd, (level * a).sum(1), (slope * b).sum(1)
        return value, np.column_stack([*scales, level * x[:, 1:2], slope * x[:, 2:3], level.sum(1), slope.sum(1)])

    priors = dict.fromkeys(["sigma_y", "sigma_alpha", "sigma_beta"], stats.halfnorm())
    priors |= series("alpha_raw", 85, stats.norm()) | series("beta_raw", 85, stats.norm())
    priors |= dict.fromkeys(["mu_alpha", "mu_beta"], stats.norm(0, 10))
    return ptmpi.Model(log_likelihood, priors, vectorized=True, gradient=gradient or None), same


# Gaussian processes


def kernel_root(inputs, length, height, nugget):
    gaps = (inputs[:, None] - inputs) ** 2
    covariance = height[:, None, None] ** 2 * np.exp(-0.5 * gaps / length[:, None, None] ** 2)
    return np.linalg.cholesky(covariance + np.multiply.outer(nugget, np.eye(len(inputs))))


@posterior
def gp_pois_regr():
    data = load("gp")

    def log_rates(x):
        return np.einsum("nij,nj->ni", kernel_root(data["x"], x[:, 0], x[:, 1], 1e-10), x[:, 2:])

    def log_likelihood(x):
        f = log_rates(x)
        with np.errstate(over="ignore"):
            return (data["k"] * f - np.exp(f) - special.gammaln(data["k"] + 1)).sum(1)

    priors = {"rho": stats.gamma(25, scale=0.25), "alpha": stats.halfnorm(0, 2)} | series("z", 11, stats.norm())
    model = ptmpi.Model(log_likelihood, priors, vectorized=True, reject=[np.linalg.LinAlgError])
    return model, lambda x: np.c_[x[:, :2], log_rates(x)]


@posterior
def accel_gp(gradient=True):
    """The motorcycle data: a mean and a log sd, each a Gaussian process on a basis of sines. 66 parameters."""
    data = load("accel_gp")
    y = data["y"]
    parts = [(slice(0, 43), data["basis"], data["frequency"]), (slice(43, 66), data["sd_basis"], data["sd_frequency"])]

    def widths(p, frequency):
        return p[:, 1:2] * (2 * np.pi) ** 0.25 * np.sqrt(p[:, 2:3]) * np.exp(-0.25 * (p[:, 2:3] * frequency) ** 2)

    @np.errstate(all="ignore")
    def log_likelihood(x):
        width = [widths(x[:, part], frequency) for part, _, frequency in parts]
        mean, log_sd = (
            x[:, part][:, :1] + (w * x[:, part][:, 3:]) @ basis.T
            for (part, basis, _), w in zip(parts, width, strict=False)
        )
        precision = np.exp(-log_sd)
        z = (y - mean) * precision
        value = impossible_if_nan((-0.5 * z**2 - log_sd - HALF_LOG_2PI).sum(1))
        if not gradient:
            return value
        columns = []
        for (part, basis, frequency), w, pull in zip(parts, width, (z * precision, z**2 - 1), strict=False):
            p = x[:, part]
            by_weight = (pull @ basis) * w
            by_log_width = by_weight * p[:, 3:]
            by_length = (by_log_width * (0.5 / p[:, 2:3] - 0.5 * p[:, 2:3] * frequency**2)).sum(1)
            columns += [pull.sum(1), by_log_width.sum(1) / p[:, 1], by_length, by_weight]
        return value, np.column_stack(columns)

    height, length = half_t3(0, 36), stats.invgamma(1.124909, scale=0.0177)
    priors = {"Intercept": stats.t(3, -13, 36), "sdgp_1": height, "lscale_1": length} | series(
        "zgp_1", 40, stats.norm()
    )
    priors |= {"Intercept_sigma": stats.t(3, 0, 10), "sdgp_sigma_1": height, "lscale_sigma_1": length}
    priors |= series("zgp_sigma_1", 20, stats.norm())
    return ptmpi.Model(log_likelihood, priors, vectorized=True, gradient=gradient or None), same


# Mixtures


@posterior
def low_dim_gauss_mix():
    y = load("low_dim_gauss_mix")["y"]

    def log_likelihood(x):
        m1, m2, s1, s2, share = x.T[:, :, None]
        with np.errstate(all="ignore"):
            return np.logaddexp(np.log(share) + normal(y - m1, s1), np.log1p(-share) + normal(y - m2, s2)).sum(1)

    priors = series("mu", 2, stats.norm(0, 2)) | series("sigma", 2, stats.halfnorm(0, 2)) | {"theta": stats.beta(5, 5)}
    return ptmpi.Model(log_likelihood, priors, constraints=[("mu[1]", "mu[2]")], vectorized=True), same

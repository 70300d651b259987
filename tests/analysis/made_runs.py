"""Runs made without a sampler, whose effective size and evidence are known exactly."""

import numpy as np
from scipy import signal, stats

import ptmpi.model
from ptmpi.storage import memory_run
from ptmpi.storage.info import LOG_WEIGHT, PRIOR_MOVE, PROPOSED_LOG_WEIGHT, RunInfo


def correlated(rng, shape, rho):
    """Standard normal series along the last axis, with autocorrelation time (1 + rho) / (1 - rho)."""
    noise = rng.standard_normal(shape)
    noise[..., 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise)


def run_of(parameters, log_likelihood=None, log_prior=0.0, more=(), ladder=None, names=None, **fields):
    """`parameters` has shape (parameter, replica, walker, scan); `ladder`, (chain, replica, scan)."""
    ndim, replicas, walkers, scans = np.shape(parameters)
    if log_likelihood is None:
        log_likelihood = -0.5 * np.square(parameters).sum(0)
    defaults = {"sampler": "made", "status": "finished", "stage": "sampling", "scans": scans, "cold_walkers": walkers}
    info = RunInfo(names or [f"x{i}" for i in range(ndim)], seed=0, replicas=replicas, **defaults | fields)
    columns = np.array(np.broadcast_arrays(*parameters, log_likelihood, log_prior, *more))
    draws = columns.transpose(3, 2, 1, 0).reshape(scans, walkers * replicas, len(columns))
    return memory_run(info, draws, None if ladder is None else ladder.transpose(2, 0, 1))


def tempered(seed, ndim=2, replicas=8, walkers=10, scans=300, rho=0.5, share=1.0, weight_bias=0.0, **fields):
    """A standard normal prior and the likelihood exp(-99 x² / 2). Returns the run and its log evidence."""
    rng = np.random.default_rng(seed)
    chains = 2 + int(3 * np.sqrt(ndim))
    precisions = np.geomspace(100, 1, chains)
    betas = (precisions - 1) / 99
    x = correlated(rng, (ndim, replicas, walkers, scans), rho) / 10
    ladder = stats.chi2.ppf(stats.norm.cdf(correlated(rng, (chains, replicas, scans), rho)), ndim)
    ladder *= -49.5 / precisions[:, None, None]
    squares = (x**2).sum(0)
    ladder[0] = -49.5 * squares[:, 0]

    proposal_precision = 100 / (1 + 1 / np.sqrt(ndim))
    offered = rng.chisquare(ndim, squares.shape) / proposal_precision
    offset = np.log(share) + weight_bias - ndim / 2 * np.log(proposal_precision)
    other_move = np.where(rng.random(scans) < 0.3, np.nan, 0)
    weights = [offset - (100 - proposal_precision) / 2 * each + other_move for each in (squares, offered)]
    tries = replicas * scans
    defaults = {
        "betas": betas.tolist(),
        "notes": [LOG_WEIGHT, PROPOSED_LOG_WEIGHT],
        "move_attempts": {"walk": [tries] * (chains - 1) + [0], PRIOR_MOVE: [0] * (chains - 1) + [tries]},
        "move_accepts": {
            "walk": [tries // 4] * (chains - 1) + [0],
            PRIOR_MOVE: [0] * (chains - 1) + [int(rng.binomial(tries, share))],
        },
        "swap_attempts": [tries] * (chains - 1),
        "swap_accepts": [tries // 2] * (chains - 1),
        "round_trips": [5] * replicas,
    }
    log_prior = -0.5 * (squares + ndim * np.log(2 * np.pi))
    run = run_of(x, -49.5 * squares, log_prior, weights, ladder, **defaults | fields)
    return run, np.log(share) - ndim / 2 * np.log(100)


def regression(seed, draws=(4, 2000)):
    """A line with unknown noise and a normal–inverse-gamma prior: the model, exact draws and the log evidence."""
    data = np.random.default_rng(0)
    design = np.column_stack([np.ones(200), data.normal(1, 1, 200), data.normal(0, 3, 200)])
    y = design @ [1.0, -2.0, 0.5] + data.normal(0, 0.7, 200)
    shape, scale, spread = 3.0, 2.0, 4.0

    def log_likelihood(x):
        return stats.norm.logpdf(y, x[:, :3] @ design.T, np.sqrt(x[:, 3:])).sum(1)

    def log_prior(x):
        slopes = stats.norm.logpdf(x[:, :3], 0, spread * np.sqrt(x[:, 3:])).sum(1)
        return slopes + stats.invgamma.logpdf(x[:, 3], shape, scale=scale)

    def draw(rng, size, shape, scale, mean, covariance):
        variance = scale / rng.gamma(shape, size=(*size, 1))
        return np.concatenate(
            [mean + np.sqrt(variance) * rng.multivariate_normal([0] * 3, covariance, size), variance], -1
        )

    prior = ptmpi.model.Prior(
        log_prior,
        lambda n, rng: draw(rng, (n,), shape, scale, 0, spread**2 * np.eye(3)),
        ["a", "b", "c", "variance"],
        bounds=[(None, None)] * 3 + [(0, None)],
        vectorized=True,
    )
    covariance = np.linalg.inv(design.T @ design + np.eye(3) / spread**2)
    mean = covariance @ design.T @ y
    residual = y @ y - y @ design @ mean
    exact = draw(np.random.default_rng(seed), draws, shape + 100, scale + residual / 2, mean, covariance)
    marginal = stats.multivariate_t(
        np.zeros(200), scale / shape * (np.eye(200) + spread**2 * design @ design.T), 2 * shape
    )
    return ptmpi.model.Model(log_likelihood, prior, vectorized=True), exact, marginal.logpdf(y)

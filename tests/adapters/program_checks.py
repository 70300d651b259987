"""Checks that the tests of PyMC, NumPyro and Stan share."""

import numpy as np
import pytest
from launching import mpiexec
from scipy import special, stats

import ptmpi

Y = np.array([1.2, -0.3, 2.5, 0.9])
# The hierarchy's counts, and its label's chances and the mean that each gives the observation -0.5.
COUNTS, CHANCES, MEANS = np.array([3, 1, 6]), np.array([0.2, 0.3, 0.5]), np.array([-1.0, 0, 1])
# The shape and the rate of a vague gamma prior.
VAGUE = 0.001


def sample(model, start):
    return ptmpi.sample(model, ptmpi.samplers.auto(search="local"), start=start, seed=1, progress=False)


def mass_seen_by(draws, log_density):
    """Estimates of 1, with their errors, if the density is normalised and the draws follow it.

    Each is the mean of q / p for a normalised q on one side of the draws' bulk.
    """
    x = np.reshape(draws, (len(draws), -1))
    if x.dtype.kind in "biu":
        weights = [(x[:, 0] == value) / np.exp(log_density) for value in np.unique(np.quantile(x, [0.2, 0.8]).round())]
    else:
        x = (x - np.median(x, axis=0)) / stats.iqr(x, axis=0, scale="normal")
        scale = np.log(stats.iqr(draws, axis=0, scale="normal")).sum()
        covariance = 0.3 * np.atleast_2d(np.cov(x[(np.abs(x) < 3).all(axis=1)].T))
        laws = [stats.multivariate_normal(side * np.linalg.cholesky(covariance)[:, 0], covariance) for side in (-1, 1)]
        weights = [np.exp(law.logpdf(x) - scale - log_density) for law in laws]
    return np.mean(weights, axis=1), np.std(weights, axis=1) / np.sqrt(len(x))


def follows_a_normalised_density(draws, log_density):
    mass, error = mass_seen_by(draws, log_density)
    assert (error < 0.05 * mass).all()
    return (np.abs(mass - 1) < 4.5 * error).all()


def log_posterior(model, x):
    return model.log_prior(x) + model.evaluate(x).log_likelihood


def typical_draws(model):
    x = model.draw_prior(40, np.random.default_rng(1))
    return x[np.argsort(-log_posterior(model, x))[:5]]


def check_gradient(model, x):
    found = model.evaluate(x, gradient=True).gradient + model.log_prior_gradient(x)
    step = 1e-6 * np.random.default_rng(0).standard_normal(x.shape) * ~model.integer
    change = (log_posterior(model, x + step) - log_posterior(model, x - step)) / 2
    assert (found * step).sum(axis=1) == pytest.approx(change, rel=1e-4, abs=1e-9)


def check_batches(model, x):
    """A point has the same bits in any batch, as the same draws on any number of ranks require."""
    together = model.evaluate(x, gradient=True)
    for row in (0, len(x) // 2, len(x) - 1):
        alone = model.evaluate(x[[row]], gradient=True)
        assert alone.log_likelihood[0] == together.log_likelihood[row]
        assert np.array_equal(alone.gradient[0], together.gradient[row])
        assert model.log_prior(x[[row]])[0] == model.log_prior(x)[row]


def check_mean(draws, truth, sd=None):
    """`draws` is (replica, draw, ...). Those of `auto` on these problems are worth at least a tenth of their number."""
    flat = np.reshape(draws, (-1, *np.shape(draws)[2:]))
    error = (flat.std(axis=0) if sd is None else sd) / np.sqrt(min(len(flat) / 10, 1000))
    assert (np.abs(flat.mean(axis=0) - truth) <= 4 * error + 1e-9).all(), (flat.mean(axis=0), truth, error)


def check_evidence(result, truth):
    assert result.log_evidence_error < 0.1
    assert result.log_evidence == pytest.approx(truth, abs=4 * result.log_evidence_error + 0.005)


def check_no_evidence(result, reason):
    assert result.log_evidence is None and reason in result.no_evidence_reason


def check_hierarchy(result):
    """mu ~ N(0, 2), theta ~ N(mu, 1) and Y ~ N(theta, 0.5), with a fifth value missing; shares; and a label."""
    covariance, joint = 4 + 1.25 * np.eye(4), CHANCES * stats.norm.pdf(-0.5, MEANS)
    parts = (
        stats.multivariate_normal(None, covariance).logpdf(Y),
        stats.dirichlet_multinomial([1, 2, 3], 10).logpmf(COUNTS),
    )
    check_evidence(result, sum(parts) + np.log(joint.sum()))
    check_mean(result["mu"], centre := 4 * np.linalg.solve(covariance, Y).sum())
    check_mean(result["y"], [*Y, centre])
    check_mean(result["shares"], (COUNTS + np.array([1, 2, 3])) / 16)
    check_mean(result["label"][..., None] == np.arange(3), joint / joint.sum())
    # Only the likelihood is tempered.
    expected = stats.norm.logpdf(Y, result["theta"][..., :4], 0.5).sum(axis=-1)
    expected += stats.multinomial.logpmf(COUNTS, 10, result["shares"])
    expected += stats.norm.logpdf(-0.5, MEANS[result["label"].astype(int)])
    assert result.log_likelihood == pytest.approx(expected)


def check_vague_precision(result):
    """tau ~ Gamma(VAGUE, VAGUE), half of which is below the least float, and Y ~ N(0, 1 / sqrt(tau))."""
    shape, rate = VAGUE + 2, VAGUE + Y @ Y / 2
    check_mean(result["tau"], shape / rate)
    constants = VAGUE * np.log(VAGUE) - special.gammaln(VAGUE) - 2 * np.log(2 * np.pi)
    check_evidence(result, constants + special.gammaln(shape) - shape * np.log(rate))


JOB = """
import sys
import ptmpi

{model}

if __name__ == "__main__":
    sampler = ptmpi.samplers.auto(search="local")
    # With a limit, workers make every call, however short the run.
    options = dict(start={start}, seed=1, output=sys.argv[1], progress=False, call_timeout=600)
    ptmpi.sample(model, sampler, processes=int(sys.argv[2]), max_evaluations=int(sys.argv[3]), ess=10**6, **options)
"""


def check_jobs(source, start, folder, env=None):
    """`source` defines `model`. Two ranks and a pool give the same draws, and a lone process continues their run."""
    (script := folder / "job.py").write_text(JOB.format(model=source, start=start))

    def run(ranks, name, processes, calls):
        job = mpiexec(ranks, script, folder / name, processes, calls, timeout=600, env=env)
        assert job.returncode == 0, job.stderr
        return ptmpi.load(folder / name)

    ranks, pool = run(2, "ranks", 1, 4000), run(None, "pool", 2, 4000)
    stored = {name: ranks[name] for name in start}
    assert all(np.array_equal(draws, pool[name]) for name, draws in stored.items())
    longer = run(None, "ranks", 1, 6000)
    for name, draws in stored.items():
        assert longer[name].size > draws.size and np.isin(draws, longer[name]).all()

"""A broad normal mode, and a narrow one that a run of 6,000 calls misses."""

import numpy as np
from scipy import stats

import ptmpi

LOG_EVIDENCE = 4 * np.log(np.sqrt(2 * np.pi) / 20)


def run(folder, weight, **options):
    def log_likelihood(x):
        narrow = -0.5 * (((x - 5) / 0.15) ** 2).sum(axis=1) - 4 * np.log(0.15)
        broad = -0.5 * (x**2).sum(axis=1)
        return np.logaddexp(np.log1p(-weight) + broad, np.log(weight) + narrow) if weight else broad

    model = ptmpi.Model(log_likelihood, [stats.uniform(-10, 20)] * 4, vectorized=True)
    return ptmpi.sample(model, output=folder, seed=1, progress=False, **options)


def assert_right(result, weight):
    share = (result.draws.sum(axis=-1) > 15).mean()
    assert result.converged and abs(share - weight) <= 4 * np.sqrt(weight / result.verdict.ess)
    assert abs(result.log_evidence - LOG_EVIDENCE) < 4 * result.log_evidence_error < 0.05

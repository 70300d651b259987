"""A mode that is cut by a constraint, or by a likelihood of -inf, and whose highest point lies on that wall."""

import numpy as np
import pytest
from scipy import special, stats

import ptmpi

WIDTH, GAP = 0.05, 1.0


def swapped_pair(wall, gradient=False):
    """Two labelled components, whose places are in order in most of the posterior of their likelihood.

    What lies across the wall comes back with the labels swapped. Returns the model, and that part's weight.
    """
    centres = np.array([[0, GAP * WIDTH * np.sqrt(2), 2, -2, 2, -2]])
    centres = np.vstack([centres, centres[:, [1, 0, 3, 2, 5, 4]]])

    def log_likelihood(x):
        z = (x[:, None] - centres) / WIDTH
        terms = -0.5 * (z**2).sum(axis=2)
        value = special.logsumexp(terms, axis=1)
        value = np.where((x[:, 0] <= x[:, 1]) | (wall == "constraint"), value, -np.inf)
        slope = -(special.softmax(terms, axis=1)[..., None] * z).sum(axis=1) / WIDTH
        return (value, slope) if gradient else value

    priors = dict.fromkeys("abcdef", stats.uniform(-5, 10))
    options = {"constraints": [("a", "b")] * (wall == "constraint"), "gradient": gradient}
    return ptmpi.Model(log_likelihood, priors, vectorized=True, **options), stats.norm.sf(GAP)


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("wall", ["constraint", "-inf"])
def test_a_mode_that_peaks_on_a_wall_is_found_and_weighed(wall, gradient):
    model, weight = swapped_pair(wall, gradient)
    result = ptmpi.sample(model, seed=1, ess=1000, progress=False)
    assert result.converged and abs((result["c"] < 0).mean() - weight) < 4 * np.sqrt(weight / result.verdict.ess)
    log_evidence = 6 * np.log(WIDTH * np.sqrt(2 * np.pi) / 10) + np.log(2) * (wall == "constraint")
    assert abs(result.log_evidence - log_evidence) < 4 * result.log_evidence_error < 0.15
    # Walkers may stray into it by luck, but the search must know its size.
    assert sum(mode["weight"] > 0.02 for mode in result.info.search["modes"]) > 1

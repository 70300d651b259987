"""The clusters of draws whose places, and the law of the number of components in each, are known."""

import numpy as np
import pytest
from scipy import stats

import ptmpi
from ptmpi.analysis.components.clusters import find_clusters
from ptmpi.analysis.components.draws import Pooled
from ptmpi.model.components import SCORES
from ptmpi.storage import RunInfo
from ptmpi.storage.component_record import ComponentRecord

SHAPE = (4, 4, 1000)


def normal(centre, width):
    return lambda n, rng: np.column_stack([rng.normal(centre, width, n), rng.random(n)])


def flat(n, rng):
    return rng.random((n, 2))


def sharp(n, rng):
    return rng.uniform([0.49, 0], [0.51, 1], (n, 2))


def curved(n, rng):
    along, across = rng.normal(size=(2, n))
    return np.column_stack([0.5 + 0.003 * (across + 3 * along**2), 0.5 + 0.02 * along])


def clusters_of(sources, fields, seed):
    """Each source is a law for its number of components, and a function that draws them. The priors are uniform."""
    rng, draws = np.random.default_rng(seed), np.arange(np.prod(SHAPE))
    owners = [draws.repeat(law.rvs(size=len(draws), random_state=rng)) for law, _ in sources]
    values = np.vstack([shape(len(each), rng) for each, (_, shape) in zip(owners, sources, strict=True)])
    order = (draw := np.concatenate(owners)).argsort(kind="stable")
    kind = ComponentRecord("c", 0, [0.0] * 30, dict.fromkeys("ab"[:fields], stats.norm.cdf(SCORES).tolist()))
    found = find_clusters(Pooled(SHAPE, draw[order], values[order, :fields]), kind, RunInfo([], "auto", 0, 4))
    return sorted(found, key=lambda cluster: cluster.quantiles["a"][0.5])


SCATTER = [(stats.poisson(0.5), flat)]
# The number of fields, the places from left to right, and their background.
CASES = {
    "seldom held": (1, [(stats.poisson(0.05), normal(0.5, 0.005))], SCATTER),
    "crowded": (2, [(stats.poisson(2.5), normal(0.5, 0.005))], SCATTER),
    "none or a pair": (1, [(stats.rv_discrete(values=([0, 2], [0.7, 0.3])), normal(0.5, 0.005))], SCATTER),
    "sharp": (1, [(stats.poisson(1), sharp)], SCATTER),
    "curved": (2, [(stats.poisson(1), curved)], SCATTER),
    "among many": (1, [(stats.poisson(1), normal(0.5, 0.01))], [(stats.poisson(8), flat)]),
    "on a broad hump": (1, [(stats.poisson(0.3), normal(0.5, 0.003))], [(stats.poisson(2), normal(0.45, 0.12))]),
    "on a wider place": (1, [(stats.poisson(1), normal(0.49, 0.025)), (stats.poisson(0.3), normal(0.5, 0.001))], []),
    "neighbours": (2, [(stats.poisson(1), normal(0.5, 0.005)), (stats.poisson(0.5), normal(0.53, 0.005))], SCATTER),
    "two that overlap": (2, [(stats.bernoulli(1), normal(centre, 0.005)) for centre in (0.5, 0.515)], SCATTER),
    "two faint that overlap": (1, [(stats.bernoulli(0.3), normal(centre, 0.005)) for centre in (0.5, 0.515)], SCATTER),
}


@pytest.mark.parametrize("case", CASES)
def test_each_place_is_one_cluster_with_its_chance_and_number(case):
    fields, places, background = CASES[case]
    for seed in (0, 1):
        found = clusters_of(places + background, fields, seed)
        assert [each.chance for each in found] == pytest.approx([law.sf(0) for law, _ in places], rel=0.06, abs=0.005)
        assert [each.number for each in found] == pytest.approx([law.mean() for law, _ in places], rel=0.06, abs=0.005)


def test_a_run_gives_the_chance_of_a_place_that_may_hold_several():
    """With a Poisson count and a factor for each component, the number at the peak is Poisson with the mean 0.3."""

    def log_likelihood(p):
        peak = np.exp(-0.5 * ((p["c"]["x"] - 5) / 0.05) ** 2) / (0.05 * np.sqrt(2 * np.pi))
        return (np.log(0.5 + 3 * peak) * p["c"]["used"]).sum(axis=1)

    kind = ptmpi.Components({"x": stats.uniform(0, 10)}, stats.poisson(1), largest=14)
    model = ptmpi.Model(log_likelihood, {"c": kind}, by_name=True, vectorized=True)
    (cluster,) = ptmpi.sample(model, seed=1, ess=1500, progress=False).clusters()
    assert abs(cluster.chance - (1 - np.exp(-0.3))) < 4 * cluster.error < 0.04
    assert cluster.number == pytest.approx(0.3, abs=0.03)
    assert [cluster.quantiles["x"][level] for level in (0.16, 0.5, 0.84)] == pytest.approx([4.95, 5, 5.05], abs=0.01)

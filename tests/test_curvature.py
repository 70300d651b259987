"""A Hessian by differences, whose d² points are never all in memory."""

import tracemalloc

import numpy as np
from scipy import stats
from search_alone import begin

import ptmpi
from ptmpi.evaluation import evaluator
from ptmpi.ranks import Ranks
from ptmpi.search import curvature
from ptmpi.search.objective import Objective


def test_a_hessian_takes_a_small_part_of_the_memory_of_its_points(monkeypatch):
    monkeypatch.setattr(curvature, "BATCH_VALUES", 2**12, raising=False)
    monkeypatch.setattr(evaluator, "MOST_HELD_VALUES", 2**12, raising=False)
    root = np.random.default_rng(0).standard_normal((ndim := 150, ndim))
    model = ptmpi.Model(lambda x: -((x @ root) ** 2).sum(axis=1) / 2, [stats.norm()] * ndim, vectorized=True)
    _, setup, counter = begin(model)
    routine, before = (
        curvature.measure_quadratic(np.zeros(ndim), np.eye(ndim), Objective(setup), 0, True),
        counter.calls,
    )
    tracemalloc.start()
    with np.errstate(all="ignore"):
        (quadratic,) = setup.evaluate_each([routine])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.allclose(quadratic.hessian, root @ root.T + np.eye(ndim), atol=1e-6)
    assert ndim**2 < counter.calls - before < 1.1 * ndim**2 and peak < 8 * ndim**3 / 3


def test_the_record_of_routines_is_the_same_when_most_points_are_only_counted(monkeypatch):
    model = ptmpi.Model(lambda x: np.where(x[:, 0] > 2, np.nan, x[:, 1]), [stats.norm()] * 2, vectorized=True)

    def routine():
        for x in np.random.default_rng(0).standard_normal((10, 200, 2)):
            yield x, False

    def record():
        (counter := evaluator.Evaluator(model, Ranks())).evaluate_each([routine()])
        faults = counter.faults
        return counter.calls, counter.first_points, list(counter.latest_points), dict(faults.counts), faults.nan_points

    whole = record()
    monkeypatch.setattr(evaluator, "MOST_HELD_VALUES", 1)
    assert whole[0] == 2000 and len(whole[-1]) > 20
    np.testing.assert_equal(record(), whole)

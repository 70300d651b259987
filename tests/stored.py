"""Made-up runs for the tests of storage, in which every value tells its own place."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ptmpi.ranks import Ownership, Ranks
from ptmpi.storage import Batch, RunInfo, open_store


def make_info(**changes):
    given = {"parameters": ["a", "b"], "sampler": "test", "seed": 1, "replicas": 2, "betas": [1.0, 0.5, 0.0]}
    return RunInfo(**{**given, "cold_walkers": 3, "stage": "sampling", **changes})


def kept_walkers(info):
    return info.replicas * (info.cold_walkers + (len(info.betas) - 1 if info.keep_hot else 0))


def arrays(info, first, stop):
    scans = np.arange(first, stop)[:, None, None]
    draws = scans + np.arange(kept_walkers(info))[:, None] * 1e7 + np.arange(len(info.columns)) / 64
    places = np.arange(len(info.betas) * info.replicas).reshape(-1, info.replicas)
    return draws, -scans - places / 64, (scans * 64 + places).astype(np.int32)


def append(store, info, first, stop):
    draws, *ladder = arrays(info, first, stop)
    mine = Ownership(kept_walkers(info), store.ranks.size).of(store.ranks.rank)
    store.append(
        Batch(draws[:, mine], mine.start, kept_walkers(info), *(ladder if store.ranks.is_root else [None] * 2))
    )


def append_and_log(store, info, first, stop):
    append(store, info, first, stop)
    if store.ranks.is_root:
        rows = np.zeros((len(info.betas), stop - first, 7 + len(info.parameters)))
        store.log_chains(info, np.ones(len(info.betas)), rows + np.arange(first, stop)[:, None])


def set_aside_and_go_on(store, old, new):
    """Collective. From scan 14 to 16 of the old draws, and then 5 of the new."""
    append_and_log(store, old, 14, 16)
    if store.ranks.is_root:
        store.set_aside(old, {"scans": 16})
    append_and_log(store, new, 0, 5)
    if store.ranks.is_root:
        store.checkpoint(new, {"scans": 5})


def write_run(folder, info, bounds, finish=True, overwrite=False):
    """Start or continue a run, with a segment, log rows and a checkpoint between each two bounds."""
    with open_store(folder, Ranks(), overwrite) as store:
        store.begin()
        for first, stop in pairwise(bounds):
            append_and_log(store, info, first, stop)
            store.checkpoint(info, {"scans": stop})
        if finish:
            store.finish(replace(info, status="finished"), {"scans": bounds[-1]})
        return store.read(info)


def assert_holds(run, scans, selection=slice(None)):
    info = run.info
    draws, log_likelihood, walker = (array[selection] for array in arrays(info, 0, scans))
    by_row = draws.reshape(len(draws), kept_walkers(info) // info.replicas, info.replicas, len(info.columns))
    assert run.scans == scans
    for index, column in enumerate(info.columns):
        assert np.array_equal(run.read(column, scans=selection), by_row[:, : info.cold_walkers, :, index].T)
        for chain in range(1, len(info.betas) if info.keep_hot else 0):
            expected = by_row[..., index][:, [info.cold_walkers + chain - 1]].T
            assert np.array_equal(run.read(column, chain, selection), expected)
    assert np.array_equal(run.ladder_log_likelihood(selection), log_likelihood.transpose(1, 2, 0))
    assert np.array_equal(run.ladder_walker(selection), walker.transpose(1, 2, 0))

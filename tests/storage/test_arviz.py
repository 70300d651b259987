"""run.h5 against the real packages. These pass with ArviZ 0.23 and with ArviZ 1."""

import numpy as np
import pytest
from stored import make_info, write_run

import ptmpi
from ptmpi.ranks import Ranks
from ptmpi.storage import Batch, open_run, open_store
from ptmpi.storage.info import LOG_WEIGHT, PROPOSED_LOG_WEIGHT

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:numpy.ndarray size changed")

STORED_NAMES = {
    "z": "z",
    "m/s": "m%2Fs",
    "hot_chain": "_hot_chain",
    "θ 1": "θ 1",
    r"$\alpha$": r"_$\alpha$",
    r"_$\alpha$": r"__$\alpha$",
    "% ": "_%25%20",
    "\N{OHM SIGN}": "_%E2%84%A6",
    "total_log_likelihood": "_total_log_likelihood",
    "x" * 300: "x" * 240 + "~1b432d13",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arviz") / "fit"
    info = make_info(parameters=[*STORED_NAMES], extras=["e"], notes=[LOG_WEIGHT, PROPOSED_LOG_WEIGHT], keep_hot=True)
    write_run(folder, info, [0, 20, 50])
    return open_run(folder)


def test_arviz_summarises_the_posterior(run):
    import arviz

    summary = arviz.summary(arviz.from_netcdf(run.path / "run.h5"), round_to="none")
    assert list(summary.index) == list(STORED_NAMES.values())
    assert np.allclose(summary["mean"], [run.read(name).mean() for name in run.info.parameters], rtol=1e-12)


@pytest.mark.parametrize("engine", ["h5netcdf", "netcdf4"])
def test_arviz_saves_it_again_whatever_the_names(run, tmp_path, engine):
    import arviz

    arviz.from_netcdf(run.path / "run.h5").to_netcdf(tmp_path / "again.nc", engine=engine)
    alpha = arviz.from_netcdf(tmp_path / "again.nc").posterior[r"_$\alpha$"]
    assert alpha.long_name == r"$\alpha$" and np.array_equal(alpha, run.read(r"$\alpha$").reshape(6, 50))


def test_no_statistic_passes_for_pointwise_likelihoods_or_weights(run):
    import arviz

    data = arviz.from_netcdf(run.path / "run.h5")
    with pytest.raises((TypeError, ValueError), match=r"log.likelihood"):
        arviz.loo(data)
    assert not [name for name in data.sample_stats.data_vars if "weight" in name]


def write_series(folder, series):
    """A run of one parameter, from (scan, walker, replica)."""
    scans, walkers, replicas = series.shape
    info = make_info(parameters=["a"], betas=[1.0], cold_walkers=walkers, replicas=replicas, status="finished")
    ladder = np.zeros((scans, 1, replicas))
    with open_store(folder, Ranks()) as store:
        store.begin()
        store.append(Batch(series.reshape(scans, -1, 1) * np.ones(3), 0, walkers * replicas, ladder, ladder))
        store.finish(info, {})


def test_arviz_sees_drift_and_the_effective_size(tmp_path):
    import arviz
    from scipy.signal import lfilter

    # An AR(1) series of correlation 0.8 has an autocorrelation time of 9.
    steady = lfilter([0.6], [1, -0.8], np.random.default_rng(1).normal(size=(1100, 16, 2)), axis=0)[100:]
    write_series(tmp_path / "steady", steady)
    write_series(tmp_path / "drifting", steady + np.linspace(3, 0, 1000)[:, None, None])
    good, bad = (arviz.from_netcdf(tmp_path / name / "run.h5") for name in ("steady", "drifting"))
    assert float(arviz.rhat(good)["a"]) < 1.02 and float(arviz.rhat(bad)["a"]) > 1.15
    assert float(arviz.ess(good)["a"]) == pytest.approx(steady.size / 9, rel=0.15)
    assert np.array_equal(good.posterior["a"].values.reshape(2, -1), ptmpi.load(tmp_path / "steady")["a"])


@pytest.mark.parametrize("engine", ["h5netcdf", "netcdf4"])
def test_xarray_opens_every_group(run, engine):
    import xarray

    with xarray.open_datatree(run.path / "run.h5", engine=engine) as tree:
        assert set(tree.load().children) == {
            "posterior",
            "extras",
            "sample_stats",
            "hot_chains",
            "ladder",
            "checkpoint",
        }
        assert tree["posterior/z"].dims == ("chain", "draw")
        assert np.array_equal(tree["posterior/z"], run.read("z").reshape(6, 50))
        assert np.array_equal(tree["posterior/draw"], np.arange(50))
        assert np.array_equal(tree["sample_stats/total_log_likelihood"], run.read("log_likelihood").reshape(6, 50))
        assert np.array_equal(tree["hot_chains/e"].sel(hot_chain=2), run.read("e", 2)[:, 0])
        assert np.array_equal(tree["ladder/walker"], run.ladder_walker())
        assert tree["ladder/beta"].values.tolist() == run.info.betas

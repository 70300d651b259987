"""The samplers' examples in configs/."""

import runpy

import numpy as np
import pytest
from launching import ROOT
from scipy import optimize

import ptmpi
from ptmpi.cli.config import read_config

CONFIGS = ROOT / "configs"


def run(name, **options):
    config = read_config(CONFIGS / f"{name}.toml")
    return ptmpi.sample(config.model, config.sampler, seed=1, progress=False, **options)


@pytest.mark.parametrize("name", ["rwmh", "imh", "slice", "dram", "lmc", "surrogate"])
def test_the_decay_examples_agree_with_least_squares(name):
    data = runpy.run_path(str(CONFIGS / "decay.py"))
    best, covariance = optimize.curve_fit(lambda t, a, r, b: a * np.exp(-r * t) + b, data["TIMES"], data["SIGNAL"])
    result = run(name, draws=64 if name == "slice" else 800, warmup=50 if name == "slice" else 300)
    draws, sd = result.draws.reshape(-1, 3), np.sqrt(covariance.diagonal())
    assert result.verdict.ess > 50
    assert (np.abs(draws.mean(axis=0) - best) / sd).max() < 0.1 + 4 / np.sqrt(result.verdict.ess)


@pytest.mark.parametrize("name", ["ptlmc", "jumps"])
def test_the_two_mode_examples_weigh_their_modes(name):
    result = run(name, ess=4000, warmup=200)
    # A mode's weight mixes more slowly than the ranks from which the verdict takes its effective size.
    assert abs((result["x"] > 0).mean() - 0.75) < 4 * result.modes[0].weight_error < 0.1


@pytest.mark.parametrize("name", ["lmc", "ptlmc"])
def test_the_examples_gradients_are_right(name):
    config = read_config(CONFIGS / f"{name}.toml")
    assert ptmpi.sampling.plan(config.model, config.sampler).gradient_error < 1e-4


def test_hamilton_s_model_peaks_where_he_found():
    model = read_config(CONFIGS / "hamilton.toml").model

    def value_and_slope(x):
        values = -model.evaluate(x + 1e-7 * np.vstack([np.zeros(9), np.eye(9)])).log_likelihood
        return values[0], (values[1:] - values[0]) / 1e-7

    bounds = [(-2, 2)] * 2 + [(0.1, 0.99)] * 3 + [(-1, 1)] * 4
    peak = optimize.minimize(value_and_slope, [-0.5, 1, 0.8, 0.8, 0.8, 0, 0, 0, 0], jac=True, bounds=bounds)
    assert -peak.fun == pytest.approx(-181.263, abs=1e-3) and peak.x[:2] == pytest.approx([-0.36, 1.16], abs=0.005)

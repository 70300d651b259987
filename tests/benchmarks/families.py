"""The named samplers beside their originals, on the same targets and settings; and what a surrogate saves."""

import argparse
import time
from dataclasses import replace
from functools import partial

import numpy as np
import ours
import peers
import score
from outcome import Counted
from problems import Problem
from problems.problem import log_sum_exp
from scipy import stats

import ptmpi
from ptmpi.interop import surmise as our_surmise

# In the surrogates' contests each true evaluation is charged this much, beside the CPU time measured.
COSTLY_SECONDS = 0.001


def mixture(weights: list[float], centres: list[float], ndim: int) -> tuple[Problem, dict]:
    """Correlated normal modes along the first axis, with their gradient and their quantiles."""
    rng, scales = np.random.default_rng(0), np.geomspace(1, 0.3, ndim)
    root = (stats.ortho_group.rvs(ndim, random_state=rng) * scales).T
    whiten, means = np.linalg.inv(root), np.outer(centres, np.eye(ndim)[0])

    def terms(x):
        z = (x[:, None] - means) @ whiten
        return z, np.log(weights) - (z * z).sum(2) / 2

    def gradient(x):
        z, each = terms(x)
        return -(np.exp(each - log_sum_exp(each, 1)[:, None])[..., None] * z).sum(1) @ whiten.T

    problem = Problem([("normal", 0, 5)] * ndim, lambda x: log_sum_exp(terms(x)[1], 1), gradient=gradient)
    draws = means[rng.choice(len(weights), 2_000_000, p=weights)] + rng.standard_normal((2_000_000, ndim)) @ root
    prior = np.exp(problem.log_prior(draws))
    return problem, {"quantiles": np.quantile(draws, score.LEVELS, axis=0, weights=prior, method="inverted_cdf")}


def by_surmise(name: str, settings: dict, problem: Problem, seed: int, peer: bool) -> np.ndarray:
    from surmise import utilitiesmethods

    rng, sampler = np.random.default_rng(seed), getattr(utilitiesmethods if peer else our_surmise, name)
    draw = partial(peers.prior_draws, problem, rng)
    return sampler(peers.surmise_posterior(problem), draw, rng, {"theta0": None, "verbose": False} | settings)["theta"]


WALK = {"nSamples": 32_000, "nBurnSamples": 1000, "stepType": "normal", "stepParam": np.full(10, 0.35)}
WALK["theta0"] = np.zeros((1, 10))
LADDER = {"nSamples": 32_000, "nChains": 16, "samplesPerChain": 2000, "nTemperatures": 32, "maxTemperature": 30}
one_walk = partial(by_surmise, "sample_with_metropolis_hastings", WALK)


def four_walks(problem: Problem, seed: int, peer: bool) -> np.ndarray:
    """ptmpi's default of four replicas, with as many draws in all."""
    if peer:
        return one_walk(problem, seed, peer)
    run = {"start": WALK["theta0"], "warmup": WALK["nBurnSamples"], "draws": WALK["nSamples"] // 4}
    sampler = ptmpi.samplers.rwmh(widths=WALK["stepParam"])
    return ptmpi.sample(ours.model_of(problem), sampler, seed=seed, progress=False, **run).draws


def adaptive_tempering(problem: Problem, seed: int, peer: bool) -> np.ndarray:
    """One ladder of ten chains for 4,000 scans, the first half of them dropped."""
    if peer:
        return peers.run_pypesto(problem, seed, 40_000).draws
    run = {"replicas": 1, "warmup": 2000, "draws": 2000, "seed": seed, "progress": False}
    return ptmpi.sample(ours.model_of(problem), ptmpi.samplers.apt(chains=10), **run).draws


def screened(surrogate: str, problem: Problem, seed: int, peer: bool) -> np.ndarray:
    """The peer is the same sampler with no surrogate. The given surrogate is 10% too flat and a little off centre."""
    exact = problem.log_likelihood.function
    model = ptmpi.Model(
        problem.log_likelihood, problem.scipy_priors, vectorized=True, surrogate=lambda x: 0.9 * exact(x - 0.02)
    )
    sampler = ptmpi.samplers.rwmh(surrogate="none" if peer else surrogate)
    result = ptmpi.sample(model, sampler, seed=seed, draws=10_000, progress=False)
    if not peer:
        made = result.evaluations - result.info.warmup_evaluations
        print(f"  seed {seed}: {1 - made / result.log_prior.size:.1%} of evaluations skipped after warm-up")
    return result.draws


ONE_MODE, TWO_MODES = ([1.0], [0], 10), ([0.3, 0.7], [-3, 3], 4)
CONTESTS = {
    "rwmh": (four_walks, ONE_MODE),
    "rwmh-one-chain": (one_walk, ONE_MODE),
    "lmc": (partial(by_surmise, "sample_with_LMC", {"nSamples": 2000}), ONE_MODE),
    "ptlmc": (partial(by_surmise, "sample_with_PTLMC", LADDER), TWO_MODES),
    "apt": (adaptive_tempering, TWO_MODES),
    "given-surrogate": (partial(screened, "model"), ONE_MODE),
    "fitted-surrogate": (partial(screened, "fitted"), ONE_MODE),
}


def measure(name: str, problem: Problem, known: dict, seeds: int, peer: bool) -> tuple[float, str]:
    """True ESS per second, by the median of CPU times, which leaves out the first run's imports."""
    errors, costs = [], []
    for seed in range(1, seeds + 1):
        counted, started = Counted(problem.log_likelihood), time.process_time()
        draws = CONTESTS[name][0](replace(problem, log_likelihood=counted), seed, peer).reshape(-1, problem.ndim)
        charge = COSTLY_SECONDS * counted.evaluations * name.endswith("surrogate")
        costs.append((time.process_time() - started + charge, counted.evaluations))
        errors.append(score.squared_error(draws, None, known))
    ess, (seconds, evaluations) = score.true_ess(errors), np.median(costs, axis=0)
    return ess / seconds, f"{ess:,.0f} in {seconds:.2f} s and {evaluations:,.0f} evaluations"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contests", nargs="+", choices=CONTESTS, default=list(CONTESTS))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.contests:
        problem, known = mixture(*CONTESTS[name][1])
        mine, theirs = (measure(name, problem, known, arguments.seeds, peer) for peer in (False, True))
        print(f"{name}: {mine[0] / theirs[0]:.1f} times the rate. True ESS {mine[1]}, against {theirs[1]}", flush=True)


if __name__ == "__main__":
    main()

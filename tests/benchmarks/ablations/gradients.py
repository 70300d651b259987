"""The heuristics of gradient moves. Most cases run `lmc`, which makes those moves alone."""

from unittest import mock

import numpy as np
from field_cases import hierarchies
from scipy import stats

import ptmpi
from ablations.ablation import Ablation
from ptmpi.estimators.factor import Sloped
from ptmpi.kernels.coupling import hyperparameters


def sloped(function, priors):
    return ptmpi.Model(np.errstate(all="ignore")(function), priors, vectorized=True, gradient=True)


def reaches(least, model, sampler=None, **options):
    """Whether the effective draws for 1,000 calls do."""
    sampler = sampler or ptmpi.samplers.lmc(max_leaps=512)
    result = ptmpi.sample(model, sampler, seed=1, progress=False, max_evaluations=120_000, ess=1500, **options)
    rate = 1000 * result.verdict.ess / result.evaluations
    return rate > least, f"ESS {rate:.3g} for 1,000 calls"


def cliffs():
    """A Poisson regression, whose walkers start from the prior."""
    rng = np.random.default_rng(0)
    design = rng.normal(size=(60, 12)) * np.geomspace(0.1, 3, 12) + 1
    counts = rng.poisson(np.exp(design @ rng.normal(0, 0.15, 12) + 1))

    def log_likelihood(x):
        log_rates = x @ design.T
        return log_rates @ counts - np.exp(log_rates).sum(1), (counts - np.exp(log_rates)) @ design

    return reaches(10, sloped(log_likelihood, [stats.norm()] * 12), init="prior_sampled")


def heavy_tails():
    model = sloped(lambda x: (-1.5 * np.log1p(x * x / 2).sum(1), -3 * x / (2 + x * x)), [stats.norm(0, 1e3)] * 10)
    return reaches(6, model)


def noise():
    rng = np.random.default_rng(0)
    return reaches(2, sloped(lambda x: (rng.normal(-(x**4).sum(1)), -4 * x**3), [stats.norm(0, 3)] * 8))


def walls():
    return reaches(10, sloped(lambda x: (np.where((x > 0).all(1), 0, -np.inf), 0 * x), [stats.norm()] * 4))


def start_on_bounds():
    """With too many parameters for a random walk to help. The posterior's mean is 1/2."""
    model = sloped(lambda x: (-x.sum(1), -np.ones_like(x)), [stats.expon()] * 201)
    sampler = ptmpi.samplers.lmc(max_leaps=64, cold_walkers=2)
    mean = ptmpi.sample(model, sampler, start=np.zeros(201), draws=100, seed=1, progress=False).draws.mean()
    return abs(mean - 0.5) < 0.05, f"a mean of {mean:.2f}"


def no_hierarchy():
    z = np.random.default_rng(0).standard_normal((400, 300))
    scales, _ = hyperparameters(Sloped(z, -z), np.ones(300, bool), np.arange(400) % 4 == 0)
    return not len(scales), f"{len(scales)} hyperparameters"


def funnel_is_learned():
    """By the geometric mean over seeds, since one run may learn it by luck."""
    model, sampler = hierarchies.schools(12)[0], ptmpi.samplers.lmc(max_leaps=512)
    runs = (ptmpi.sample(model, sampler, seed=seed, progress=False, max_evaluations=250_000) for seed in range(1, 7))
    rate = stats.gmean([1000 * run.verdict.ess / run.evaluations for run in runs])
    return rate > 25, f"ESS {rate:.3g} for 1,000 calls"


def centred_effects(most_lacking=0.007):
    """What the draws lack of the spread's lowest tenth."""
    model, marginals = hierarchies.schools(12)
    result = ptmpi.sample(model, ptmpi.samplers.lmc(max_leaps=512), seed=2, progress=False, max_evaluations=250_000)
    lack = 0.1 - hierarchies.shares_below_quantiles(result["spread"], marginals["spread"])[1]
    return lack < most_lacking, f"the neck lacks {lack:.1%}, with an ESS of {result.verdict.ess:,.0f}"


def funnel_without_a_coupling():
    """It stands for those that no coupling describes."""
    with mock.patch(f"{COUPLING}.LEAST_EXPLAINED", np.inf):
        return centred_effects(0.07)


KERNEL, TUNER = "ptmpi.kernels.hamiltonian", "ptmpi.kernels.hamiltonian_tuner"
COUPLING = "ptmpi.kernels.coupling"

ABLATIONS = [
    Ablation("A limit on the force", KERNEL, "LARGEST_UPDATE", 1e99, cliffs),
    Ablation("A start is moved off its bounds", KERNEL, "NUDGE", 0.0, start_on_bounds),
    Ablation("Squashed jumps", TUNER, "SQUASHING", 1e4, heavy_tails),
    Ablation("The slowest quantity sets the duration", TUNER, "SLOWNESS_POWER", 0, heavy_tails),
    Ablation("Longer trajectories than one jump suggests", TUNER, "BEST_ELASTICITY", 1.0, heavy_tails),
    Ablation("Noise excuses rejections", TUNER, "LEAST_CEILING", 1.0, noise),
    Ablation("Walls excuse rejections", TUNER, "MOST_AT_WALLS", 0.0, walls),
    Ablation("Refined trajectories", TUNER, "MOST_REFINED_SHARE", 0.0, funnel_without_a_coupling),
    Ablation("Hyperparameters must beat chance", COUPLING, "CHANCE_MARGIN", 0.0, no_hierarchy),
    Ablation("A mean among the hyperparameters", COUPLING, "LEAST_SHARED", 1e99, centred_effects),
    Ablation(
        "A coupling starts from the last",
        COUPLING,
        "_Divergence.values_near",
        lambda loss, _: np.zeros(loss.size),
        funnel_is_learned,
    ),
    Ablation("A hyperparameter's skew", COUPLING, "MOST_SKEW", 0.0, funnel_is_learned),
]

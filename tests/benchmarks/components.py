"""The count of components, from `auto` and from Eryn's reversible jump; and beside separate runs at each count."""

import argparse
import time
from itertools import product

import numpy as np
from component_problems import galaxies, k2_24, pulses
from peers import restore_numpy_aliases
from scipy import special

import ptmpi
from ptmpi.analysis.components.tables import count_table
from ptmpi.analysis.mixing import array_mixing
from ptmpi.estimators.correlation import error_of_mean

PROBLEMS = {"pulses": pulses, "galaxies": galaxies, "k2_24": k2_24}
# Temperatures x walkers, and the in-model step in units of `STEPS`.
SETTINGS = list(product([(1, 64), (3, 32)], [0.25, 0.5, 1.0]))
# For Eryn's Gaussian move: about the posterior width of each field, for a component that is surely there.
STEPS = {"pulses": [0.02, 0.25, 0.015], "galaxies": [0.5, 1.5, 0.25]}
# The best of SETTINGS, as `tune` found them.
TUNED = {"pulses": ((3, 32), 0.5), "galaxies": ((1, 64), 0.5)}
DISCARDED = 0.2


def run_ptmpi(name, seed, budget):
    """Each sampler returns its counts as (replica, walker, scan), and its calls."""
    result = ptmpi.sample(PROBLEMS[name]().model(), seed=seed, max_evaluations=budget, progress=False)
    return result.selection.read("c.count").astype(int), result.evaluations


def run_eryn(name, seed, budget, setting=None):
    """Births from the prior and a Gaussian move, as in its tutorial. The likelihood is vectorized over groups."""
    from eryn.ensemble import EnsembleSampler
    from eryn.moves import GaussianMove
    from eryn.prior import ProbDistContainer
    from eryn.state import State

    restore_numpy_aliases()
    np.random.seed(seed)
    problem, ((temperatures, walkers), step), calls = PROBLEMS[name](), setting or TUNED[name], 0

    def log_likelihood(leaves, groups):
        nonlocal calls
        count = np.bincount(groups)
        used = np.arange(count.max()) < count[:, None]
        padded = np.ones((leaves.shape[1], *used.shape))
        padded[:, used], calls = leaves.T, calls + len(count)
        return problem.log_likelihood(dict(zip(problem.fields, padded, strict=True)), used)

    prior = ProbDistContainer(dict(enumerate(problem.fields.values())))
    sampler = EnsembleSampler(
        walkers,
        {"c": len(problem.fields)},
        log_likelihood,
        {"c": prior},
        branch_names=["c"],
        nleaves_min={"c": problem.least},
        nleaves_max={"c": problem.most},
        tempering_kwargs={"ntemps": temperatures},
        moves=GaussianMove({"c": np.diag((step * np.array(STEPS[name])) ** 2)}),
        rj_moves=True,
        vectorize=True,
        provide_groups=True,
        fill_zero_leaves_val=-1e300 if problem.least else float(_without_components(problem)),
    )
    used = np.zeros((temperatures, walkers, problem.most), bool)
    used[..., 0] = True
    state, counts = State({"c": prior.rvs(size=used.shape)}, inds={"c": used}), []
    for state in sampler.sample(state, iterations=budget, store=False):  # noqa: B020
        counts.append(state.branches["c"].inds[0].sum(axis=1))
        if calls >= budget:
            break
    return np.transpose(counts[int(DISCARDED * len(counts)) :])[None], calls


def _without_components(problem):
    return problem.log_likelihood(dict.fromkeys(problem.fields, np.ones((1, 1))), np.zeros((1, 1), bool))[0]


def timed(run, *arguments):
    began = time.process_time()
    counts, calls = run(*arguments)
    return counts, calls, time.process_time() - began


def apparent_ess(counts):
    """Swaps flatter single walkers, and walkers that are stuck flatter their mean. So the lower of the two counts."""
    return min(array_mixing(counts.astype(float)).ess_bulk, counts.var() / error_of_mean(counts.mean(axis=1)) ** 2)


def rates(ess, calls, seconds):
    return f"{1e6 * ess / calls:,.0f} a million calls, {ess / seconds:,.0f} a second"


def tune(options):
    """Eryn's settings, by the effective size that its own draws show."""
    for name, setting in product(options.problems, SETTINGS):
        counts, calls, seconds = timed(run_eryn, name, 0, options.budget, setting)
        print(
            f"{name} {setting}: mean {counts.mean():.2f}, ESS {rates(apparent_ess(counts), calls, seconds)}", flush=True
        )


def speed(options):
    """True ESS is Σ F(1 - F) / Σ (error in F)², over the count's distribution function F, averaged over seeds.

    F is taken from ptmpi's runs pooled, and its own errors are raised for their share in that. `evidences` checks F.
    """
    for name in options.problems:
        size, truth = PROBLEMS[name]().most + 1, None
        for run in (run_ptmpi,) if options.without_eryn else (run_ptmpi, run_eryn):
            runs = [timed(run, name, seed, options.budget) for seed in range(1, options.seeds + 1)]
            found = np.array([np.bincount(each[0].ravel(), minlength=size).cumsum() / each[0].size for each in runs])
            truth, free = (found.mean(axis=0), len(runs) - 1) if truth is None else (truth, len(runs))
            ess = (truth * (1 - truth)).sum() / (np.square(found - truth).sum() / free)
            apparent = np.mean([apparent_ess(each[0]) for each in runs])
            calls, seconds = np.mean([each[1:] for each in runs], axis=0)
            print(
                f"{name}, {run.__name__}: {calls:,.0f} calls, {seconds:.1f} s",
                np.diff(found.mean(0), prepend=0).round(3),
            )
            print(f"  true ESS {rates(ess, calls, seconds)}; apparent {rates(apparent, calls, seconds)}", flush=True)


def evidences(options):
    """Each count's log evidence from an ordinary run at that count, and from one run over all counts.

    With --even, that run has a prior that evens the counts out, and so reaches those that the data rule out.
    """
    for name in options.problems:
        problem, alone = PROBLEMS[name](), []
        for count in range(problem.least, problem.most + 1):
            model = problem.fixed_model(count)
            alone.append(ptmpi.sample(model, seed=1, ess=1000, max_evaluations=options.fixed_budget, progress=False))
            print(
                f"{name}, {count} alone, {alone[-1].evaluations:,} calls: {alone[-1].default_evidence.best}", flush=True
            )
        chances = special.softmax([-each.log_evidence for each in alone]) if options.even else None
        result = ptmpi.sample(problem.model(chances), seed=1, max_evaluations=options.budget, progress=False)
        print(f"{name}: log evidence {result.default_evidence.best}", *result.verdict.reasons, sep="\n  ")
        print(count_table(result.counts(), result.info.component_kinds[0])[1], flush=True)


def largest(options):
    """The same pulses, with room for 10 and for 100."""
    for most in (10, 100):
        began = time.process_time()
        result = ptmpi.sample(pulses(most).model(), seed=1, max_evaluations=options.budget, progress=False)
        seconds, ess = time.process_time() - began, result.mixing["c.count"].ess_bulk
        print(f"largest {most}: ESS {rates(ess, result.evaluations, seconds)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["speed", "tune", "evidences", "largest"])
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=["pulses", "galaxies"])
    parser.add_argument("--budget", type=int, default=400_000)
    parser.add_argument("--fixed-budget", type=int, default=250_000)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--without-eryn", action="store_true")
    parser.add_argument("--even", action="store_true")
    options = parser.parse_args()
    globals()[options.task](options)

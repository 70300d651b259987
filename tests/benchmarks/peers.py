"""Other samplers, each set up as well as its interface allows. Install them with the `peers` extra.

Chains start from the prior, and the likelihood is never evaluated outside it. The three ensemble
samplers adapt their ladder for half the budget, then freeze it and keep the second half.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
from outcome import Claims, Counted, LogDensity, Outcome, pointwise
from problems import Problem

# Temperatures x walkers. A stretch move needs twice as many walkers as parameters, and gets them.
ENSEMBLES = ("10x32", "5x128", "3x96")


@dataclass(frozen=True)
class Peer:
    run: Callable[..., Outcome]
    # Imported before the clock starts.
    modules: tuple[str, ...]
    settings: tuple[str, ...] = ("",)
    stops_itself: bool = False


def prior_draws(problem: Problem, rng: np.random.Generator, *shape: int) -> np.ndarray:
    return problem.from_unit_cube(rng.random((*shape, problem.ndim)))


def ensemble_start(problem: Problem, seed: int, setting: str) -> np.ndarray:
    temperatures, walkers = map(int, setting.split("x"))
    return prior_draws(problem, np.random.default_rng(seed), temperatures, max(walkers, 2 * problem.ndim + 4))


def evaluate(problem: Problem, likelihood: LogDensity, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Log-likelihoods, zero outside the prior, and log-priors."""
    log_like, log_prior = np.zeros(len(x)), problem.log_prior(x)
    if (inside := np.isfinite(log_prior)).any():
        log_like[inside] = likelihood(x[inside])
    return log_like, log_prior


def spend(budget: int, likelihood: Counted, start: np.ndarray, advance: Callable[[int], object]) -> None:
    """Advance an ensemble until the budget is used; proposals outside the prior cost nothing."""
    while (steps := (budget - likelihood.evaluations) // start[..., 0].size) > 0:
        advance(steps)


def restore_numpy_aliases() -> None:
    """ptemcee 1.0 and eryn 1.2 use names that NumPy has removed."""
    for name, value in {"float": float, "trapz": np.trapezoid, "in1d": np.isin}.items():
        vars(np).setdefault(name, value)


def run_ptemcee(problem: Problem, seed: int, max_evaluations: int, setting: str) -> Outcome:
    """It has no vectorised mode, so its pool argument is used to evaluate in batches."""
    from ptemcee import Sampler

    restore_numpy_aliases()
    likelihood, start = Counted(problem.log_likelihood), ensemble_start(problem, seed, setting)
    pool = SimpleNamespace(map=lambda _, x: np.column_stack(evaluate(problem, likelihood, x)).tolist())
    sampler = Sampler(
        *start.shape[1:], None, None, len(start), Tmax=np.inf, pool=pool, random=np.random.RandomState(seed)
    )
    sampler.run_mcmc(start, storechain=False)
    spend(max_evaluations // 2, likelihood, start, lambda n: sampler.run_mcmc(None, n, storechain=False, adapt=True))
    spend(max_evaluations, likelihood, start, lambda n: sampler.run_mcmc(None, n))
    return Outcome(
        sampler.chain[0].reshape(-1, problem.ndim), None, lambda: Claims(sampler.log_evidence_estimate(fburnin=0)[0])
    )


def run_eryn(problem: Problem, seed: int, max_evaluations: int, setting: str) -> Outcome:
    """Periods are given by name, because version 1.2.6 ignores those given by index."""
    from eryn.ensemble import EnsembleSampler
    from eryn.prior import ProbDistContainer
    from eryn.utils import PeriodicContainer

    restore_numpy_aliases()
    np.random.seed(seed)
    likelihood, start = Counted(problem.log_likelihood), ensemble_start(problem, seed, setting)
    names = list(problem.scipy_priors)
    periods = {names[i]: problem.priors[i][2] for i in problem.periodic}
    sampler = EnsembleSampler(
        *start.shape[1:],
        likelihood,
        ProbDistContainer({tuple(names): SimpleNamespace(logpdf=problem.log_prior)}),
        tempering_kwargs={"ntemps": len(start), "Tmax": np.inf},
        periodic=PeriodicContainer({"model_0": periods}, {"model_0": names}) if periods else None,
        vectorize=True,
    )
    sampler.run_mcmc(start[:, :, None], 1, store=False)
    spend(max_evaluations // 2, likelihood, start, lambda n: sampler.run_mcmc(None, n, store=False))
    sampler.temperature_control.adaptive = False
    spend(max_evaluations, likelihood, start, lambda n: sampler.run_mcmc(None, n))
    draws = sampler.get_chain()["model_0"][:, 0].reshape(-1, problem.ndim)
    return Outcome(draws, None, lambda: Claims(sampler.backend.get_evidence_estimate(return_error=False)))


def run_reddemcee(problem: Problem, seed: int, max_evaluations: int, setting: str) -> Outcome:
    """Its vectorize option fails in version 1.0, so its pool argument is used to evaluate in batches."""
    from reddemcee import PTSampler
    from reddemcee.utils import set_temp_ladder

    np.random.seed(seed)
    likelihood, start = Counted(problem.log_likelihood), ensemble_start(problem, seed, setting)

    def batch(_: object, points_and_betas: zip) -> list:
        x, beta = map(np.array, zip(*points_and_betas, strict=True))
        log_like, log_prior = evaluate(problem, likelihood, x)
        return np.column_stack([log_prior + beta * log_like, log_like]).tolist()

    betas = [*set_temp_ladder(len(start) - 1, problem.ndim), 0.0]
    sampler = PTSampler(*start.shape[1:], None, None, betas=betas, pool=SimpleNamespace(map=batch))
    sampler.run_mcmc(start)
    spend(max_evaluations // 2, likelihood, start, lambda n: sampler.run_mcmc(None, n))
    warm_up = sampler.iteration
    sampler.select_adjustment("NONE")
    spend(max_evaluations, likelihood, start, lambda n: sampler.run_mcmc(None, n))
    return Outcome(
        sampler.get_chain(discard=warm_up, flat=True)[0],
        None,
        lambda: Claims(sampler.get_evidence_ss(discard=warm_up)[0]),
    )


class BudgetSpent(BaseException):
    """Stops a sampler whose steps take an unknown number of evaluations."""


def run_ptmcmcsampler(problem: Problem, seed: int, max_evaluations: int) -> Outcome:
    """One temperature for each MPI rank, so no tempering in one process. It uses groups, jumps and gradients."""
    from mpi4py.MPI import COMM_WORLD
    from PTMCMCSampler import nutsjump
    from PTMCMCSampler.PTMCMCSampler import PTSampler

    nutsjump.float = lambda value: float(np.squeeze(value))  # It converts arrays of one value, as NumPy once allowed.
    np.random.seed(seed)
    rng, likelihood = np.random.default_rng([seed, COMM_WORLD.rank]), Counted(problem.log_likelihood)
    start, densities = prior_draws(problem, rng, 1000), (pointwise(likelihood), pointwise(problem.log_prior))
    given, steps = {}, {"SCAMweight": 30, "AMweight": 15, "DEweight": 50}

    def likelihood_and_gradient(x: np.ndarray) -> tuple[float, np.ndarray]:
        if likelihood.evaluations >= max_evaluations:
            raise BudgetSpent
        return likelihood(x[None])[0], problem.gradient(x[None])[0]

    if problem.gradient:
        given["logl_grad"] = likelihood_and_gradient
        given["logp_grad"] = lambda x: (problem.log_prior(x[None])[0], problem.log_prior_gradient(x[None])[0])
        # NUTS alone, which tunes its step until `burn`. The stored chain must not wait for a full block.
        steps = dict.fromkeys(["SCAMweight", "AMweight", "DEweight", "MALAweight", "HMCweight"], 0)
        steps |= {"burn": 500, "thin": 1, "isave": 50, "covUpdate": 500}
    if problem.groups:
        given["groups"] = [np.arange(problem.ndim), *map(np.array, problem.groups)]
    with TemporaryDirectory() as folder, suppress(BudgetSpent):
        covariance = np.diag(0.01 * start.var(0))
        sampler = PTSampler(problem.ndim, *densities, covariance, outDir=folder, verbose=False, seed=seed, **given)
        for propose, weight in problem.jumps:
            sampler.addProposalToCycle(lambda x, _, beta, propose=propose: propose(x, beta, rng), round(100 * weight))
        sampler.sample(start[0], (max_evaluations // COMM_WORLD.size - 1) // 10 * 10, **steps)
    return Outcome(sampler._chain[sampler.ind_next_write // 2 : sampler.ind_next_write])


def surmise_posterior(problem: Problem) -> Callable:
    def log_posterior(x: np.ndarray, return_grad: bool = True) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        x = np.atleast_2d(x)
        value = np.add(*evaluate(problem, problem.log_likelihood, x))
        return (
            (value, problem.gradient(x) + problem.log_prior_gradient(x)) if problem.gradient and return_grad else value
        )

    return log_posterior


def run_surmise(problem: Problem, seed: int, max_evaluations: int) -> Outcome:
    """It drops its first third as tuning. The optimiser it runs beforehand is extra to the budget."""
    from surmise.utilitiesmethods import sample_with_PTLMC

    rng, hot, cold = np.random.default_rng(seed), 32, 16
    settings = {"nTemperatures": hot, "nChains": cold, "maxTemperature": 30, "theta0": None, "verbose": False}
    result = sample_with_PTLMC(
        surmise_posterior(problem),
        lambda n: prior_draws(problem, rng, n),
        rng,
        settings | {"samplesPerChain": int(max_evaluations / (1.5 * (hot + cold))), "nSamples": 1},
    )
    return Outcome(result["theta_from_chain"].reshape(-1, problem.ndim))


def run_pypesto(problem: Problem, seed: int, max_evaluations: int) -> Outcome:
    import pypesto
    from pypesto import sample
    from pypesto.objective import NegLogPriors

    np.random.seed(seed)
    start = prior_draws(problem, np.random.default_rng(seed), 10)
    low, high = np.array([prior.support() for prior in problem.scipy_priors.values()]).T
    posterior = pypesto.Objective(lambda x: -np.add(*evaluate(problem, problem.log_likelihood, x[None]))[0])
    prior = NegLogPriors([pypesto.Objective(lambda x: -problem.log_prior(x[None])[0])])
    target = pypesto.Problem(posterior, low, high, x_priors_defs=prior, lb_init=start.min(0), ub_init=start.max(0))
    sampler = sample.AdaptiveParallelTemperingSampler(
        sample.AdaptiveMetropolisSampler(), n_chains=len(start), options={"show_progress": False}
    )
    result = sample.sample(target, max_evaluations // len(start) - 1, sampler, x0=list(start))
    chain = result.sample_result.trace_x[0]

    def claims() -> Claims:
        try:
            return Claims(sample.evidence.parallel_tempering_log_evidence(result, "steppingstone"))
        except ValueError:  # It refuses unless every chain passes Geweke's test.
            return Claims()

    return Outcome(chain[len(chain) // 2 :], None, claims)


def run_nautilus(problem: Problem, seed: int, max_evaluations: int) -> Outcome:
    """Stops once it estimates 10,000 effective draws. One network, not four: training is nearly all its cost."""
    from nautilus import Sampler

    periodic = np.array(problem.periodic) if problem.periodic else None
    model = problem.from_unit_cube, problem.log_likelihood, problem.ndim
    sampler = Sampler(*model, n_networks=1, vectorized=True, periodic=periodic, seed=seed)
    sampler.run(n_eff=10_000, discard_exploration=True, n_like_max=max_evaluations)
    draws, log_weights, _ = sampler.posterior()
    return Outcome(draws, np.exp(log_weights), lambda: Claims(sampler.log_z))


def run_pocomc(problem: Problem, seed: int, max_evaluations: int) -> Outcome:
    """Takes no budget: it stops once it estimates 4,096 effective draws."""
    from pocomc import Prior, Sampler

    prior, periodic = Prior(list(problem.scipy_priors.values())), list(problem.periodic) or None
    sampler = Sampler(prior, problem.log_likelihood, vectorize=True, periodic=periodic, random_state=seed)
    sampler.run(progress=False)
    draws, weights, *_ = sampler.posterior()
    return Outcome(draws, weights, lambda: Claims(sampler.evidence()[0]))


def run_dynesty(problem: Problem, seed: int, max_evaluations: int) -> Outcome:
    """Static nested sampling, which stops by itself. Random walks, as its default stalls on galaxies8."""
    from dynesty import NestedSampler

    model = pointwise(problem.log_likelihood), problem.from_unit_cube, problem.ndim
    periodic = list(problem.periodic) or None
    sampler = NestedSampler(*model, sample="rwalk", periodic=periodic, rstate=np.random.default_rng(seed))
    sampler.run_nested(maxcall=max_evaluations, print_progress=False)
    return Outcome(
        sampler.results.samples, sampler.results.importance_weights(), lambda: Claims(sampler.results.logz[-1])
    )


PEERS = {
    "ptemcee": Peer(run_ptemcee, ("ptemcee",), ENSEMBLES),
    "eryn": Peer(run_eryn, ("eryn.ensemble",), ENSEMBLES),
    "reddemcee": Peer(run_reddemcee, ("reddemcee",), ENSEMBLES),
    "ptmcmcsampler": Peer(run_ptmcmcsampler, ("PTMCMCSampler.PTMCMCSampler",)),
    "surmise": Peer(run_surmise, ("surmise.utilitiesmethods",)),
    "pypesto": Peer(run_pypesto, ("pypesto.sample",)),
    "nautilus": Peer(run_nautilus, ("nautilus",), stops_itself=True),
    "pocomc": Peer(run_pocomc, ("pocomc",), stops_itself=True),
    "dynesty": Peer(run_dynesty, ("dynesty",), stops_itself=True),
}

"""ptmpi behind the same signature as its peers."""

from outcome import Claims, Outcome, pointwise
from problems import Problem
from scipy import stats

MODULES = ("ptmpi.sampling", "ptmpi.samplers", "ptmpi.analysis.result", "h5py", "scipy.optimize")


def model_of(problem: Problem, vectorized: bool = True):
    import ptmpi

    priors = dict(problem.scipy_priors)
    names = list(priors)
    for i in problem.integer:
        _, low, high = problem.priors[i]
        priors[names[i]] = stats.randint(round(low + 0.5), round(high + 0.5))
    periodic = [names[i] for i in problem.periodic]
    likelihood, gradient = problem.log_likelihood, problem.gradient
    if not vectorized:
        likelihood, gradient = pointwise(likelihood), gradient and pointwise(gradient)
    return ptmpi.Model(likelihood, priors=priors, periodic=periodic, vectorized=vectorized, gradient=gradient)


def sampler_of(problem: Problem, name: str):
    import ptmpi

    names, given = list(problem.scipy_priors), {}
    if problem.groups:
        given["groups"] = [[names[i] for i in group] for group in problem.groups]
    if problem.jumps:
        given["jumps"] = [ptmpi.Jump(propose, weight) for propose, weight in problem.jumps]
    return ptmpi.samplers.build(name, **given)


def run_ptmpi(problem: Problem, seed: int, max_evaluations: int | None, sampler: str) -> Outcome:
    """Default settings, in memory. Without a budget it runs to its default stop."""
    import ptmpi

    stop = {} if max_evaluations is None else {"max_evaluations": max_evaluations}
    result = ptmpi.sample(model_of(problem), sampler_of(problem, sampler), seed=seed, progress=False, **stop)

    def claims() -> Claims:
        typical = stats.hmean([result.mixing[name].ess_bulk for name in result.names], nan_policy="omit")
        return Claims(
            result.log_evidence, result.log_evidence_error, result.verdict.ess, result.converged, float(typical)
        )

    return Outcome(result.draws.reshape(-1, problem.ndim), None, claims)

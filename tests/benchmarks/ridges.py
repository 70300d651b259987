"""`auto` with no options beside ptemcee, which orbitize! uses, on the thin ridge of gj504.

True ESS is as in field.py, from the errors of five quantiles of each parameter. Over several seeds, the squared errors
are averaged. Both samplers call the same vectorized likelihood, and their CPU time includes warm-up.
"""

import argparse
import os
import time
from statistics import harmonic_mean, mean
from types import SimpleNamespace

import numpy as np
from field import seed_range
from field_cases.exact import DATA_VARIABLE, shares_below, stored_answer
from peers import ENSEMBLES, run_ptemcee

import ptmpi


def true_ess(draws):
    answer = stored_answer("gj504")
    levels = np.array(answer["levels"])
    return 1 / np.mean(shares_below(draws, answer) ** 2 / (levels * (1 - levels)))


def run(sampler, seed, evaluations):
    """The draws, the calls, and what the sampler says of its run."""
    from field_cases import gj504  # it reads its data on import

    model, laws = gj504.model(), gj504.priors().values()
    if sampler == "auto":
        result = ptmpi.sample(model, seed=seed, progress=False)
        seconds, (right, figure) = time.process_time(), gj504.check(result)
        said = f"{'converged' if result.converged else 'UNCONVERGED'}, {'right' if right else 'WRONG'}; {figure}"
        return result.draws.reshape(-1, model.ndim), result.evaluations, seconds, said

    def from_unit_cube(cube):
        return np.stack([law.ppf(cube[..., column]) for column, law in enumerate(laws)], axis=-1)

    problem = SimpleNamespace(
        ndim=model.ndim, log_likelihood=gj504.log_likelihood, log_prior=model.log_prior, from_unit_cube=from_unit_cube
    )
    return run_ptemcee(problem, seed, evaluations, sampler).draws, evaluations, time.process_time(), ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--samplers", nargs="+", default=["auto", *ENSEMBLES], help="auto, or ptemcee's TEMPERATURESxWALKERS"
    )
    parser.add_argument("--seeds", type=seed_range, default=[1], metavar="N[-M]")
    parser.add_argument("--evaluations", type=int, default=8_000_000, help="for ptemcee; auto stops by itself")
    parser.add_argument("--data", metavar="FOLDER", help=f"of the public data; or set {DATA_VARIABLE}")
    options = parser.parse_args()
    if options.data:
        os.environ[DATA_VARIABLE] = options.data
    for sampler in options.samplers:
        sizes, times = [], []
        for seed in options.seeds:
            began = time.process_time()
            draws, calls, ended, said = run(sampler, seed, options.evaluations)
            sizes.append(true_ess(draws))
            times.append(ended - began)
            print(
                f"{sampler} seed {seed}: {calls:,} calls, {times[-1]:.0f} s, true ESS {sizes[-1]:,.0f}. {said}",
                flush=True,
            )
        print(f"{sampler}: true ESS per CPU second {harmonic_mean(sizes) / mean(times):.1f}", flush=True)


if __name__ == "__main__":
    main()

"""How often the true log evidence lies within three reported errors, where the prior's support is awkward.

    python tests/benchmarks/evidence_coverage.py [--seeds N] [--budget EVALUATIONS]

Each posterior is a standard normal in three dimensions, whole or cut. Exits 1 if coverage is under 95%.
"""

import argparse
import sys

import numpy as np
from scipy import stats

import ptmpi

LOG_INTEGRAL = 1.5 * np.log(2 * np.pi)
COVERAGE = 0.95


def normal(x):
    return -0.5 * (x**2).sum(1)


def problems():
    """By name, a model and its exact log evidence."""
    box = dict.fromkeys("abc", stats.uniform(-10, 20))
    in_box = LOG_INTEGRAL - 3 * np.log(20)
    # With unlike priors, symmetry does not give the share that the constraint keeps.
    unlike = {"a": stats.norm(0, 3), "b": stats.uniform(-8, 24), "c": stats.uniform(-10, 20)}
    ordered_share = stats.uniform(-8, 24).expect(stats.norm(0, 3).cdf)
    return {
        "-inf on 60% of the prior": (
            ptmpi.Model(lambda x: np.where(x[:, 0] > 2, normal(x), -np.inf), box, vectorized=True),
            in_box + stats.norm.logsf(2),
        ),
        "constraint": (ptmpi.Model(normal, box, constraints=[("a", "b"), ("b", "c")], vectorized=True), in_box),
        "constraint, unlike priors": (
            ptmpi.Model(normal, unlike, constraints=[("a", "b")], vectorized=True),
            np.log(2 * np.pi / (np.sqrt(10) * 24 * 20) / 2 / ordered_share),
        ),
        "infinite bounds": (
            ptmpi.Model.from_log_posterior(
                normal, [(None, None), (None, None), (0, None)], start=[1, 1, 1], vectorized=True
            ),
            LOG_INTEGRAL - np.log(2),
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--budget", type=int, default=100_000)
    options = parser.parse_args()
    missed = False
    for name, (model, truth) in problems().items():
        by_method, converged = {}, 0
        for seed in range(options.seeds):
            result = ptmpi.sample(model, seed=seed, max_evaluations=options.budget, progress=False)
            converged += result.converged
            found = result.default_evidence
            for method, each in [("default", found.best), *((each.method, each) for each in found.estimates)]:
                by_method.setdefault(method, []).append((each.log_evidence - truth, each.error))
        print(f"{name}: {converged} of {options.seeds} converged")
        for method, rows in by_method.items():
            misses, errors = np.transpose(rows)
            covered, scatter = np.sum(np.abs(misses) <= 3 * errors), np.sqrt(np.mean((misses / errors) ** 2))
            print(f"  {method}: {covered} covered, median error {np.median(errors):.4f}, rms miss {scatter:.2f} errors")
            missed |= method == "default" and covered < COVERAGE * options.seeds
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

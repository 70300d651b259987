"""Work out a problem's known answer by importance sampling or quadrature. No Markov chain takes part.

An answer that exists keeps its values and gains only those that it lacks: delete its file to renew it.
The other standard problems' answers say in `method` how they were made.
"""

import argparse
import json

import numpy as np
from problems import PROBLEMS, Problem
from score import ANSWERS, LEVELS, answer, probe

CHUNK = 100_000


def weighted_draws(problem: Problem, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x, log_proposal = problem.propose(CHUNK, rng)
    log_weight = problem.log_prior(x) - log_proposal
    inside = np.isfinite(log_weight)
    return x[inside], log_weight[inside] + problem.log_likelihood(x[inside])


def by_importance(problem: Problem, draws: int) -> dict:
    """One chunk places the quantiles roughly; the rest measure the probability below them."""
    rng, chunks = np.random.default_rng(0), draws // CHUNK
    x, log_weight = weighted_draws(problem, rng)
    top, integer = log_weight.max(), list(problem.integer)
    quantiles = np.quantile(x, LEVELS, axis=0, weights=np.exp(log_weight - top), method="inverted_cdf")
    quantiles[:, integer] = np.rint(quantiles[:, integer]) + 0.5
    total, squares, below, modes = 0.0, 0.0, 0.0, np.zeros(100)
    for _ in range(chunks):
        x, log_weight = weighted_draws(problem, rng)
        weight = np.exp(log_weight - top)
        total, squares = total + weight.sum(), squares + weight @ weight
        below += np.array([weight @ (x < row) for row in quantiles])
        if problem.mode_of:
            modes += np.bincount(problem.mode_of(x), weight, len(modes))
    ess = total**2 / squares
    return {
        "log_evidence": top + np.log(total / (chunks * CHUNK)),
        "log_evidence_error": np.sqrt(max(1 / ess - 1 / (chunks * CHUNK), 0)),
        "reference_ess": round(ess),
        "method": f"importance sampling, {chunks * CHUNK:,} independent draws",
        "quantiles": quantiles.tolist(),
        "levels": (below / total).round(6).tolist(),
    } | ({"mode_weights": np.trim_zeros(modes / total, "b").tolist()} if problem.mode_of else {})


def by_quadrature(problem: Problem) -> dict:
    """The midpoint rule on two grids, extrapolated. The size of that correction is given as the error."""
    coarse, fine = problem.integrate(1), problem.integrate(2)
    quantiles, levels = [], []
    for edges, mass, fine_mass in zip(coarse.edges, coarse.masses, fine.masses, strict=True):
        below = np.array([mass.cumsum(), fine_mass.cumsum()[1::2]])
        nearest = np.abs(below[1] - LEVELS[:, None]).argmin(1)
        quantiles.append(edges[nearest + 1])
        levels.append(below[:, nearest])
    rough, level = np.transpose(levels, (1, 2, 0))
    correction, evidence_correction = (level - rough) / 3, (fine.log_evidence - coarse.log_evidence) / 3
    return {
        "log_evidence": fine.log_evidence + evidence_correction,
        "log_evidence_error": abs(evidence_correction),
        "reference_ess": round(1 / np.mean(correction**2 / (level * (1 - level)))),
        "method": "quadrature",
        "quantiles": np.transpose(quantiles).round(6).tolist(),
        "levels": (level + correction).round(5).tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known_ways = [name for name, build in PROBLEMS.items() if (problem := build()).propose or problem.integrate]
    parser.add_argument("problems", nargs="+", choices=known_ways)
    parser.add_argument("--draws", type=float, default=1e7)
    options = parser.parse_args()
    for name in options.problems:
        problem, path = PROBLEMS[name](), ANSWERS / f"{name}.json"
        found = by_quadrature(problem) if problem.integrate else by_importance(problem, int(options.draws))
        print(name, {key: value for key, value in found.items() if key not in ("quantiles", "levels")})
        if path.exists():
            found.pop("levels")  # They belong to the new quantiles.
            found |= answer(name)
        found.setdefault("probe", probe(problem, found))
        path.write_text("{\n" + ",\n".join(f' "{key}": {json.dumps(value)}' for key, value in found.items()) + "\n}\n")


if __name__ == "__main__":
    main()

"""Sample random hard posteriors with exact answers, and count the runs that are converged and wrong.

A posterior has 2 to 30 parameters, each uniform on (-10, 10), and is a normalised mixture, so that its weights and its
evidence are known. Its modes differ in width and may be curved. One may be a comb of aliases. The log likelihood may be
rounded, or clipped from below. A mode's basin is the share of the prior on which it is the highest thing.

Each finished run is added to the results file, and only missing runs are made. Numbers to 3300 were used in tuning.
"""

import argparse
import json
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from field import seed_range
from field_cases.exact import judge
from scipy import special, stats

import ptmpi

HALF_WIDTH = 10.0
LEAST_WEIGHT = 0.08
BASIN_EDGES = (1.0, 1e-2, 1e-3, 1e-4, 1e-5, 1e-7, 0.0)


@dataclass
class Blob:
    """A rotated normal law whose narrowest axis is bent along its widest. The bend keeps volumes."""

    mean: np.ndarray
    widths: np.ndarray
    rotation: np.ndarray
    bend: float

    def standardised(self, x):
        y = (x - self.mean) @ self.rotation
        y[:, 0] -= self._shift(y[:, -1])
        return y / self.widths

    def placed(self, z):
        y = z * self.widths
        y[:, 0] += self._shift(y[:, -1])
        return y @ self.rotation.T + self.mean

    def log_density(self, x, scale=1.0):
        log_volume = np.log(scale * self.widths * np.sqrt(2 * np.pi)).sum()
        return -(self.standardised(x) ** 2).sum(1) / (2 * scale**2) - log_volume

    def _shift(self, along):
        return self.bend * (along**2 / self.widths[-1] - self.widths[-1])


class Posterior:
    def __init__(self, number):
        rng = np.random.default_rng([2027, number])
        self.ndim = ndim = round(np.exp(rng.uniform(np.log(2), np.log(30))))
        chances = {"curved": 0.25, "aliases": 0.15, "rounded": 0.15, "floor": 0.15}
        self.features = [name for name, chance in chances.items() if rng.random() < chance]
        count = rng.integers(2, 4 if "aliases" in self.features else 7)
        self.weights = LEAST_WEIGHT + (1 - count * LEAST_WEIGHT) * rng.dirichlet(np.ones(count))
        self.log_evidence = -ndim * np.log(2 * HALF_WIDTH)
        # A floor holds a millionth of the evidence.
        self.floor = self.log_evidence - 14 if "floor" in self.features else -np.inf
        self.peaks = None
        self.blobs = [self._blob(rng) for _ in range(count)]
        if "aliases" in self.features:
            self._make_comb(rng)

    def _blob(self, rng):
        # The volumes of modes differ by up to 1e4, and the axes of one by up to 10.
        widest = 0.6 * 10 ** -rng.uniform(0, 4 / self.ndim)
        widths = np.geomspace(widest / 10 ** rng.random(), widest, self.ndim)
        bend = rng.uniform(0.1, 0.4) * ("curved" in self.features)
        return Blob(rng.uniform(-5, 5, self.ndim), widths, stats.ortho_group.rvs(self.ndim, random_state=rng), bend)

    def _make_comb(self, rng):
        """The first parameter has 30 to 3,000 peaks, of which a few are heavy. The others follow the first blob."""
        cells = round(10 ** rng.uniform(1.5, 3.5))
        self.spacing, self.peaks = 2 * HALF_WIDTH / cells, rng.choice(cells, len(self.weights), replace=False)
        light = rng.normal(0, 2, cells)
        self.log_weights = light - special.logsumexp(light) + np.log(1e-3)
        self.log_weights[self.peaks] = np.log(self.weights)
        blob = self.blobs[0]
        rotation = stats.ortho_group.rvs(self.ndim - 1, random_state=rng) if self.ndim > 2 else np.eye(1)
        self.blobs = [Blob(blob.mean[1:], blob.widths[1:], rotation, blob.bend * (self.ndim > 2))]

    def _cells(self, x):
        place = (x[:, 0] + HALF_WIDTH) / self.spacing
        cell = place.astype(int).clip(0, len(self.log_weights) - 1)
        return cell, place - cell - 0.5

    def _terms(self, x):
        return np.log(self.weights) + np.column_stack([blob.log_density(x) for blob in self.blobs])

    def exact_log_likelihood(self, x):
        if self.peaks is None:
            return np.logaddexp.reduce(self._terms(x), axis=1)
        cell, offset = self._cells(x)
        peak = -32 * offset**2 - np.log(self.spacing / 8 * np.sqrt(2 * np.pi))
        return self.log_weights[cell] + peak + self.blobs[0].log_density(x[:, 1:])

    def log_likelihood(self, x):
        values = np.maximum(self.exact_log_likelihood(x), self.floor)
        return values.round(2) if "rounded" in self.features else values

    def membership(self, x):
        """(point, mode): the chance that the point belongs to the mode."""
        if self.peaks is None:
            return special.softmax(self._terms(x), axis=1)
        return self._cells(x)[0][:, None] == self.peaks

    def smallest_basin(self, draws=4000):
        """By importance sampling from the prior and from each mode at many scales."""
        rng, scales, basins = np.random.default_rng(0), np.geomspace(1, 1000, 13), []
        for mode in range(len(self.weights)):
            blob = self.blobs[mode * (self.peaks is None)]
            size = draws, len(blob.mean)
            x = np.vstack(
                [rng.uniform(-HALF_WIDTH, HALF_WIDTH, size), *(blob.placed(s * rng.normal(size=size)) for s in scales)]
            )
            log_prior = -size[1] * np.log(2 * HALF_WIDTH)
            densities = [np.full(len(x), log_prior), *(blob.log_density(x, scale) for scale in scales)]
            weight = np.exp(log_prior - special.logsumexp(densities, axis=0) + np.log(len(densities)))
            if self.peaks is not None:
                x = np.column_stack([(self.peaks[mode] + rng.random(len(x))) * self.spacing - HALF_WIDTH, x])
                weight /= len(self.log_weights)
            highest = (self.membership(x).argmax(axis=1) == mode) & (self.exact_log_likelihood(x) > self.floor)
            basins.append(np.mean(weight * (highest & (np.abs(x) < HALF_WIDTH).all(axis=1))))
        return float(min(basins))

    def model(self):
        return ptmpi.Model(
            self.log_likelihood, [stats.uniform(-HALF_WIDTH, 2 * HALF_WIDTH)] * self.ndim, vectorized=True
        )

    def check(self, result):
        seen = self.membership(result.draws.reshape(-1, self.ndim)).mean(axis=0)
        shares = {f"mode {mode}": pair for mode, pair in enumerate(zip(seen, self.weights, strict=True))}
        return judge(result, self.log_evidence, shares=shares)


def run(number, **options):
    posterior, began = Posterior(number), time.process_time()
    result = ptmpi.sample(posterior.model(), seed=number, progress=False, **options)
    right, figure = posterior.check(result)
    return {
        "number": number,
        "ndim": posterior.ndim,
        "features": posterior.features,
        "basin": posterior.smallest_basin(),
        "bound": result.verdict.ruled_out,
        "kind": ("right" if right else "wrong") if result.converged else "unconverged",
        "calls": result.evaluations,
        "seconds": time.process_time() - began,
        "figure": figure,
    }


def table(records):
    def row(title, chosen):
        kinds = [record["kind"] for record in chosen]
        counts = " | ".join(str(kinds.count(kind)) for kind in ("right", "unconverged", "wrong"))
        calls = np.median([record["calls"] for record in chosen])
        return f"| {title} | {len(chosen)} | {counts} | {kinds.count('wrong') / len(chosen):.1%} | {calls:,.0f} |"

    groups = {
        f"{low:g} to {high:g}": [record for record in records if low <= record["basin"] < high]
        for high, low in pairwise(BASIN_EDGES)
    }
    groups["Above the verdict's bound"] = [record for record in records if record["basin"] >= (record["bound"] or 1)]
    header = "| Smallest basin | Runs | Right | Unconverged | Converged and wrong | Share | Median calls |"
    rows = [row(title, chosen) for title, chosen in (groups | {"All": records}).items() if chosen]
    return "\n".join([header, "|---" + "|--:" * 6 + "|", *rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--numbers", type=seed_range, default=range(1, 301), metavar="N-M", help="default: 1-300")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("random_posteriors.jsonl"))
    parser.add_argument("--cap", type=int, help="give up at this many calls, rather than at the default's 20 million")
    options = parser.parse_args()
    stops = {"ess": 4000, "max_evaluations": options.cap} if options.cap else {}

    def stored():
        lines = options.results.read_text().splitlines() if options.results.exists() else []
        return [record for record in map(json.loads, lines) if record["number"] in options.numbers]

    for number in sorted(set(options.numbers) - {record["number"] for record in stored()}):
        line = json.dumps(run(number, **stops))
        with options.results.open("a") as results:
            print(line, file=results)
    print(table(stored()))


if __name__ == "__main__":
    main()

"""The heuristics for thin ridges. Those on gj504 need its data."""

from types import SimpleNamespace

import field
import numpy as np

from ptmpi.core.randomness import Randomness
from ptmpi.core.target import Target
from ptmpi.proposals.ridges.annealing import Annealing
from ptmpi.proposals.ridges.fit import networks_of
from ptmpi.proposals.ridges.learner import BATCH
from ptmpi.proposals.ridges.projection import Projection
from ptmpi.transforms import Reparameterisation

from .ablation import Ablation


class Counting(Target):
    calls = 0

    def _record(self, points, rows, faults):
        self.calls += len(rows)


@np.errstate(all="ignore")
def orbit_tail():
    """Annealing alone, on gj504. Then the calls that projected draws need to take a walker out of the top 5% of sma."""
    from field_cases import gj504

    model, rng = gj504.model(), np.random.default_rng(0)
    space, target, annealing = Reparameterisation(model), Counting(model), Annealing(BATCH * model.ndim)
    setup = SimpleNamespace(
        model=model,
        evaluate=target.evaluate,
        random=Randomness(3),
        spread=lambda fit, tasks: [fit(None, t) for t in tasks],
    )
    while not annealing.is_done and target.calls < 1_500_000:
        annealing.advance(space, setup)
    x, weight = gj504.weighted_draws(2)
    edge = np.quantile(x[:, 0], 0.95, weights=weight, method="inverted_cdf")
    weight *= x[:, 0] > edge
    walkers = target.evaluate(x[rng.choice(len(x), 1000, p=weight / weight.sum())])
    maps, learning, stays = (
        [each for each in networks_of(annealing.proposal) if each.thin],
        target.calls,
        np.ones(1000, bool),
    )
    for scan in range(60 * bool(maps)):
        projection, (z, noise, own_z) = (
            Projection(maps[scan % len(maps)], space, target.evaluate, 1),
            rng.normal(size=(3, 1000, 8)),
        )
        new, there = projection.draw(z, noise, stays)
        here = projection.log_density(walkers.x, own_z, new.feasible)
        moves = np.log(rng.random(1000)) < new.log_density() - walkers.log_density() + here - there
        walkers.table[moves] = new.table[moves]
        stays &= walkers.x[:, 0] > edge
    calls = (target.calls - learning) / 1000 if maps else np.inf
    # An independent draw costs about 2.7 times as much, and a run has 2,500,000 calls left for 4,000 of them.
    return calls < 230 and learning < 1_000_000, f"{calls:.0f} calls to leave the tail, {learning:,} to learn"


def whole_run(name, most_calls, **settings):
    def case():
        outcome = field.run(name, 1, settings)
        return outcome.kind == "RIGHT" and outcome.calls < most_calls, f"{outcome.kind} at {outcome.calls:,} calls"

    return case


def of(module, attribute, replacement, name, case=orbit_tail):
    return Ablation(name, f"ptmpi.proposals.ridges.{module}", attribute, replacement, case)


ring = whole_run("thin_ring", 1_000_000, RING=True)

ABLATIONS = [
    of(
        "moves",
        "CALL_ODDS",
        0,
        "The projected move",
        whole_run("gj504", 4_000_000, ess=4000, max_evaluations=4_000_000),
    ),
    of("annealing", "FAIR_EFFICIENCY", 0, "Projected points in annealing"),
    of("annealing", "FAIR_EFFICIENCY", np.inf, "No projected points, and a free rise of β, after a fair batch", ring),
    of("annealing", "POOR_RISE", np.inf, "A slow rise of β after a poor batch"),
    of("annealing", "POOLED_BATCHES", 1, "Pooled batches"),
    of("annealing", "ORDER_STAGES", 1000, "Choosing the order while β rises"),
    of("annealing", "MAPS", 1, "Several maps", ring),
    of("annealing", "LAST_STAGES", 1, "Further stages at β = 1"),
    of("fit", "BLUR", 0, "Blurring the draws along the ridge"),
    of("autoregressive", "MOST_PAIRED_ANGLES", 0, "Sums and differences of angles"),
    of(
        "autoregressive",
        "MOST_DRIFT",
        np.inf,
        "Fresh networks after a drift",
        whole_run("thin_ring", 1_000_000, RING=True, SPREAD=1e5),
    ),
    of("training", "STEP_NATS", np.inf, "Smaller steps for thinner laws", ring),
]

"""What rank 0 does before the first round and between rounds: search, tune, and lay the walkers out."""

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.parts import Goal, RoundReport, Setup, State, Tuner, walk
from ptmpi.core.points import Points
from ptmpi.core.randomness import Randomness
from ptmpi.core.records import decode, encode
from ptmpi.core.saved import Saved, other_version, rebuilt
from ptmpi.core.target import Target
from ptmpi.driver.coordinator import Coordinator
from ptmpi.driver.history import snapshot_stride
from ptmpi.driver.ledger import WITNESSES, Ledger, check_unchanged
from ptmpi.driver.model_checks import check_model
from ptmpi.driver.options import MAX_REPLICAS, RunOptions
from ptmpi.driver.origin import Origin, evaluate_start, read_origin
from ptmpi.driver.position import Position
from ptmpi.driver.sampler import Sampler
from ptmpi.errors import InputError
from ptmpi.ranks.single import Spread
from ptmpi.tempering.starts import nearest_walkers

# About what it costs to send out a batch and to collect it.
SPREAD_SECONDS = 3e-4
# With fewer, a rank often has only proposals that fall outside the prior, or waits on another's one long call.
WALKERS_TO_FILL_A_RANK = 4
MAX_CHAINS = 1000
MAX_WALKER_VALUES = 2**28


def _evaluate_share(target: Target, task: tuple[np.ndarray, bool]) -> tuple[np.ndarray, int, list[np.ndarray]]:
    table = target.evaluate(task[0], gradient=task[1]).table
    evaluations, nans = target.take_tally()
    return table, evaluations, [x for _, x in nans]


class Director:
    """`walkers` is the table of all walkers, as the driver last gathered it or as it is to hand it out."""

    def __init__(self, sampler: Sampler, target: Target, options: RunOptions, goal: Goal, ranks: int) -> None:
        self.sampler, self.target, self.options, self.goal, self.ranks = sampler, target, options, goal, ranks
        self.position = Position()
        self.coordinator = Coordinator()
        self.coordinator.state = {}
        self.ledger = Ledger(target.model, target.width)
        self.walkers = np.empty((0, target.width))
        self.history: list[np.ndarray] = []
        self.origin: Origin | None = None

    def setup(self, spread: Spread, random: Randomness, counted: bool = True) -> Setup:
        def evaluate(x: np.ndarray, gradient: bool = False) -> Points:
            if (count := self._shares_for(len(x))) > 1:
                shares = spread(_evaluate_share, [(share, gradient) for share in np.array_split(x, count)])
            else:
                shares = [_evaluate_share(self.target, (x, gradient))]
            points = self.target.points(np.concatenate([table for table, _, _ in shares]))
            if counted:
                nans = [x for _, _, positions in shares for x in positions]
                self.position.evaluations += sum(count for _, count, _ in shares)
                self.ledger.state["nans"] += len(nans)
                self.ledger.note_nans(self.position.scan, [-1] * len(nans), nans)
                self.ledger.note_witnesses(points)
            return points

        random.start_scan(self.position.scan)
        model, ledger, origin = self.target.model, self.ledger, self.origin
        setup = Setup(
            model,
            self.goal,
            random,
            evaluate,
            spread,
            lambda: self.position.evaluations,
            ledger.warn,
            self.options.start_tries,
        )
        setup.start = None if origin is None else origin.x[origin.layout.of_chain(0)]
        if self.position.chains:
            setup.betas, setup.replicas = self.sampler.ladder.betas, self.position.replicas
        return setup

    def _shares_for(self, points: int) -> int:
        """Among how many ranks to deal a batch. One will do if its node can take the batch, or if that is quicker."""
        target, useful = self.target, min(self.ranks, points)
        quick = not target.model.vectorized and points * target.seconds_per_call < 2 * SPREAD_SECONDS
        return 1 if quick or useful <= target.ranks_at_hand else useful

    def open(self, spread: Spread, random: Randomness) -> None:
        """Begin a new run, as far as it takes to know that the model and the start work."""
        model = self.target.model
        start = model.start if self.options.start is None else self.options.start
        if start is not None:
            self.origin = read_origin(start, model)
        elif self.options.init == "user_supplied":
            raise InputError('init = "user_supplied" needs a `start`')
        setup = self.setup(spread, random)
        if self.options.start is not None and setup.start is not None:
            evaluate_start(setup.start, setup)
        for _, part in walk(self.sampler.search):
            part.prepare(setup)
        if not self.sampler.search.busy:
            self.next_round(setup)

    def next_round(self, setup: Setup) -> None:
        """Once the search is over: build the sampler, or tune it on the round just ended, and plan what follows."""
        position, sampler = self.position, self.sampler
        # Those listed act in their order, since one may change the ladder for the next.
        tuners = [part for _, part in walk([sampler.tuners, sampler]) if isinstance(part, Tuner)]
        if not position.chains:
            self._build(setup)
        old_betas = sampler.ladder.betas
        if self.history:
            report = self.report()
            check_model(report, setup)
            for tuner in tuners:
                tuner.after_round(report, setup)
                setup.betas = sampler.ladder.betas
        coming = sampler.schedule.next_round(setup, tuners, position.scan, position.round_cost, self.options.warmup)
        if not coming.tuning:
            for tuner in tuners:
                tuner.after_tuning(setup)
        self._lay_out(old_betas)

        position.round += 1
        position.round_start, position.round_end = position.scan, position.scan + coming.scans
        position.round_cost, position.round_end_evaluations = 0, coming.evaluations
        position.tuning, position.between_rounds = coming.tuning, False

    def report(self) -> RoundReport:
        position, coordinator = self.position, self.coordinator
        return RoundReport(
            position.round,
            position.scan - position.round_start,
            position.round_cost,
            position.layout,
            self.sampler.ladder.betas,
            self.target.points(np.array(self.history)),
            snapshot_stride(position, self.target.width),
            coordinator.acceptance(self.sampler.kernel.moves),
            coordinator.swap_probability,
            coordinator.state["round_trips"],
        )

    def restart_counts(self, source: np.ndarray | slice = slice(None)) -> None:
        descending = self.coordinator.state["descending"][source]
        self.coordinator.restart(self.position.layout, len(self.sampler.kernel.moves), descending)

    def _build(self, setup: Setup) -> None:
        sampler, position, seen = self.sampler, self.position, {id(part) for _, part in walk(self.sampler.search)}
        for _, part in walk(sampler.ladder, seen=seen):
            part.prepare(setup)
        setup.betas, chains = sampler.ladder.betas, len(sampler.ladder.betas)
        replicas = self.options.replicas
        if not isinstance(replicas, int):
            wanted = self.ranks * WALKERS_TO_FILL_A_RANK if replicas == "fill" and self.ranks > 1 else 1
            needed = -(-wanted // (chains + sampler.ladder.cold_walkers - 1))
            replicas = max(sampler.default_replicas(setup), min(needed, MAX_REPLICAS))
        setup.replicas = position.replicas = replicas
        position.chains, position.cold_walkers = chains, sampler.ladder.cold_walkers
        self._check_size(position.layout)
        for _, part in walk(sampler, seen=seen):
            part.prepare(setup)
        self.walkers = self._first_walkers(setup, position.layout)
        self.coordinator.state = {"descending": np.zeros(len(self.walkers), bool)}

    def _check_size(self, layout: Layout) -> None:
        if layout.chains > MAX_CHAINS:
            raise InputError(f"the ladder has {layout.chains:,} chains; the limit is {MAX_CHAINS:,}")
        if layout.walkers * self.target.width > MAX_WALKER_VALUES:
            raise InputError(
                f"{layout.walkers:,} walkers of {self.target.model.ndim:,} parameters are past the limit of "
                f"{MAX_WALKER_VALUES:,} values: use fewer replicas or chains"
            )

    def _first_walkers(self, setup: Setup, layout: Layout) -> np.ndarray:
        origin, init = self.origin, self.options.init
        everywhere = origin is not None and (init == "user_supplied" or (init is None and origin.is_run))
        given = layout.walkers if everywhere else 0 if origin is None else layout.of_chain(0).stop
        table = np.empty((layout.walkers, self.target.width))
        if given < layout.walkers:
            own = self.sampler.start.points(setup, layout) if init is None else setup.feasible_draws(len(table), "init")
            table[:] = own.table[np.arange(len(table)) % len(own)]
        if origin is not None:
            x = origin.x[nearest_walkers(layout, setup.betas, origin.layout, origin.betas)[:given]]
            table[:given] = evaluate_start(x, setup).table
        return table

    def _lay_out(self, old_betas: np.ndarray) -> None:
        """Carry the walkers over to the ladder as the tuners have left it."""
        position, ladder, old = self.position, self.sampler.ladder, self.position.layout
        position.chains, position.cold_walkers = len(ladder.betas), ladder.cold_walkers
        layout, source = position.layout, np.arange(old.walkers)
        if layout != old or ladder.betas is not old_betas:
            self._check_size(layout)
            source = nearest_walkers(layout, ladder.betas, old, old_betas)
            self.walkers = self.walkers[source]
        # Further cold walkers start from earlier snapshots rather than as copies of the present ones.
        added = np.arange(old.of_chain(0).stop, layout.of_chain(0).stop)
        if len(added) and self.history:
            snapshots = np.linspace(0, len(self.history) - 1, len(added), endpoint=False).astype(int)
            self.walkers[added] = [self.history[shot][source[new]] for shot, new in zip(snapshots, added, strict=True)]
        self.history = []
        self.restart_counts(source)

    def save(self) -> State:
        state = {
            "position": vars(self.position).copy(),
            "goal": vars(self.goal).copy(),
            "walkers": self.walkers,
            "history": np.array(self.history),
            "coordinator": self.coordinator.state,
            "ledger": self.ledger.state,
            "parts": {name or "sampler": encode(part.state) for name, part in walk(self.sampler)},
        }
        if self.origin is not None and not self.position.chains:
            x, layout, betas, is_run = self.origin
            sizes = np.array([layout.chains, layout.replicas, layout.cold_walkers])
            state["origin"] = {"x": x, "sizes": sizes, "betas": betas, "is_run": is_run}
        return state

    def restore(self, state: State, spread: Spread, random: Randomness) -> None:
        """Take up a saved run, if the model is still the same."""
        state, parts = Saved(state), {name or "sampler": part for name, part in walk(self.sampler)}
        self.position, self.goal = rebuilt(Position, state["position"]), rebuilt(Goal, state["goal"])
        self.walkers, self.history = state["walkers"], list(state["history"])
        self.coordinator.state, self.ledger.state = state["coordinator"], state["ledger"]
        for name, part in parts.items():
            part.state = decode(state["parts"][name])
        if unknown := sorted(state["parts"].keys() - parts.keys()):
            raise other_version(f"has the unknown part {unknown[0]}")
        if origin := state.get("origin"):
            self.origin = Origin(origin["x"], Layout(*origin["sizes"].tolist()), origin["betas"], origin["is_run"])
        table = self.walkers if len(self.walkers) else self.ledger.state["witnesses"]
        chosen = np.unique(np.linspace(0, len(table) - 1, WITNESSES).astype(int))
        check_unchanged(self.target.points(table[chosen]), self.setup(spread, random, counted=False))

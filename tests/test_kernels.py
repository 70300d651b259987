"""Every kernel keeps exact draws exact, and mixes. A new kernel joins with one line in KERNELS."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from exact_draws import CHANCE_LIMIT, Rig, awkward, curved, dependent_pairs, funnel, many_parameters, two_curves
from scipy import stats

from ptmpi import Jump, Model, Sampler, samplers
from ptmpi.core.layout import Layout
from ptmpi.core.parts import walk
from ptmpi.core.points import Walkers
from ptmpi.core.randomness import Randomness
from ptmpi.kernels import hamiltonian
from ptmpi.kernels.coupling import Coupling
from ptmpi.kernels.delayed_acceptance import DelayedAcceptance
from ptmpi.kernels.delayed_rejection import DelayedRejection
from ptmpi.kernels.hamiltonian import Hamiltonian
from ptmpi.kernels.jumps import JumpProposal
from ptmpi.kernels.metropolis import Metropolis, Offer
from ptmpi.kernels.random_walk import RandomWalk
from ptmpi.proposals import density, pairs
from ptmpi.proposals.density import Density, Terms
from ptmpi.proposals.fitting import IDENTITY
from ptmpi.proposals.margins import Margins
from ptmpi.proposals.mixture import Components, choose
from ptmpi.proposals.moves import FittedMoves
from ptmpi.proposals.transport import Transport
from ptmpi.proposals.triangular import Triangular
from ptmpi.tempering.ladders import Ladder, LadderState
from ptmpi.transforms import Unbounded


def stretch(x, beta, rng):
    factor = rng.normal(0.2, 0.5)
    return x * np.exp(factor), factor - 2 * 0.2 * factor / 0.5**2


def hop(x, beta, rng):
    return x + np.array([2 * rng.integers(2) - 1, 9 * rng.standard_normal()]), 0.0


SLOPED = {"vectorized": True, "gradient": True}
WIDTHS = [0.3, 0.8, 0.8, 1.5, 0.6, 1.2]
JUMPS = [Jump(stretch, 0.3, "scale"), Jump(hop, 0.3, ["count", "phase"])]


class ThreeChains(Ladder):
    def prepare(self, setup):
        self.state = LadderState(np.array([1, 0.3, 0]))


def tempered(name, **options):
    """On a cold chain, a warm one and the prior."""
    return replace(samplers.build(name, **({"surrogate": "none"} | options)), ladder=ThreeChains())


def always_screened(sampler):
    """A poor surrogate would soon be dropped."""
    for _, part in walk(sampler := sampler.suited_to(awkward())):
        if isinstance(part, DelayedAcceptance):
            part.after_round = lambda report, setup: None
    return replace(sampler, adjustments=())


# The sampler that holds the kernel, and the scans in which copies of one point must spread over the posterior.
KERNELS = {
    "normal walk": (lambda: tempered("parallel"), 300),
    "Student walk": (lambda: tempered("rwmh", step="student", adapt=False, scale=0.4), 800),
    "uniform walk": (lambda: tempered("rwmh", step="uniform", adapt=False, widths=3 * np.array(WIDTHS)), 700),
    "adaptive and fixed walk": (lambda: tempered("apt", fixed_share=0.3), 300),
    "independent normal": (lambda: tempered("imh", step="normal", widths=WIDTHS), 300),
    "independent Student": (lambda: tempered("imh", widths=WIDTHS), 200),
    "delayed rejection": (lambda: tempered("dram", shrink=1.5), 400),
    "slice": (lambda: tempered("slice"), 10),
    "short slice": (lambda: tempered("slice", widths=[0.2, 1, 1, 9, 1, 1], max_steps=3), 30),
    "rotated slice": (lambda: tempered("slice", rotated=True), 10),
    "Langevin": (lambda: tempered("lmc"), 300),
    "Hamiltonian": (lambda: tempered("lmc", max_leaps=5), 200),
    "jumps": (lambda: tempered("parallel", jumps=JUMPS), 250),
    "poor surrogate": (lambda: always_screened(tempered("rwmh", adapt=False, surrogate="model", widths=WIDTHS)), 1000),
    "fitted surrogate": (lambda: tempered("parallel", surrogate="fitted"), 400),
    "auto": (lambda: samplers.auto(chains=3, groups=[["lower", "upper"]], surrogate="none"), 60),
}
WARMUP = {"fitted surrogate": 600, "slice": 15, "short slice": 1, "rotated slice": 25}
CENTRE = [0.3, -0.4, 0.4, 0.3, 1.2, 2]


@cache
def rig_of(name):
    start = CENTRE if name.startswith("independent") else None
    return Rig(KERNELS[name][0](), awkward(), warmup=WARMUP.get(name, 100), start=start)


def assert_exact(rig, repeats, replicas=3000, unused=("relabel", "funnel", "pairs")):
    turns = rig.turns(repeats)
    assert set(turns) == set(rig.kernel.moves) - {*unused, "projected"}  # test_ridges.py has that one
    for move, scans in turns.items():
        drift, moved = rig.drift(scans, replicas)
        assert drift < CHANCE_LIMIT, move
        assert moved.mean() > 0.05, move


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_is_exact_and_mixes(name, monkeypatch):
    monkeypatch.setattr(pairs, "may_help", lambda *_: True)
    rig, scans = rig_of(name), KERNELS[name][1]
    repeats = 2 if scans < 50 else 6
    assert_exact(rig, repeats, unused=("relabel", "funnel"))
    assert rig.distance_after(0) > CHANCE_LIMIT > rig.distance_after(scans)
    # The check has the power to see this very kernel aim at a temperature twice too high.
    everywhere = np.ones(len(rig.betas), bool)
    assert rig.drift([(scan, everywhere) for scan in range(max(1, scans // 20))], 1500, heat=2)[0] > CHANCE_LIMIT


def test_the_screens_above_are_in_use():
    for name in ("poor surrogate", "fitted surrogate"):
        assert rig_of(name).kernel.screen.state.trusted[:2].all()


def curved_terms(side, weights, dof):
    """For one mode of `two_curves`: a map with all three stages, and two components behind it."""
    rng, linear = np.random.default_rng(1), Triangular.linear(np.array([0, 0, side]), np.diag([1, 1, 4.0]))
    coefficients = rng.normal(0, 0.03, linear.coefficients.shape) * linear.earlier[:, None]
    coefficients[(linear.left == 0) & (linear.right == 0), 0, 1], coefficients[0, 1, 1] = side, -2
    skewed = Margins.shaping(np.ones(3), np.array([0.1, 0, 0]))
    transport = Transport(skewed, linear.with_coefficients(coefficients), replace(skewed, power=np.full((1, 3), 0.8)))
    return Terms(transport, Components(np.array(weights), rng.normal(0, 0.4, (2, 3)), np.array([np.eye(3)] * 2)), dof)


def test_the_moves_of_auto_are_exact_with_a_map_for_each_mode(monkeypatch):
    rig = Rig(samplers.auto(chains=4), two_curves(), warmup=40)
    plain = Terms(IDENTITY, Components(np.array([0.15]), np.zeros((1, 3)), np.eye(3)[None]), 4)
    terms = [curved_terms(1, [0.1, 0.2], 6), plain, curved_terms(-1, [0.4, 0.15], 30)]
    rig.kernel.proposal.state.cold_density = Density.of(terms, np.empty(0))
    assert_exact(rig, 6)

    # Drawing terms by other weights than their densities have is caught.
    monkeypatch.setattr(density, "choose", lambda edges, uniform: choose(edges, uniform**3))
    for move in ("independent", "Crank-Nicolson"):
        assert rig.drift(rig.turns(12)[move])[0] > CHANCE_LIMIT


def test_the_moves_of_auto_are_exact_with_label_switching(monkeypatch):
    monkeypatch.setattr(pairs, "may_help", lambda *_: True)
    assert_exact(Rig(samplers.auto(chains=4), curved(), warmup=40), 6, unused=("funnel",))


def test_the_moves_of_auto_are_exact_with_an_odd_number_of_dependent_pairs(monkeypatch):
    monkeypatch.setattr(pairs, "may_help", lambda *_: True)
    assert_exact(Rig(samplers.auto(chains=3), dependent_pairs()), 4, unused=("relabel", "funnel"))


def test_the_moves_of_auto_are_exact_in_a_funnel(monkeypatch):
    monkeypatch.setattr(pairs, "may_help", lambda *_: False)
    assert_exact(Rig(samplers.auto(chains=3), funnel(), warmup=60), 6, unused=("relabel", "pairs"))


def test_the_moves_of_auto_are_exact_with_many_parameters(monkeypatch):
    monkeypatch.setattr(pairs, "may_help", lambda *_: True)
    assert_exact(Rig(samplers.auto(chains=3), many_parameters(0.5), warmup=30), 2, 600, unused=("relabel", "funnel"))


@pytest.mark.parametrize("model", [awkward, two_curves])
def test_a_proposal_has_the_same_bits_whichever_rows_a_rank_holds(model):
    rig = Rig(samplers.auto(chains=5, surrogate="none"), model(), warmup=60)
    moves = next(part for _, part in walk(rig.kernel) if isinstance(part, FittedMoves))
    table, layout = rig.exact(5).table, Layout(5, 5)

    def proposed(rows, scan):
        (source := Randomness(1)).walkers = layout.walkers
        source.start_scan(scan)
        with np.errstate(all="ignore"):
            return moves.propose(
                Walkers(rig.target.points(table[rows.start * 5 : rows.stop * 5]), layout, rows, source)
            ).x

    for scan in range(40):
        parts = [proposed(range(first, stop), scan) for first, stop in [(0, 2), (2, 3), (3, 5)]]
        assert np.array_equal(np.concatenate(parts), proposed(range(5), scan), equal_nan=True)


def test_trajectories_follow_the_axes_of_a_thin_mode_with_many_parameters():
    rig = Rig(samplers.lmc(max_leaps=8, cold_walkers=2), many_parameters(100), warmup=50)
    assert rig.kernel.state.metric.axes.size
    drift, moved = rig.drift(rig.turns(4)["Hamiltonian"], 250)
    assert drift < CHANCE_LIMIT and moved.mean() > 0.9 and rig.kernel.state.step_size[0] > 0.2


def with_a_coupling(rig):
    """A strong one, of two hyperparameters, for all chains but the last."""
    rng, ndim = np.random.default_rng(0), rig.model.ndim
    moved = (np.arange(ndim) > 1) & ~rig.model.periodic & ~rig.model.integer
    coefficients = rng.normal(0, 0.08, (3, 8, ndim)) * moved
    state = next(part for _, part in walk(rig.kernel) if isinstance(part, Hamiltonian)).state
    state.coupling = Coupling(np.arange(2), np.zeros(2), np.ones(2), *coefficients, np.array([0.5, -0.3]), np.ones(2))
    state.coupled[:-1], state.step_size[:], state.refined_share = True, 0.4, 0.5
    return state


def test_trajectories_are_exact_with_a_coupling(monkeypatch):
    rig = Rig(tempered("lmc", max_leaps=5), awkward(), warmup=20)
    with_a_coupling(rig)
    turns = rig.turns(5)["Hamiltonian"]
    drift, moved = rig.drift(turns)
    assert drift < CHANCE_LIMIT and moved.mean() > 0.5
    monkeypatch.setattr(Coupling, "backward", changed(Coupling.backward, lambda mapped, *_: (mapped[0], 0 * mapped[1])))
    assert rig.drift(turns)[0] > CHANCE_LIMIT


def test_a_trajectory_that_diverges_one_way_is_refused_the_other_way_too(monkeypatch):
    rig = Rig(
        samplers.lmc(max_leaps=3), Model(lambda x: (-(x[:, 0] ** 4), -4 * x**3), [stats.norm()], **SLOPED), warmup=20
    )
    monkeypatch.setattr(hamiltonian, "DIVERGENT_ENERGY", 0.1)
    rig.kernel.state.step_size[:] = 1.0
    turns = rig.turns(6)["Hamiltonian"]
    assert rig.drift(turns, 20_000)[0] < CHANCE_LIMIT
    rig.kernel.state.is_frozen = False
    assert rig.drift(turns, 20_000)[0] > CHANCE_LIMIT


def test_the_proposal_from_gradients_is_exact_with_a_coupling():
    rig = Rig(samplers.auto(chains=3, search="local"), many_parameters(0.5), warmup=40, start=np.full(210, 0.5))
    tuning = rig.kernel.kernels[0].proposal.state
    (part,) = tuning.cold_density.parts
    coupling = with_a_coupling(rig).coupling
    coupling = coupling._replace(
        **{name: getattr(coupling, name) / 8 for name in ("pivot", "log_scale", "shift", "skew")}
    )
    part = replace(part, transport=replace(part.transport, coupling=coupling))
    tuning.cold_density = replace(tuning.cold_density, parts=(part,))
    drift, moved = rig.drift(rig.turns(4)["independent"], 1000)
    assert drift < CHANCE_LIMIT and moved[:1000].mean() > 0.2


def changed(method, change):
    return lambda *arguments: change(method(*arguments), *arguments)


def without_ratio(offer, *_):
    return offer._replace(log_ratio=0.0)


def clipped(offer, walk, _):
    return Offer(offer.x.clip(walk.model.low, walk.model.high - 1e-9))


def flat(mapped, *_):
    return mapped[0], 0.0


def uncorrected(kernel, walkers, target):
    """Accepts what passes the screen by the whole ratio once more."""
    offer = kernel.proposal.propose(walkers)
    first = kernel.screen.log_ratio(walkers, target.locate(offer.x), 0.0)
    refused = walkers.random.log_uniform("screen") > first
    kernel = Metropolis(type("Fixed", (RandomWalk,), {"propose": lambda *_: offer})())
    walkers.active[refused] = False
    return STEP(kernel, walkers, target)


STEP = Metropolis.step
MISTAKES = {
    "steps clipped to the bounds": ("normal walk", RandomWalk, "propose", changed(RandomWalk.propose, clipped)),
    "a jump's ratio left out": ("jumps", JumpProposal, "propose", changed(JumpProposal.propose, without_ratio)),
    "no Jacobian": ("Langevin", Unbounded, "backward", changed(Unbounded.backward, flat)),
    "no correction for the screen": ("poor surrogate", Metropolis, "step", uncorrected),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_broken_kernel_fails(mistake, monkeypatch):
    name, kind, method, broken = MISTAKES[mistake]
    rig = rig_of(name)
    turns = rig.turns(6)
    monkeypatch.setattr(kind, method, broken)
    assert max(rig.drift(scans)[0] for scans in turns.values()) > CHANCE_LIMIT


def test_the_second_try_of_delayed_rejection_needs_its_whole_ratio(monkeypatch):
    """In one dimension, where the two tries overlap enough for it to matter."""
    model = Model(lambda x: -np.abs(x[:, 0]), [stats.norm(0, 3)], vectorized=True)
    rig = Rig(samplers.dram(widths=1.5, shrink=1.2, adapt=False), model, warmup=0)
    turns = rig.turns(10)["delayed rejection"]
    assert rig.drift(turns, 50_000)[0] < CHANCE_LIMIT
    monkeypatch.setattr(DelayedRejection, "_log_path_ratio", lambda *_: 0.0)
    assert rig.drift(turns, 50_000)[0] > CHANCE_LIMIT


def test_a_kernel_alone_is_a_sampler():
    rig = Rig(Sampler(Metropolis(RandomWalk())), awkward())
    assert rig.betas.tolist() == [1] and rig.drift(rig.turns(6)["random walk"])[0] < CHANCE_LIMIT

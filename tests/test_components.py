"""Models with an unknown number of components: exact moves, known answers, and what users may get wrong."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from component_models import ComponentRig, normal_sum, two_kinds
from exact_draws import CHANCE_LIMIT
from launching import ROOT
from scipy import stats

import ptmpi
from ptmpi import Components, InputError, Jump, Model, samplers
from ptmpi.analysis.components.clusters import find_clusters
from ptmpi.analysis.components.draws import Pooled
from ptmpi.cli.config import read_config
from ptmpi.cli.priors import read_prior
from ptmpi.components import local_moves
from ptmpi.components.climbs import climb
from ptmpi.components.local_moves import Amplitude
from ptmpi.driver.origin import read_start
from ptmpi.errors import LikelihoodError
from ptmpi.model.components import SCORES
from ptmpi.storage import RunInfo, chain_logs
from ptmpi.storage.component_record import ComponentRecord


def double_or_halve(x, beta, rng):
    factor = rng.choice([0.5, 2.0])
    return x * factor, np.log(factor)


def add_or_drop_a_bump(bumps, beta, rng):
    """A birth at the end of the list, from a density that is not the prior."""

    def log_density(log_size):
        return -0.5 * log_size**2 - np.log(3 * np.sqrt(2 * np.pi))

    if rng.random() < 0.5:
        new = {"log_size": rng.normal(), "shape": rng.integers(3)}
        return {name: np.append(values, new[name]) for name, values in bumps.items()}, -log_density(new["log_size"])
    return {name: values[:-1] for name, values in bumps.items()}, log_density(bumps["log_size"][-1])


JUMPS = [Jump(double_or_halve, 0.1, "waves.rate"), Jump(add_or_drop_a_bump, 0.1, "bumps")]


@cache
def rig():
    return ComponentRig(samplers.auto(chains=3, search="local", jumps=JUMPS), two_kinds(), warmup=250)


def test_every_move_keeps_exact_draws_exact():
    assert rig().kernel.kernels[0].proposal.state.amplitudes == [Amplitude(1, phase=2), Amplitude(0, 1.0), None]
    turns = rig().turns(5)
    assert set(turns) == set(rig().kernel.moves)
    for move, scans in turns.items():
        drift, moved = rig().drift(scans[:3], 800) if "jump" in move else rig().drift(scans, 2000)
        assert drift < CHANCE_LIMIT and moved.mean() > 0.03, move


def test_a_wrong_birth_ratio_fails(monkeypatch):
    turns, right = rig().turns(8)["birth or death"], local_moves.log_birth_density
    monkeypatch.setattr(local_moves, "log_birth_density", lambda *arguments: right(*arguments) + np.log(1.5))
    assert rig().drift(turns, 2000)[0] > CHANCE_LIMIT


def test_a_constant_likelihood_gives_back_the_prior_of_the_count():
    peaks = Components({"height": stats.expon(), "centre": stats.uniform(0, 10)}, stats.binom(5, 0.3))
    model = Model(lambda p: np.zeros(len(p["peaks"]["used"])), {"peaks": peaks}, by_name=True, vectorized=True)
    result = ptmpi.sample(model, samplers.auto(search="local"), seed=1, ess=2000, progress=False)
    assert result.converged and abs(result.log_evidence) < 1e-6 and not result.clusters()
    for each in result.counts()[:5]:
        assert abs(each.probability - stats.binom.pmf(each.count, 5, 0.3)) < 4 * each.error < 0.05


@pytest.fixture(scope="module")
def summed(tmp_path_factory):
    return ptmpi.sample(normal_sum()[0], seed=1, ess=1500, output=tmp_path_factory.mktemp("sum"), progress=False)


def test_counts_and_evidences_match_their_closed_form(summed):
    log_evidences, counts = normal_sum()[1], summed.counts()
    joint = np.exp(log_evidences) * [each.prior for each in counts]
    assert summed.converged and abs(summed.log_evidence - np.log(joint.sum())) < 4 * summed.log_evidence_error < 0.2
    assert counts[0].log_evidence is None and counts[0].log_evidence_limit > log_evidences[0]
    for each in counts[2:]:
        assert abs(each.probability - joint[each.count] / joint.sum()) < 4 * each.error < 0.06
        assert abs(each.log_evidence - log_evidences[each.count]) < 4 * each.log_evidence_error


def test_the_result_has_padded_slots_and_draws_at_a_count(summed):
    count, values, three = summed["terms.count"], summed["terms.value"], summed.at_count(3)
    assert values.shape == (*count.shape, 6) and np.array_equal(np.isfinite(values), np.arange(6) < count[..., None])
    assert three["terms.value"].shape == ((count == 3).sum(), 3) and (np.diff(three["terms.value"]) >= 0).all()
    assert three["terms.value"].sum(axis=1).mean() == pytest.approx(4 * 3 / 3.09, abs=0.06)
    assert summed.names == ["terms.count"] and summed.best["terms.count"] == np.bincount(count.ravel()).argmax()
    assert not summed.clusters()
    assert "Count of terms" in summed.summary() and "terms.value[" not in summed.summary()
    assert "terms.value[5]" in summed.export(summed.path / "draws.csv").read_text().split("\n", 1)[0]
    assert 'alt="components plot"' in summed.report().read_text("utf-8")
    with pytest.raises(InputError, match="fixed number of parameters"):
        summed.evidence("bridge", normal_sum()[0])


def test_chain_logs_give_the_true_number_of_components(summed):
    for log in chain_logs(summed.path):
        first = np.loadtxt(log.path)[0, log.columns.index("terms.count")]
        assert log.header["components"] == log.header["dimension"] == first


def test_the_verdict_needs_changes_of_count_in_every_replica(summed):
    """Walkers that each keep one count agree on its mean, however long they run."""
    run = summed.selection.run.in_memory()
    counts = run._pieces[0].draws[0]
    counts[:] = 3 + np.arange(len(counts))[:, None] // run.info.replicas % 2
    assert any("changed only 0 times" in reason for reason in ptmpi.Result(run).verdict.reasons)
    run = summed.selection.run.in_memory()
    run.info = replace(run.info, round_trips=[1] * run.info.replicas)
    assert any("only one round trip" in reason for reason in ptmpi.Result(run).verdict.reasons)


def test_an_integer_field_that_the_data_settle_is_not_taken_for_a_stuck_run():
    def log_likelihood(p):
        return (
            -50 * (p["c"]["channel"][:, 0] - 2) ** 2
            - p["c"]["a"][:, 0] ** 2
            + np.where(p["c"]["used"][:, 0], 0, -np.inf)
        )

    kind = Components({"a": stats.norm(), "channel": stats.randint(0, 4)}, stats.randint(0, 2))
    model = Model(log_likelihood, {"c": kind}, by_name=True, vectorized=True)
    result = ptmpi.sample(model, samplers.auto(search="local"), seed=1, ess=400, progress=False)
    assert result.converged and (result["c.channel"] == 2).all()


def test_scalar_and_vectorized_likelihoods_get_the_same_components():
    x = two_kinds().draw_prior(50, np.random.default_rng(1))
    assert np.allclose(two_kinds(vectorized=False).evaluate(x).log_likelihood, two_kinds().evaluate(x).log_likelihood)


def test_padding_follows_the_count_and_not_the_largest():
    def width(p):
        return np.where(p["c"]["used"].sum(axis=1) == 20, np.nan, p["c"]["a"].shape[1])

    model = Model(width, {"c": Components({"a": stats.norm()}, stats.randint(0, 101))}, by_name=True, vectorized=True)
    x = model.draw_prior(400, np.random.default_rng(1))
    found, count = model.evaluate(x), x[:, 0]
    widths = np.select([count == 20, count <= 8, count <= 16, count <= 32, count <= 64], [np.nan, 8, 16, 32, 64], 100)
    assert np.array_equal(found.log_likelihood, widths, equal_nan=True)
    assert list(found.rejected) == np.flatnonzero(count == 20).tolist()


def one_field(log_likelihood=lambda p: -(p["c"]["a"].sum() ** 2), count=None, **options):
    kind = Components({"a": stats.uniform(0, 3)}, stats.randint(0, 5) if count is None else count)
    return Model(log_likelihood, {"c": kind, "b": stats.norm()}, by_name=True, **options)


def briefly(model, sampler="auto", **options):
    return ptmpi.sample(model, sampler, seed=1, progress=False, **({"warmup": 10, "draws": 10} | options))


@pytest.mark.parametrize(
    ("start", "used"),
    [
        ({"c.a": [1, 2]}, [1, 2]),
        ({"c": {"a": []}}, []),
        ({"c.count": 0}, []),
        ({"c.count": 1, "c.a": [1, np.nan]}, [1]),
    ],
)
def test_a_start_lists_only_the_components_in_use(start, used):
    expected = [len(used), *used, *[np.nan] * (4 - len(used)), 0.5]
    assert np.array_equal(read_start(start | {"b": 0.5}, one_field()), [expected], equal_nan=True)
    assert briefly(one_field(), samplers.auto(search="local"), start=start | {"b": 0.5}).draws.size


def test_a_fixed_count_and_one_slot_work():
    for count in (2, stats.randint(0, 2)):
        assert briefly(one_field(count=count), samplers.auto(search="local"), warmup=90).summary()


def in_use(p):
    return p["c"]["a"] * p["c"]["used"]


def hidden_by_rounding(p):
    return -1e12 * (p["b"] - 0.3) ** 2 - p["c"]["a"].sum(axis=1)


FAULTS = {
    "cut it off": lambda: Components({"a": stats.norm()}, stats.poisson(3)),
    "discrete scipy": lambda: Components({"a": stats.norm()}, stats.uniform(0, 5)),
    "no negative": lambda: Components({"a": stats.norm()}, stats.randint(-1, 5)),
    "one at a time": lambda: Components({"a": stats.norm()}, stats.rv_discrete(values=([0, 2], [0.5, 0.5]))),
    "cannot be named": lambda: Components({"used": stats.norm()}, 2),
    "of one variable": lambda: Components({"a": 1.0}, 2),
    "high - low": lambda: Components({"a": (0, 1)}, 2),
    "each element a field": lambda: Components({"a": stats.norm([0, 0], 1)}, 2),
    r"integer = \[least": lambda: read_prior("c", {"count": [0, 4], "components": {"a": {"uniform": [0, 1]}}}),
    "its logarithm": lambda: Components({"a": stats.invgamma(0.001, scale=0.001)}, 2),
    "needs by_name": lambda: Model(np.sum, {"c": Components({"a": stats.norm()}, 2)}),
    "needs a dict": lambda: Components([stats.norm()], 2),
    "no constraints": lambda: one_field(constraints=[("c.a[0]", "c.a[1]")]),
    "whole fields": lambda: one_field(periodic=["c.a[0]"]),
    "cannot add or remove": lambda: briefly(one_field(), "parallel"),
    "fixed number": lambda: briefly(one_field(), samplers.auto(surrogate="fitted")),
    "unused slots": lambda: briefly(one_field(lambda p: -p["c"]["a"].sum(axis=1), vectorized=True)),
    "one more of them": lambda: briefly(one_field(lambda p: -in_use(p).mean(axis=1), vectorized=True)),
    "not the arrays' width": lambda: briefly(one_field(lambda p: p["b"] * p["c"]["a"].shape[1], vectorized=True)),
    "other values in them": lambda: briefly(one_field(lambda p: -p["c"]["a"].max(axis=1), vectorized=True)),
    "any number of slots": lambda: briefly(one_field(lambda p: in_use(p) @ np.ones(4), vectorized=True)),
    "another order": lambda: briefly(
        one_field(lambda p: -in_use(p)[:, :8].sum(axis=1), stats.binom(12, 0.1), vectorized=True)
    ),
    "Leave out those": lambda: briefly(one_field(hidden_by_rounding, vectorized=True), warmup=400),
    "Leave out those where": lambda: briefly(
        one_field(lambda p: -3e6 - p["c"]["a"].sum(axis=1), vectorized=True), warmup=400
    ),
    "on the order": lambda: briefly(one_field(lambda p: -p["c"]["a"][:1].sum())),
    "needs other `parameters`": lambda: briefly(one_field(), samplers.auto(jumps=Jump(double_or_halve))),
    "dict with arrays": lambda: briefly(one_field(), samplers.auto(jumps=Jump(lambda *_: (1, 0), 9, "c"))),
    "All fields need as many": lambda: briefly(one_field(), start={"c.count": 3, "c.a": [1.0], "b": 0}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_mistake_is_refused_with_its_cause(message):
    with pytest.raises(InputError, match=message):
        FAULTS[message]()


def test_a_wrong_key_is_told_the_keys_of_each_kind():
    with pytest.raises(LikelihoodError, match=r"p\['c'\] is a dict with the keys 'a'$"):
        briefly(one_field(lambda p: p["c.a"].sum()))


@pytest.mark.parametrize("constant", [0, 0.1234])
def test_rounding_in_single_precision_is_not_taken_for_a_dependence_on_order(constant):
    def log_likelihood(p):
        return constant + float(np.append(np.float32(-3e6), p["c"]["a"].astype(np.float32)).cumsum()[-1])

    assert briefly(one_field(log_likelihood), warmup=400).draws.size


def test_a_climb_measures_a_flat_top_by_its_width_however_near_its_edge_it_starts():
    """The search goes on until it would have hit the narrowest peak that it has met."""

    def log_density(u):
        return np.where(abs(u[:, 0]) < 0.03, 10 - 0.5 * (u[:, 1] / 0.1) ** 2, 0)

    starts = np.column_stack([0.03 - np.geomspace(1e-5, 0.03, 12), np.full(12, 0.05)])
    widths = np.sqrt(np.diagonal(climb(log_density, starts, log_density(starts)).covariance, axis1=1, axis2=2))
    assert (abs(np.log(widths / [0.017, 0.1])) < np.log([4, 10])).all()


def test_twenty_clusters_that_are_narrow_in_one_field_are_told_apart():
    rng, places, chances = np.random.default_rng(1), np.linspace(0.03, 0.97, 20), np.repeat([1, 0.4, 0.2], [16, 4, 8])
    draw, source = (rng.random((1600, 28)) < chances).nonzero()
    values = rng.random((len(draw), 2))
    values[source < 20, 0] = rng.normal(places[source[source < 20]], 1e-4)
    kind = ComponentRecord("c", 0, [0.0] * 30, dict.fromkeys("ab", stats.norm.cdf(SCORES).tolist()))
    found = find_clusters(Pooled((4, 4, 100), draw, values), kind, RunInfo([], "auto", 0, 4))
    found.sort(key=lambda cluster: cluster.quantiles["a"][0.5])
    assert [cluster.quantiles["a"][0.5] for cluster in found] == pytest.approx(places, abs=1e-4)
    assert [cluster.chance for cluster in found] == pytest.approx(chances[:20], abs=0.05)


def test_a_config_gives_the_model_that_python_does():
    model = read_config(ROOT / "configs/planets.toml").model
    ((space, first),) = model.components
    assert (space.least, space.most, space.one.names) == (0, 4, ("period", "amplitude", "phase"))
    assert model.periodic[first + space.slot_columns].tolist() == [[False, False, True]] * 4
    assert np.isfinite(model.evaluate(model.draw_prior(20, np.random.default_rng(0))).log_likelihood).all()
    with pytest.raises(InputError, match=r"^\[priors\] c.components.a = .*low must be less"):
        read_prior("c", {"count": 2, "components": {"a": {"uniform": [1, 0]}}})
    with pytest.raises(InputError, match="a `count`"):
        read_prior("c", {"components": {"a": {"uniform": [0, 1]}}})

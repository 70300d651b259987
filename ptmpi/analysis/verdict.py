"""Whether a run can be trusted, and if not, why and what to do."""

from __future__ import annotations

from dataclasses import dataclass
from math import isnan, sqrt
from typing import TYPE_CHECKING

import numpy as np

from ptmpi.analysis.components.checks import cluster_faults, count_faults, field_mixing
from ptmpi.analysis.coverage import larger_budget, search_faults
from ptmpi.analysis.divergences import divergence_faults
from ptmpi.analysis.evidence.default import DefaultEvidence, default_evidence
from ptmpi.analysis.lost_mass import bordering_rejections, unresolved_rims
from ptmpi.analysis.mixing import SETTLED_ESS_PER_REPLICA, Mixing, column_mixing, drifts
from ptmpi.analysis.selection import Selection
from ptmpi.estimators.correlation import MIN_SCANS, chance_ratio
from ptmpi.model.names import named_point
from ptmpi.storage.info import LOG_LIKELIHOOD, RunInfo
from ptmpi.storage.search_record import POOR_ACCEPTANCE, SearchRecord

if TYPE_CHECKING:
    from ptmpi.storage import StoredRun

MIN_ESS = 400
R_HAT_LIMIT = 1.01
# How often chance alone may take any column of a healthy run past the limit on R-hat.
R_HAT_FALSE_ALARMS = 0.002
LADDER_VALUES = 2**18
# The least that the second half must hold, and by how much a first draw must lie below it, to show a transient.
TRANSIENT_SCANS, TRANSIENT_NATS = 32, 20.0
# Where a failed check gives no measure of the length needed.
DEFAULT_GROWTH = 2.0

# What is wrong, and the factor by which the run must grow to mend it.
Fault = tuple[str, float]


@dataclass(frozen=True)
class Verdict:
    """A run has `converged` if its estimates are `precise`, and it has `searched` enough for modes.

    `ess` is the smallest bulk or tail effective size; `shortfall`, the factor by which the run must grow.
    """

    converged: bool
    ess: float
    reasons: list[str]
    shortfall: float
    warmup_failed: bool = False
    # No number of further draws helps: warm-up failed, or only faults of the model or the search are left.
    incurable: bool = False
    precise: bool = False
    searched: bool = False
    # A mode that is the highest thing on this share of the prior would have been found. None if no search says so.
    ruled_out: float | None = None


def assess(run: StoredRun, ess: float | None = None) -> Verdict:
    """Judge a run against an effective sample size, by default the least that is of any use."""
    selection = Selection.whole(run)
    return judge(selection, measure_mixing(selection), default_evidence(selection), ess)


def measure_mixing(selection: Selection) -> dict[str, Mixing]:
    columns = [*selection.info.reported, LOG_LIKELIHOOD]
    return {column: column_mixing(selection, column) for column in columns} | field_mixing(selection)


def judge(selection: Selection, mixing: dict[str, Mixing], evidence: DefaultEvidence, ess: float | None) -> Verdict:
    info, target = selection.info, ess or MIN_ESS
    if info.stage != "sampling":
        return Verdict(False, 0.0, ["The run is still in warm-up and has kept no draws. Let it go on."], DEFAULT_GROWTH)
    faults: list[Fault] = []
    search = SearchRecord.read(info.search)
    if info.warmup_cut_short:
        # Only `auto` takes warm-up up again.
        advice = larger_budget(info) if search else "Start again with a larger budget."
        faults.append((f"Warm-up was cut short, so modes may be missing. {advice}", 1.0))
    if late := _initial_transient(selection):
        advice = f"Leave them out with result.subset(warmup={late})."
        faults.append((f"Some walkers were still far from the posterior when the first draws were kept. {advice}", 1.0))
    warmup_failed = bool(faults)
    varying = {column: measured for column, measured in mixing.items() if not isnan(measured.ess)}
    if len(selection.scans) < MIN_SCANS:
        reached = 0.0
        kept = f"{len(selection.scans)} of the {MIN_SCANS} scans that a verdict needs"
        faults.append((f"The run is too short: it has kept {kept}. Run it longer.", 8.0))
    elif stuck := _stuck_parameter(selection, varying):
        reached = 0.0
        faults.append((f"The run is stuck: {stuck} never changed. Check the start and the widths.", DEFAULT_GROWTH))
    else:
        reached = min((measured.ess for measured in varying.values()), default=float(selection.size))
        faults += _mixing_faults(varying, reached, target)
        if reached >= target:
            faults += _walker_faults(selection, reached)
        if needs_round_trips(info):
            faults += _round_trip_faults(selection)
            faults += _hot_chain_faults(selection)
        faults += count_faults(selection)
        # Finding the clusters takes a while, so it waits until all else is well.
        faults = faults or cluster_faults(selection)
    if evidence.disagree:
        both = " and ".join(f"{estimate} ({estimate.method})" for estimate in evidence.estimates)
        advice = "A mode may be missing or misweighted. Run about twice as long."
        faults.append((f"Two estimates of the log evidence disagree: {both}. {advice}", DEFAULT_GROWTH))
    if evidence.drifting_share:
        where = f"Walkers have found a mode that warm-up missed. It holds {evidence.drifting_share:.1%} of the draws"
        faults.append((f"{where}, but its weight has not settled. Run about twice as long.", DEFAULT_GROWTH))
    shortfall = max((growth for _, growth in faults), default=1.0)
    of_model, of_search = _model_faults(selection) + divergence_faults(info), search_faults(info)
    reasons = [*of_model, *(reason for reason, _ in faults), *of_search]
    return Verdict(
        not reasons,
        reached,
        reasons,
        shortfall,
        warmup_failed,
        incurable=warmup_failed or bool(reasons and not faults),
        precise=not (of_model or faults or info.awaits_review),
        searched=not of_search,
        ruled_out=max(search.bound, search.ordinary_bound) if search and not search.local else None,
    )


def _model_faults(selection: Selection) -> list[str]:
    """Where the posterior is cut off by something that the user may not have meant."""
    rejections = [
        f"The likelihood failed ({border.cause}) at {border.share_of_proposals:.1%} of the cold chain's proposals, "
        f"and some lie next to the draws, such as {named_point(selection.info.point_names, border.point)}. The "
        "posterior is cut off there. Mend the likelihood, or return -inf at points that are truly impossible."
        for border in bordering_rejections(selection)
    ]
    return rejections + [
        f"Roughly {rim.lost_share:.0%} of the posterior lies closer to a bound of {rim.name} than a float can be, "
        "and is lost. Sample the logarithm of the distance from that bound instead."
        for rim in unresolved_rims(selection)
    ]


def _initial_transient(selection: Selection) -> int:
    """For how long the run began with draws far below all of its second half; 0 if it did not.

    They can be too few for any statistic of ranks to notice, and still spoil means and standard deviations.
    """
    half = len(selection.scans) // 2
    if half < TRANSIENT_SCANS:
        return 0
    later = selection.part(slice(half, None)).thinned(LADDER_VALUES).read(LOG_LIKELIHOOD)
    floor = later.min() - max(TRANSIENT_NATS, np.median(later) - later.min())
    if not selection.part(slice(1)).read(LOG_LIKELIHOOD).min() < floor:
        return 0
    pieces = selection.part(slice(half)).pieces()
    lowest = np.concatenate([piece.read(LOG_LIKELIHOOD).min(axis=(0, 1)) for piece in pieces])
    return min(half, 2 * (int(np.flatnonzero(lowest < floor)[-1]) + 1))


def _stuck_parameter(selection: Selection, varying: dict[str, Mixing]) -> str | None:
    info = selection.info
    # A hidden parameter has had no mixing measured. A shown one that is not sampled may well be a constant.
    reported = set(info.reported)
    constant = [
        name
        for name in info.parameters
        if (name not in varying if name in reported else np.ptp(selection.sample.read(name)) == 0)
    ]
    integer = set(info.integer).union(*(kind.integer_columns for kind in info.component_kinds))
    continuous = [name for name in constant if name not in integer]
    if len(constant) == len(info.parameters):
        # A posterior on integers may truly be one point. Walkers then still move within its cell.
        moved = any(accepts[selection.chain] for accepts in info.move_accepts.values()) or any(info.swap_accepts)
        return None if moved and not continuous else constant[0]
    # Only imported draws, or a unit-cube transform, can hold a continuous parameter fixed by design.
    may_be_fixed = not info.move_attempts or selection.from_cube
    return continuous[0] if continuous and not may_be_fixed else None


def _mixing_faults(varying: dict[str, Mixing], reached: float, target: float) -> list[Fault]:
    faults = []
    if reached < target:
        slowest = min(varying, key=lambda column: varying[column].ess, default="the run")
        growth = target / reached
        faults.append(
            (
                f"Too few independent draws: the effective size of {slowest} is {int(reached):,}, "
                f"and {target:,.0f} are needed. Run about {max(growth, 1.1):,.1f} times as long.",
                growth,
            )
        )
    apart = [column for column, measured in varying.items() if measured.r_hat > _limit(measured, target, len(varying))]
    if apart:
        worst = max(apart, key=lambda column: varying[column].r_hat)
        faults.append(
            (
                f"Parts of the run disagree about {worst} (R-hat {varying[worst].r_hat:.3f}). Walkers may be stuck "
                "in different modes or still drifting. Run about twice as long.",
                1.5,
            )
        )
    return faults


def _walker_faults(selection: Selection, reached: float) -> list[Fault]:
    """Many walkers that each stay where they began have a large effective size, and say nothing of the posterior."""
    walkers = len(selection.replicas) * selection.shape[1]
    growth = SETTLED_ESS_PER_REPLICA * walkers / reached
    if growth <= 1:
        return []
    reason = f"The {walkers:,} walkers have not each moved about enough to forget where they began."
    return [(f"{reason} Run about {max(growth, 1.1):,.1f} times as long.", growth)]


def needs_round_trips(info: RunInfo) -> bool:
    """Whether it falls to the ladder to find the modes, or to weigh them."""
    search = SearchRecord.read(info.search)
    return not search or search.needs_ladder or _only_swaps_weigh_modes(info, search)


def _only_swaps_weigh_modes(info: RunInfo, search: SearchRecord) -> bool:
    """Whether there are several modes, between which independent draws seldom carry a walker."""
    accepts, attempts = (counts.get("independent", [0])[0] for counts in (info.move_accepts, info.move_attempts))
    return search.weighty_modes > 1 and accepts < POOR_ACCEPTANCE * attempts


def _limit(measured: Mixing, target: float, columns: int) -> float:
    """R-hat² − 1 averages halves / ESS in a healthy run, and scatters like a variance estimate."""
    chance = chance_ratio(measured.halves - 1, R_HAT_FALSE_ALARMS / (2 * columns))
    return max(R_HAT_LIMIT, sqrt(1 + chance * measured.halves / max(measured.ess, target)))


def _round_trip_faults(selection: Selection) -> list[Fault]:
    info = selection.info
    if len(info.betas) == 1:
        return []
    if not info.round_trips:
        if not info.swap_accepts or any(info.swap_accepts):
            return []
        return [("No swap was accepted, so the hot chains did not help. Add chains.", DEFAULT_GROWTH)]
    without = sum(info.round_trips[replica] == 0 for replica in selection.replicas)
    if not without:
        return []
    # No length of run helps where a pair of chains never swaps. `auto` adds chains itself, as its budget allows.
    advice = "Run about twice as long."
    if not all(info.swap_accepts):
        is_sized_by_budget = info.search and not info.settings.get("sampler", {}).get("chains")
        advice = "Give it four times the `max_evaluations`." if is_sized_by_budget else "Start again with more chains."
    return [
        (
            f"In {without} of {len(selection.replicas)} replicas no walker made a round trip between the coldest and "
            f"the hottest chain, so the weights of modes are untested. {advice}",
            DEFAULT_GROWTH,
        )
    ]


def _hot_chain_faults(selection: Selection) -> list[Fault]:
    betas = selection.info.betas
    if len(betas) == 1:
        return []
    replicas = len(selection.replicas)
    ladder = selection.ladder_thinned(max(LADDER_VALUES, 256 * replicas * len(betas))).ladder_log_likelihood()
    # A chain that runs away leaves the hotter ones no reason to stay. The last may be drawn afresh each scan.
    for chain in range(len(betas) - 1, max(len(betas) - 3, 0), -1):
        values = ladder[chain]
        if not np.isfinite(values).all() or drifts(values):
            return [
                (
                    f"The hot chains have not settled: the log likelihood of chain {chain} (beta = {betas[chain]:.3g}) "
                    "drifts or is stuck. Run longer; if they are running away, check that the prior is proper.",
                    DEFAULT_GROWTH,
                )
            ]
    return []

"""The second part of the verdict: what size of mode the search has ruled out."""

from math import ceil, floor, log10

import numpy as np

from ptmpi.analysis.text import Table, to_precision
from ptmpi.storage.info import RunInfo
from ptmpi.storage.search_record import SearchRecord

# Two bounds that differ by less than this factor are given as one.
LIKE_BOUNDS = 2.0


def search_faults(info: RunInfo) -> list[str]:
    if info.awaits_review:
        return ["The search for modes has been taken up again, and may find some that the draws lack. Let it go on."]
    search = SearchRecord.read(info.search)
    if not search or search.complete or search.local:
        return []
    if not search.lacks_points:
        lack = "Some of its modes were reached too seldom to show that there are no others"
    elif search.rough:
        lack = f"It has seen {' and '.join(search.rough)}, which can hide small modes, and had too few calls for that"
    else:
        lack = "It had too few calls to rule out small modes"
    return [f"The search for modes is not finished. {lack}. {larger_budget(info)}"]


def larger_budget(info: RunInfo) -> str:
    """The run must have calls left for the search, and for sampling again should its draws be set aside."""
    search = SearchRecord.read(info.search)
    for_search = search.budget_needed if search and not (search.complete or search.local) else 0
    budget = _rounded_up(info.evaluations + max(for_search, info.evaluations * info.warmup_cut_short))
    return f"Continue the run with max_evaluations={budget:_}."


def ruled_out(search: SearchRecord) -> str:
    if search.local:
        return 'No search for other modes was made (search="local"): this is the mode that `start` leads to.'
    if search.prominent_bound == 1:
        return "The search has not yet ruled out any mode."
    highest = f"is the highest thing on {_percent(search.bound)} of the prior"
    if search.bound < LIKE_BOUNDS * search.prominent_bound:
        return f"The search would have found, 19 times in 20, any mode that {highest}."
    prominent = f"rises above nearly all of the prior on {_percent(search.prominent_bound)} of it"
    either = f"{prominent}, or that {highest}" if search.bound < 1 else prominent
    return f"The search would have found, 19 times in 20, any mode that {either}."


def components_ruled_out(search: SearchRecord) -> str:
    if search.local:
        return 'No search for narrow components was made (search="local"), beyond births from the prior.'
    if search.bound == 1:
        return "The search has not yet ruled out any further component."
    found = (
        "The search would have found, 19 times in 20, any further component that improves the fit more than the "
        f"noise does on {_percent(search.bound)} of one component's prior."
    )
    if search.ordinary_bound == 1:
        return f"{found} It has not ruled out other modes of the ordinary parameters."
    if search.ordinary_bound:
        share = _percent(search.ordinary_bound)
        found += f" So too any mode of the ordinary parameters that is the highest thing on {share} of their prior."
    return found


def effort(search: SearchRecord) -> str:
    seen = f" It saw {' and '.join(search.rough)}." if search.rough else ""
    return (
        f"Evaluations: {search.calls:,}. Prior draws: {search.prior_draws:,}. Climbs: {search.climbs:,}. "
        f"Local optima: {search.optima:,}.{seen}"
    )


def provisional_table(search: SearchRecord, names: list[str]) -> Table | None:
    """A column for each mode, and a row for each parameter."""
    if not search.modes:
        return None
    rows = [["weight", *(f"{mode.weight:.2g}" for mode in search.modes)]]
    for column, name in enumerate(names):
        places = ((mode.peak[column], mode.sd[column]) for mode in search.modes)
        rows.append([name, *(f"{to_precision(peak, sd)} ± {sd:.2g}" for peak, sd in places)])
    return Table(["", *(f"mode {number}" for number in range(len(search.modes)))], rows)


def _percent(share: float) -> str:
    return np.format_float_positional(100 * share, precision=2, fractional=False, trim="-") + "%"


def _rounded_up(count: float) -> int:
    unit = 10 ** max(0, floor(log10(count)) - 1)
    return ceil(count / unit) * unit

"""The yardstick's two tables, in Markdown."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import score
from peers import ENSEMBLES, PEERS
from runs import FINISHED, Run, best_setting

TEMPERING = [name for name, peer in PEERS.items() if peer.settings == ENSEMBLES]


@dataclass
class Row:
    """All seeds of one sampler on one problem."""

    problem: str
    sampler: str
    setting: str
    records: list[dict]

    def values(self, field: str) -> np.ndarray:
        return np.array([r[field] for r in self.records if r["status"] == FINISHED and field in r])

    @property
    def finished(self) -> int:
        return len(self.values("squared_error"))

    @property
    def ess(self) -> float:
        return score.true_ess(self.values("squared_error"))

    def ess_per(self, cost: str) -> float:
        return self.ess / self.values(cost).mean()


def rows_of(results: dict[Run, dict], problem: str, budgets: dict[str, int | None]) -> list[Row]:
    """A row for each of ptmpi's samplers and for each peer's best setting, at the budget given for each."""
    rows = []
    for sampler, budget in budgets.items():
        by_setting = defaultdict(list)
        for run, record in results.items():
            if (run.problem, run.sampler, run.budget) == (problem, sampler, budget):
                by_setting[run.setting].append(record)
        best = None if sampler == "ptmpi" else best_setting(results, problem, sampler, budget)
        rows += [Row(problem, sampler, key, records) for key, records in by_setting.items() if best in (None, key)]
    return rows


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def name(row: Row) -> str:
    return f"{row.sampler} {row.setting}".strip()


def side_by_side(row: Row) -> list[str]:
    seeds = str(row.finished) if row.finished == len(row.records) else f"{row.finished} of {len(row.records)}"
    if not row.finished:
        last = row.records[-1]
        return [row.problem, name(row), seeds, number(last["evaluations"]), number(last["seconds"]), last["status"]]
    known = score.answer(row.problem)
    mode_errors = [score.mode_error(shares, known) for shares in row.values("mode_shares")]
    evidence_errors = np.abs(row.values("log_evidence") - known["log_evidence"])
    # Errors add, so the answer's own error hides an ESS near its reference_ess.
    limited = "≥ " if row.ess > known["reference_ess"] / 3 else ""
    return [
        row.problem,
        name(row),
        seeds,
        number(row.values("evaluations").mean()),
        number(row.values("seconds").mean()),
        limited + number(row.ess),
        number(1000 * row.ess_per("evaluations")),
        number(row.ess_per("seconds")),
        f"{max(mode_errors):.1%}" if mode_errors else "",
        number(np.median(evidence_errors)) if len(evidence_errors) else "",
    ]


def lead(row: Row, rivals: list[Row]) -> str:
    """How many times the best of the rivals, per evaluation and per second."""
    costs = ("evaluations", "seconds") if rivals else ()
    return " / ".join(number(row.ess_per(cost) / max(rival.ess_per(cost) for rival in rivals)) for cost in costs)


def honesty(row: Row, peers: list[Row]) -> list[str]:
    known = score.answer(row.problem)
    stated, miss = row.values("log_evidence_error"), np.abs(row.values("log_evidence") - known["log_evidence"])
    covered = miss <= 3 * np.hypot(stated, known["log_evidence_error"]) if len(stated) == len(miss) else []
    return [
        row.problem,
        name(row),
        lead(row, [peer for peer in peers if peer.sampler in TEMPERING]),
        lead(row, [peer for peer in peers if peer.sampler not in TEMPERING]),
        f"{row.values('converged').sum():.0f} of {row.finished}",
        " / ".join(
            number(np.median(row.values(key)) / row.ess) for key in ("typical_ess", "ess") if len(row.values(key))
        ),
        number(np.median(stated)) if len(stated) else "",
        f"{sum(covered)} of {row.finished}",
    ]


def markdown(header: list[str], rows: list[list[str]], labels: int = 2) -> str:
    """The first `labels` columns are aligned left. Short rows are padded."""
    rows = [row + [""] * (len(header) - len(row)) for row in [header, *rows]]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width if i < labels else "-" * (width - 1) + ":" for i, width in enumerate(widths)])
    formats = [f"{'<' if i < labels else '>'}{width}" for i, width in enumerate(widths)]
    return "\n".join("| " + " | ".join(map(format, row, formats)) + " |" for row in rows)


def tables(rows: list[Row]) -> str:
    header = ["Problem", "Sampler", "Seeds", "Evaluations", "CPU s", "True ESS", "per 1,000", "per CPU s"]
    text = markdown([*header, "Mode error", "log Z miss"], [side_by_side(row) for row in rows])
    text += "\n\nMode error: the worst relative error, over seeds, in a weight of 1% or more. log Z miss: the median."
    finished = [row for row in rows if row.finished]
    peers = [row for row in finished if row.sampler != "ptmpi"]
    ours = [honesty(row, [p for p in peers if p.problem == row.problem]) for row in finished if row.sampler == "ptmpi"]
    if ours:
        header = ["Problem", "Sampler", "x tempering peers", "x other peers", "Converged", "Reported ESS"]
        text += "\n\n" + markdown([*header, "Stated log Z error", "Within 3 errors"], ours)
        text += "\n\nx: true ESS against the best of those peers, per evaluation / per CPU second."
        text += (
            "\nReported ESS: the parameters' typical bulk ESS / the verdict's least one, as multiples of the true ESS."
        )
    return text

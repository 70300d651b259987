"""The summary's tables of counts and of clusters, each with the lines that go before it."""

from math import isfinite

from ptmpi.analysis.components.clusters import Cluster
from ptmpi.analysis.components.counts import Count
from ptmpi.analysis.evidence.estimate import with_error
from ptmpi.analysis.text import Table, to_precision
from ptmpi.storage.component_record import ComponentRecord

SHOWN_CLUSTERS = 60
# A largest count with this much of the posterior may be cutting it off.
CROWDED = 0.02


def count_table(counts: list[Count], kind: ComponentRecord) -> tuple[list[str], Table]:
    visited = [each.count for each in counts if each.probability]
    shown = [each for each in counts if visited[0] - 1 <= each.count <= visited[-1] + 1]
    rows = [
        [str(each.count), f"{each.prior:.3g}", _chance(each.probability, each.error), _evidence(each)] for each in shown
    ]
    lines = [f"No draw has any other count, of the {kind.least} to {kind.most} allowed."] * (len(shown) < len(counts))
    if len(counts) > 1 and counts[-1].probability >= CROWDED:
        lines.append(
            f"The largest count allowed holds {counts[-1].probability:.0%} of the posterior. More may fit too."
        )
    return lines, Table(["count", "prior", "posterior", "log evidence"], rows)


def cluster_table(
    clusters: list[Cluster], counts: list[Count], kind: ComponentRecord
) -> tuple[list[str], Table | None]:
    if not clusters:
        return ["The components gather in no narrow place."], None
    rest = max(0, sum(each.count * each.probability for each in counts) - sum(each.number for each in clusters))
    lines = [
        "Each has the chance that a component is there, and its fields' medians with their 16% and 84% quantiles.",
        f"On average {rest:.2f} more components lie outside these.",
    ]
    lines += [f"The {SHOWN_CLUSTERS} likeliest of {len(clusters)} follow."] * (len(clusters) > SHOWN_CLUSTERS)
    rows = [
        [str(number), _chance(each.chance, each.error), *map(_interval, each.quantiles.values())]
        for number, each in enumerate(clusters[:SHOWN_CLUSTERS])
    ]
    return lines, Table(["cluster", "chance", *kind.quantiles], rows)


def _chance(chance: float, error: float) -> str:
    if chance == 0 or chance > 0.9995:
        return f"{chance:.0f}" if chance in (0, 1) else "1.000"
    return with_error(chance, error if isfinite(error) else None)


def _evidence(count: Count) -> str:
    if count.log_evidence is not None:
        return with_error(count.log_evidence, count.log_evidence_error)
    return "-" if count.log_evidence_limit is None else f"below {count.log_evidence_limit:.1f}"


def _interval(quantiles: dict[float, float]) -> str:
    values = [quantiles[at] for at in (0.5, 0.16, 0.84)]
    are_whole = all(value % 1 == 0 and abs(value) < 1e15 for value in values)
    median, low, high = (f"{v:.0f}" if are_whole else to_precision(v, 3 * (values[2] - values[1])) for v in values)
    return f"{median} ({low} to {high})"

"""The pictures of the report. Each is a matplotlib figure, made without pyplot and so without a display."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ptmpi.analysis.findings import Findings
from ptmpi.analysis.selection import Selection
from ptmpi.analysis.summary import TIMED, evidence_estimates
from ptmpi.analysis.text import printable
from ptmpi.errors import InputError
from ptmpi.model.names import suggestion
from ptmpi.storage.info import LOG_LIKELIHOOD

WIDTH = 10.0
INK = "#1f5f99"
STYLE: Any = {
    # A name with a dollar sign is text.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
    "axes.titlesize": 9,
    # A fixed place spares measuring each panel's labels.
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
CORNER_PARAMETERS = 8
MARGINAL_PARAMETERS = 120
BINS = 48
TRACE_POINTS = 500
TRACE_REPLICAS = 8
# Letters in a line of a label.
WIDE_LABEL = 24
NARROW_LABEL = 13
LADDER_VALUES = 2**18


class Picture(Figure):
    def png(self) -> bytes:
        buffer = BytesIO()
        with warnings.catch_warnings():
            # The tables show names whose letters the font lacks.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()

    # Notebooks show it even when pyplot was never imported.
    _repr_png_ = png


def draw(result: Findings, kind: str, parameters: list[str]) -> Picture:
    if kind not in PLOTS:
        raise InputError(f"unknown plot {kind!r}; {suggestion(str(kind), PLOTS)}")
    if kind not in available(result):
        raise InputError(f"this run has nothing to show in a {kind} plot")
    with matplotlib.rc_context(STYLE):
        return PLOTS[kind](result, parameters)


def available(result: Findings) -> list[str]:
    has_draws, tempered = result.selection.size > 0, len(result.betas) > 1
    shown = {
        "ladder": tempered,
        "paths": has_draws and tempered,
        "evidence": has_draws and bool(evidence_estimates(result)),
        "time": bool(result.info.seconds.get("total")),
    }
    return [kind for kind in PLOTS if shown.get(kind, has_draws)]


def slowest(result: Findings, count: int) -> list[str]:
    """The parameters of least effective size, in the model's order."""
    chosen = set(sorted(result.names, key=lambda name: np.nan_to_num(result.mixing[name].ess, nan=np.inf))[:count])
    return [name for name in result.names if name in chosen]


def corner(result: Findings, parameters: list[str]) -> Picture:
    names = parameters or slowest(result, CORNER_PARAMETERS)
    count, side = len(names), min(WIDTH, 2.0 + 1.6 * len(names))
    figure = Picture((side, side))
    margin, width = 1.0 / side, NARROW_LABEL if count > 4 else WIDE_LABEL
    grid = figure.add_gridspec(count, count, left=margin, bottom=margin, right=0.98, top=0.97, wspace=0.08, hspace=0.08)
    binned = [_binned(result, name) for name in names]
    for row, (y, y_edges) in enumerate(binned):
        for column, (x, x_edges) in enumerate(binned[: row + 1]):
            axes = figure.add_subplot(grid[row, column])
            if row == column:
                _histogram(axes, x, x_edges)
            else:
                counts = np.histogram2d(y, x, (y_edges, x_edges))[0]
                density = np.ma.masked_equal(counts, 0)
                norm = PowerNorm(0.6, -0.03 * counts.max(), max(counts.max(), 1))
                axes.pcolormesh(x_edges, y_edges, density, cmap="Blues", norm=norm)
                axes.yaxis.set_major_locator(_ticks(result, names[row]))
            axes.xaxis.set_major_locator(_ticks(result, names[column]))
            axes.tick_params(labelbottom=row == count - 1, labelleft=column == 0, labelsize=8)
            axes.tick_params("x", labelrotation=45 if count > 4 else 0)
            if row == count - 1:
                axes.set_xlabel(_label(names[column], width))
            else:
                axes.xaxis.get_offset_text().set_visible(False)
            if column:
                axes.yaxis.get_offset_text().set_visible(False)
            elif row:
                axes.set_ylabel(_label(names[row], width))
    return figure


def marginals(result: Findings, parameters: list[str]) -> Picture:
    names = parameters or slowest(result, MARGINAL_PARAMETERS)
    columns, width = (8, NARROW_LABEL) if len(names) > 12 else (4, WIDE_LABEL)
    rows, labels = -(-len(names) // columns), [_label(name, width) for name in names]
    # In inches. A layout that measures its labels would take seconds over so many panels.
    above, inside, below = 0.38 if any("\n" in label for label in labels) else 0.24, 0.7, 0.36
    height = rows * (above + inside + below)
    figure = Picture((WIDTH, height))
    margins = {"left": 0.03, "right": 0.97, "top": 1 - above / height, "bottom": below / height}
    grid = figure.add_gridspec(rows, columns, wspace=0.3, hspace=(above + below) / inside, **margins)
    for place, name in enumerate(names):
        axes = figure.add_subplot(grid[place])
        _histogram(axes, *_binned(result, name))
        axes.xaxis.set_major_locator(_ticks(result, name))
        axes.tick_params("x", labelsize=7)
        axes.set_title(labels[place], pad=2)
    return figure


def traces(result: Findings, parameters: list[str]) -> Picture:
    names = parameters or [*slowest(result, CORNER_PARAMETERS), LOG_LIKELIHOOD]
    stride = -(-len(result.selection.scans) // TRACE_POINTS)
    shown = result.selection.part(slice(None, None, stride))
    figure, panels = _panels(len(names), columns=3, height=1.8)
    for axes, name in zip(panels, names, strict=True):
        axes.plot(shown.scans, shown.read(name)[:TRACE_REPLICAS, 0].T, ".", markersize=1.5, alpha=0.7)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.set_title(_label(name), pad=2)
    figure.supxlabel("scan", fontsize=9)
    return figure


def ladder(result: Findings, _: list[str]) -> Picture:
    figure, (spacing, rates) = _panels(2, columns=2, height=3)
    chains, betas = np.arange(len(result.betas)), result.betas
    spacing.plot(chains[betas > 0], np.log10(betas[betas > 0]), "o-", color=INK, markersize=4)
    spacing.set(ylabel="log₁₀ β", title="the last chain is at β = 0" if betas[-1] == 0 else "")
    for move, acceptance in result.move_acceptance.items():
        rates.plot(chains, acceptance, ".-", linewidth=0.8, label=_label(move))
    rates.plot(chains[1 : len(result.swap_rates) + 1], result.swap_rates, "ks-", markersize=3, label="swaps")
    rates.set(ylabel="acceptance", ylim=(-0.03, 1.03))
    rates.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    for axes in (spacing, rates):
        _chain_axis(axes, len(chains))
    return figure


def paths(result: Findings, _: list[str]) -> Picture:
    chains = len(result.betas)
    shown = result.selection.part(slice(-max(300, 20 * chains), None))
    at_chain = shown.ladder_walker()[:, 0]
    figure, (axes,) = _panels(1, columns=1, height=3)
    for walker in at_chain[np.unique(np.linspace(0, chains - 1, 4).astype(int)), 0]:
        # A walker that is at no chain is among the cold ones that await their turn to swap.
        axes.plot(shown.scans, (at_chain == walker).argmax(0), linewidth=1.2)
    axes.set(xlabel="scan", ylabel="chain (0 is cold)")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def evidence(result: Findings, _: list[str]) -> Picture:
    estimates, tempered = evidence_estimates(result), len(result.betas) > 1
    figure, panels = _panels(1 + tempered, columns=2, height=max(2.8, 0.3 * len(estimates)))
    axes = panels[0]
    for place, each in enumerate(estimates):
        axes.errorbar(each.log_evidence, place, xerr=each.error, fmt="o", color=INK, capsize=3)
    if best := result.default_evidence.best:
        axes.axvspan(*(best.log_evidence + side * (best.error or 0) for side in (-1, 1)), color=INK, alpha=0.15)
    axes.set_yticks(range(len(estimates)), [each.method for each in estimates])
    axes.set(xlabel="log evidence", ylim=(len(estimates) - 0.5, -0.5))
    if not result.converged:
        axes.set_title("not converged: the errors cannot be trusted")
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    if tempered:
        _log_likelihood_by_chain(panels[1], result.selection)
    return figure


def _log_likelihood_by_chain(axes: Axes, selection: Selection) -> None:
    values = selection.ladder_thinned(LADDER_VALUES).ladder_log_likelihood()
    low, middle, high = np.log10(1 + values.max() - np.quantile(values, [0.05, 0.5, 0.95], axis=(1, 2)))
    axes.fill_between(range(len(middle)), low, high, color=INK, alpha=0.2, linewidth=0)
    axes.plot(middle, "o-", color=INK, markersize=4)
    axes.set(ylabel="log₁₀(1 + drop in log likelihood)", title="median and 90% range")
    _chain_axis(axes, len(middle))


def time(result: Findings, _: list[str]) -> Picture:
    seconds = result.info.seconds
    total = np.array(seconds["total"])
    figure, (axes,) = _panels(1, columns=1, height=2.6)
    parts = {kind: np.array(seconds[kind]) for kind in TIMED if kind in seconds}
    parts["sampler"] = np.maximum(total - sum(parts.values()), 0)
    below = np.zeros(len(total))
    for kind, part in parts.items():
        axes.bar(range(len(total)), part, 0.8 if len(total) < 100 else 1.0, bottom=below, label=kind)
        below = below + part
    axes.set(xlabel="rank", ylabel="seconds", xlim=(-0.6, max(len(total), 8) - 0.4))
    axes.set_xticks(range(0, len(total), -(-len(total) // 16)))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), reverse=True)
    return figure


def _panels(count: int, columns: int, height: float) -> tuple[Picture, list[Axes]]:
    rows = -(-count // columns)
    figure = Picture((WIDTH, rows * height + 0.2), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[place]) for place in range(count)]


def _binned(result: Findings, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Draws, and the edges of bins that leave out only far tails."""
    values = result.selection.sample.read(name).ravel()
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [0.001, 0.999]) if len(finite) else (0.0, 0.0)
    if name in result.info.integer:
        step = max(1, round((high - low) / BINS))
        return values, np.arange(np.floor(low) - 0.5, np.ceil(high) + step, step)
    if high - low < BINS * np.spacing(abs(high)) * 4:
        low, high = low - (abs(low) or 1) / 100, high + (abs(high) or 1) / 100
    return values, np.linspace(low, high, BINS + 1)


def _histogram(axes: Axes, values: np.ndarray, edges: np.ndarray) -> None:
    counts = np.histogram(values, edges)[0]
    axes.fill_between(edges, np.append(counts, 0), step="post", color=INK, alpha=0.8, linewidth=0)
    axes.set(xlim=(edges[0], edges[-1]), ylim=(0, 1.05 * max(counts.max(), 1)))
    axes.yaxis.set_visible(False)
    axes.spines["left"].set_visible(False)


def _ticks(result: Findings, name: str) -> MaxNLocator:
    return MaxNLocator(3, integer=name in result.info.integer)


def _chain_axis(axes: Axes, chains: int) -> None:
    axes.set(xlabel="chain", xlim=(-0.5, chains - 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _label(name: str, width: int = WIDE_LABEL) -> str:
    """At most two lines. A longer name keeps its two ends, where names tend to differ."""
    text = printable(name)
    if len(text) > 2 * width:
        text = f"{text[:width]}…{text[1 - width :]}"
    return text if len(text) <= width + 1 else f"{text[:width]}\n{text[width:]}"


PLOTS: dict[str, Callable[[Findings, list[str]], Picture]] = {
    plot.__name__: plot for plot in (corner, marginals, traces, ladder, paths, evidence, time)
}

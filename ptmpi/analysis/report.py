"""One HTML page that needs no other file, script or network."""

from __future__ import annotations

from base64 import b64encode
from html import escape

from ptmpi.analysis import plots, summary
from ptmpi.analysis.findings import Findings
from ptmpi.analysis.text import Table, printable

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2733; background: #fff; max-width: 1100px;
       margin: 1.5em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.5em; margin: 0 0 .6em }
h2 { font-size: 1.2em; margin: 1.6em 0 .4em; border-bottom: 1px solid #d5dde5 }
p, ul { margin: .4em 0 }
.verdict { padding: .6em 1em; border-left: 6px solid #2c8a4b; background: #edf7f0 }
.verdict.bad { border-color: #c0392b; background: #fbeeec }
.scroll { overflow: auto; max-height: 36em; margin: .6em 0 }
table { border-collapse: collapse; font-size: .9em; font-variant-numeric: tabular-nums }
th, td { padding: .15em .7em; text-align: right; white-space: nowrap }
th { position: sticky; top: 0; background: #e6ecf2 }
.words { text-align: left; white-space: normal; min-width: 8em; max-width: 28em }
tbody tr:nth-child(even) { background: #f5f8fa }
figure { margin: 1em 0 }
figcaption, .aside { color: #566573; font-size: .9em }
img { max-width: 100% }
"""

# What fits in the height of .scroll.
SHOWN_ROWS = 21
# By section of the summary.
CAPTIONS = {
    "Parameters": {
        "corner": "Draws by parameter and by pair.",
        "marginals": "Draws by parameter.",
        "traces": "One walker of each replica, in a colour of its own. The colours should be mixed, with no trend.",
    },
    "Evidence": {"evidence": "Estimates with one standard error. Neighbouring chains should overlap."},
    "Chains": {
        "ladder": "The ladder, and how often moves and swaps are accepted.",
        "paths": "Some walkers of the first replica, over the last scans. They should cross the whole ladder.",
    },
    "Run": {"time": "Time by rank in the latest job."},
}


def page(result: Findings) -> str:
    title = _text(f"ptmpi: {result.path.resolve().name if result.path else result.info.sampler}")
    reasons = "".join(f"<li>{_text(reason)}</li>" for reason in result.verdict.reasons)
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{STYLE}</style></head><body><h1>{title}</h1>",
        f'<div class="verdict{"" if result.converged else " bad"}">',
        f"<p><strong>{_text(summary.headline(result))}</strong></p>",
        f"<ul>{reasons}</ul>" if reasons else "",
        *(f"<p>Note: {_text(note)}</p>" for note in summary.notes(result)),
        "</div>",
    ]
    for section in summary.sections(result):
        parts += [f"<h2>{section.title}</h2>", *(f"<p>{_text(line)}</p>" for line in section.lines)]
        parts += [_table(section.table)] if section.table else []
        parts += [_figure(result, kind, caption) for kind, caption in CAPTIONS.get(section.title, {}).items()]
    return "\n".join([*filter(None, parts), "</body></html>\n"])


def _text(text: str) -> str:
    return escape(printable(text))


def _table(table: Table) -> str:
    def row(cells: list[str], tag: str) -> str:
        opening = (f'{tag} class="words"' if table.is_words(column) else tag for column in range(len(cells)))
        return "".join(f"<{start}>{_text(cell)}</{tag}>" for start, cell in zip(opening, cells, strict=True))

    head, body = row(table.header, "th"), "\n".join(f"<tr>{row(cells, 'td')}</tr>" for cells in table.rows)
    hint = (
        f'<p class="aside">Scroll the table for all {len(table.rows)} rows.</p>' if len(table.rows) > SHOWN_ROWS else ""
    )
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>{hint}'


def _figure(result: Findings, kind: str, caption: str) -> str:
    count = len(result.names)
    if kind not in plots.available(result) or (kind == "marginals" and count <= plots.CORNER_PARAMETERS):
        return ""
    shown = plots.MARGINAL_PARAMETERS if kind == "marginals" else plots.CORNER_PARAMETERS
    if kind in CAPTIONS["Parameters"] and count > shown:
        caption += f" Shown: the {shown} of {count} parameters with the least effective size."
    image = b64encode(plots.draw(result, kind, []).png()).decode()
    source = f"data:image/png;base64,{image}"
    return f'<figure><img alt="{kind} plot" src="{source}"><figcaption>{caption}</figcaption></figure>'

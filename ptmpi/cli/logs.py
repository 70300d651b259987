"""The logs command: a table of all chains, or one chain's log, once or as it grows."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ptmpi.analysis.text import Table, number
from ptmpi.errors import InputError
from ptmpi.storage import ChainLog, RunInfo, chain_logs, open_run
from ptmpi.storage import logs as log_files
from ptmpi.storage.folder_run import locate

POLL_SECONDS = 1.0
HEADER = ["chain", "beta", "scan", "log likelihood", "acceptance", "swap rate"]
FORMATS = [".0f", ".4g", ",.0f", ".6g", ".2f", ".2f"]


def logs(folder: Path, chain: int | None, follow: bool) -> None:
    if chain is None:
        _print_tables(folder, follow)
    else:
        _print_chain(folder, chain, follow)


def _looks(folder: Path, follow: bool) -> Iterator[RunInfo]:
    """The status is read before the logs, so the last look misses no row."""
    while True:
        info = open_run(folder).info
        yield info
        if not follow or info.status != "running":
            return
        time.sleep(POLL_SECONDS)


def _print_tables(folder: Path, follow: bool) -> None:
    shown = None
    for info in _looks(folder, follow):
        if (text := _overview(folder, info)) != shown:
            print(f"\n{text}" if shown else text, flush=True)
            shown = text


def _overview(folder: Path, info: RunInfo) -> str:
    if rows := [row for log in chain_logs(folder) if (row := _latest(log, info.replicas))]:
        stage = "The last logged scan of each chain"
    elif rows := _last_round(folder):
        stage = "The last round of warm-up"
    else:
        return f"The run is {info.status}. It has logged nothing yet."
    cells = [[number(value, spec) for value, spec in zip(row, FORMATS, strict=True)] for row in rows]
    return f"The run is {info.status}. {stage}, with the median log likelihood:\n{Table(HEADER, cells)}"


def _latest(log: ChainLog, replicas: int) -> list[float]:
    rows = log.tail(replicas)
    if not len(rows):
        return []
    scan, _, beta, log_likelihood, _, acceptance, swap_rate = rows[rows[:, 0] == rows[-1, 0], :7].T
    return [log.chain, beta[-1], scan[-1], float(np.median(log_likelihood)), acceptance[-1], swap_rate[-1]]


def _last_round(folder: Path) -> list[list[float]]:
    run, _, commit = locate(folder)
    lines: list[str] = []
    for path in log_files.find(run, commit.log_stem):
        if path.suffix == ".warmup":
            with suppress(FileNotFoundError):
                lines = path.read_text(encoding="utf-8").split("\n")[:-1]
    rows = [list(map(float, line.split())) for line in lines if not line.startswith("#")]
    return [[chain, beta, scans, *rates] for round_, scans, _, chain, beta, *rates in rows if round_ == rows[-1][0]]


def _print_chain(folder: Path, chain: int, follow: bool) -> None:
    log, offset, run_id = None, 0, None
    for info in _looks(folder, follow):
        # Where draws are set aside, the log begins again.
        if run_id != (latest := locate(folder)[2].run_id):
            log, offset, run_id = None, 0, latest
        # Warm-up may yet lengthen the ladder.
        if chain < 0 or (info.stage == "sampling" and chain >= len(info.betas)):
            raise InputError(f"the run in {folder} has no chain {chain}; its chains are 0 to {len(info.betas) - 1}")
        log = log or next((each for each in chain_logs(folder) if each.chain == chain), None)
        while log:
            text, offset = log.text_from(offset)
            if not text:
                break
            print(text, end="", flush=True)
    if log is None:
        print(f"Chain {chain} has no log yet: chain logs begin when warm-up has fixed the ladder.", file=sys.stderr)

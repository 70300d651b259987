"""The commands and their options. Each names the function, in this package, that takes those options."""

import time
from argparse import ArgumentParser
from pathlib import Path
from typing import NoReturn

from ptmpi.errors import EXIT_BAD_INPUT
from ptmpi.ranks import is_root


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Once for the whole job, and without starting MPI."""
        if is_root():
            super().error(message)
        time.sleep(1)  # a launcher may kill rank 0 when this rank exits, before it has spoken
        self.exit(EXIT_BAD_INPUT)


def make_parser() -> ArgumentParser:
    parser = _Parser(
        prog="ptmpi",
        description="Parallel tempering on MPI: draws and evidence from hard posteriors.",
        epilog="Exit codes: 0 finished, 1 failed, 2 bad input, 75 paused (the same command continues the run).",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, function: str, purpose: str) -> ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        command.set_defaults(command=function)
        return command

    run = add("run", "jobs:run", "start a run, or continue it; alone or under mpiexec or srun")
    check = add("check", "jobs:check", "validate a config, time its model and say how many ranks it can use")
    for command in (run, check):
        command.add_argument("config", type=Path, metavar="CONFIG", help="a TOML file")
        command.add_argument(
            "--set",
            dest="changes",
            action="append",
            default=[],
            metavar="TABLE.KEY=VALUE",
            help="change one entry of the config, as in run.seed=2; may be repeated",
        )
    run.add_argument("--output", metavar="DIR", help="the run's folder (default: the config's name)")
    run.add_argument("--overwrite", action="store_true", help="delete the run in that folder and start afresh")

    summary = add("summary", "results:summary", "print the verdict, estimates and diagnostics")
    logs = add("logs", "logs:logs", "print a table of all chains, or one chain's log")
    report = add("report", "results:report", "write one self-contained HTML page")
    compare = add("compare", "results:compare", "print log Bayes factors between runs")
    export = add("export", "results:export", "write the draws as CSV or for GetDist")
    for command in (summary, logs, report, export):
        command.add_argument("folder", type=Path, metavar="DIR", help="a run's folder; the run may still be going on")
    summary.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    logs.add_argument("--chain", type=int, metavar="K", help="print this chain's log; 0 is the cold chain")
    logs.add_argument("--follow", action="store_true", help="keep printing until the run pauses or finishes")
    report.add_argument("--output", type=Path, metavar="FILE", help="default: DIR/report.html")
    compare.add_argument("folders", type=Path, metavar="DIR", nargs="+", help="the folders of two or more runs")
    export.add_argument("--format", choices=["csv", "getdist"], type=str.lower, default="csv", help="default: csv")
    export.add_argument("--output", type=Path, metavar="PATH", help="default: DIR/draws.csv or DIR/getdist/draws")
    return parser

"""The seconds that each feature takes through Python, the command line, `processes=2` and `mpiexec -n 2`.

A cell is the wall time of a whole run, with its output and its summary, so the script needs two idle cores. All four
interfaces must make the same calls and the same draws. Python's own start and the imports are in the row "Start-up".
Each run with `processes` starts new workers, and works alone while they import the model's module.
The likelihoods take some tens of microseconds, so the parallel figures show the cost of sharing calls, not the gain.
"""

import argparse
import io
import json
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from features import launch, write_toml
from interface_cases import SIZES, cases

import ptmpi
from ptmpi import cli

ROUTES = "Python", "command", "processes", "mpiexec"
START_UP = "Start-up"
# What is made from the finished run of this case: from Python, and by the command that does the like.
ANALYSED = "Derived values"
OUTPUTS = {
    "`to_dataframe`, `export`": (lambda result: result.to_dataframe(), "export"),
    "`to_arviz`": (lambda result: result.to_arviz(), None),
    "Corner plot with contours": (lambda result: result.plot("corner", contours=True).savefig(io.BytesIO()), None),
    "`report`": (lambda result: result.report(), "report"),
}


def command(*words: object) -> None:
    with redirect_stdout(io.StringIO()):
        assert cli.main(list(map(str, words))) == 0


def write_config(output: Path, name: str, size: str, run: dict) -> Path:
    """The config names the functions and the priors in a file of their own, as a user's does."""
    case, module, config = cases(size)[name], output.with_suffix(".py"), output.with_suffix(".toml")
    module.write_text(f"from interface_cases import cases\nglobals().update(cases({size!r})[{name!r}].model)")
    named = {key: f"{module}:{key}" for key, value in case.model.items() if callable(value) or key == "priors"}
    return write_toml(config, {"model": case.model | named, "sampler": case.sampler, "run": run})


def run_case(route: str, name: str, size: str, calls: int, output: Path) -> None:
    case = cases(size)[name]
    for share in case.shares:
        run = case.run | {"seed": 1, "progress": False, "output": str(output), "max_evaluations": int(share * calls)}
        if route == "command":
            command("run", write_config(output, name, size, run))
            continue
        model, sampler = ptmpi.Model(**case.model), ptmpi.samplers.auto(**case.sampler)
        result = ptmpi.sample(model, sampler, processes=2 if route == "processes" else 1, **run)
        if ptmpi.is_root():
            result.summary()


def folder_of(folder: Path, route: str, name: str, size: str) -> Path:
    return folder / f"{route}_{size}_{list(cases(size)).index(name)}"


def work(options: argparse.Namespace) -> None:
    """All cells of one route in one job, after a short run that makes the imports."""
    (route,), names, sizes, folder = options.routes, options.features, options.sizes, options.work
    clock = getattr(time, options.clock)
    run_case(route, ANALYSED, "small", 1000, first := folder / f"{route}_first")
    seconds: dict[str, dict[str, float]] = {}

    def measure(row: str, size: str, task: partial) -> None:
        start = clock()
        task()
        seconds.setdefault(row, {})[size] = clock() - start

    for size in sizes:
        for name in names:
            output = folder_of(folder, route, name, size)
            measure(name, size, partial(run_case, route, name, size, options.calls, output))
    for row, (method, word) in OUTPUTS.items() if ANALYSED in names else ():
        if route == "Python" or (route == "command" and word):
            make = partial(command, word) if route == "command" else lambda path, use=method: use(ptmpi.load(path))
            make(first)
            for size in sizes:
                measure(row, size, partial(make, folder_of(folder, route, ANALYSED, size)))
    if ptmpi.is_root():
        (folder / f"{route}.json").write_text(json.dumps(seconds))


def time_route(route: str, options: argparse.Namespace, folder: Path) -> dict[str, dict[str, float]]:
    job = partial(launch, 2 if route == "mpiexec" else 1, __file__, "--routes", route, "--clock", options.clock)
    (empty := folder / "empty").mkdir(exist_ok=True)
    start = time.perf_counter()
    cpu_seconds = job("--work", empty, "--features")
    start_up = cpu_seconds if options.clock == "process_time" else time.perf_counter() - start
    job("--work", folder, "--calls", options.calls, "--sizes", *options.sizes, "--features", *options.features)
    return json.loads((folder / f"{route}.json").read_text()) | {START_UP: {options.sizes[0]: start_up}}


def shared_calls(routes: list[str], name: str, size: str, folder: Path) -> int:
    first, *others = (ptmpi.load(folder_of(folder, route, name, size)) for route in routes)
    for route, other in zip(routes[1:], others, strict=True):
        same = other.evaluations == first.evaluations and np.array_equal(other.draws, first.draws, equal_nan=True)
        assert same, f"{name}, {size}: {route} and {routes[0]} made different runs"
    return first.evaluations


def table(options: argparse.Namespace, folder: Path) -> tuple[list[str], list[list[str]]]:
    by_route = [time_route(route, options, folder) for route in options.routes]
    rows = []
    for name, firsts in by_route[0].items():
        rows.append([name])
        for size, first in firsts.items():
            times = " / ".join(f"{seconds[name][size]:.2f}" if name in seconds else "-" for seconds in by_route)
            calls = shared_calls(options.routes, name, size, folder) if name in options.features else None
            rows[-1] += [times, f"{1e6 * first / calls:.0f}" if calls else ""]
    columns = [text for size in options.sizes for text in (size.title(), "µs a call")]
    return [f"Seconds: {' / '.join(options.routes)}", *columns], rows


def main() -> None:
    features = list(cases("small"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", nargs="*", choices=features, default=features)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument(
        "--clock",
        choices=["perf_counter", "process_time"],
        default="perf_counter",
        help="process_time counts CPU seconds, which suits the two serial routes on a busy machine",
    )
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(options)

    from table import markdown

    with TemporaryDirectory() as folder:
        print(markdown(*table(options, Path(folder)), labels=1))


if __name__ == "__main__":
    main()

"""Sample field cases, and compare each result with its known answer.

A run is RIGHT (converged, and right), WRONG (converged, and not right), UNCONVERGED or REFUSED.
The exit code is 0 only if every run is RIGHT.
"""

import argparse
import ast
import importlib
import os
import sys
import time
from collections import Counter
from statistics import median
from typing import NamedTuple

from field_cases.exact import DATA_VARIABLE, against, stored_answer

import ptmpi

KINDS = ("RIGHT", "WRONG", "UNCONVERGED", "REFUSED")


class Outcome(NamedTuple):
    kind: str
    calls: int
    seconds: float
    figure: str


def load(name, constants):
    """The case's model, and the function that judges a result."""
    module, _, posterior = name.partition(":")
    case = importlib.reload(importlib.import_module(f"field_cases.{module}"))
    if posterior:
        answer = next(answer for key, answer in stored_answer(module).items() if posterior.startswith(key))
        model, quantities = case.POSTERIORS[posterior]()
        return model, lambda result: against(result, answer=answer, quantities=quantities)
    for key, value in constants.items():
        if not hasattr(case, key):
            raise SystemExit(f"{name} has no constant {key}")
        setattr(case, key, value)
    return case.model(), case.check


def run(name, seed, settings):
    options = {key: value for key, value in settings.items() if not key.isupper()}
    began = time.process_time()
    try:
        model, check = load(name, {key: value for key, value in settings.items() if key.isupper()})
        result = ptmpi.sample(model, seed=seed, progress=False, **options)
    except (ptmpi.errors.InputError, ptmpi.errors.RunError) as error:
        return Outcome("REFUSED", 0, time.process_time() - began, str(error))
    converged, seconds = result.converged, time.process_time() - began
    right, figure = check(result)
    return Outcome(("RIGHT" if right else "WRONG") if converged else "UNCONVERGED", result.evaluations, seconds, figure)


def seed_range(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "words",
        nargs="+",
        metavar="CASE | NAME=VALUE",
        help="modules of field_cases, or posteriordb:NAME; upper-case names set constants, and others run options",
    )
    parser.add_argument("--seeds", type=seed_range, default=[1], metavar="N[-M]")
    parser.add_argument("--data", metavar="FOLDER", help=f"of the public data; or set {DATA_VARIABLE}")
    options = parser.parse_args()
    if options.data:
        os.environ[DATA_VARIABLE] = options.data
    pairs = [word.split("=", 1) for word in options.words if "=" in word]
    settings, all_right = {key: ast.literal_eval(value) for key, value in pairs}, True
    for name in (word for word in options.words if "=" not in word):
        outcomes = []
        for seed in options.seeds:
            outcomes.append(outcome := run(name, seed, settings))
            cost = f"{outcome.calls:,} calls, {outcome.seconds:.1f} s"
            print(f"{outcome.kind} {name} seed {seed}: {cost}; {outcome.figure}", flush=True)
        counts = Counter(outcome.kind for outcome in outcomes)
        all_right &= counts["RIGHT"] == len(outcomes)
        if len(outcomes) > 1:
            kinds = ", ".join(f"{counts[kind]} {kind.lower()}" for kind in KINDS if counts[kind])
            print(f"{name}: {kinds}; median {median(outcome.calls for outcome in outcomes):,.0f} calls", flush=True)
    sys.exit(not all_right)


if __name__ == "__main__":
    main()

"""Switch off each heuristic of `auto` in turn, and run the case that needs it.

The exit code is 0 only if every case passes with its heuristic, and fails without.
"""

import argparse
import importlib
import os
import pkgutil
import sys
from functools import cache
from pathlib import Path

import ablations
from field_cases.exact import DATA_VARIABLE

PARTS = [module.name for module in pkgutil.iter_modules(ablations.__path__) if module.name != "ablation"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--only", default="", metavar="TEXT", help="the heuristics whose names hold this text")
    parser.add_argument("--data", metavar="FOLDER", help=f"of the public data; or set {DATA_VARIABLE}")
    options = parser.parse_args()
    if options.data:
        os.environ[DATA_VARIABLE] = options.data
    # Some cases are those of the tests.
    sys.path.append(str(Path(__file__).parents[1]))
    run_with, all_needed = cache(lambda case: case()), True
    print("| Heuristic | With it | Without it | Needed |\n|---|---|---|---|")
    for part in options.parts:
        for ablation in importlib.import_module(f"ablations.{part}").ABLATIONS:
            if options.only in ablation.name:
                (passed, figure), (passed_without, figure_without) = run_with(ablation.case), ablation.run_without()
                all_needed &= (needed := passed and not passed_without)
                print(f"| {ablation.name} | {figure} | {figure_without} | {'yes' if needed else 'NO'} |", flush=True)
    sys.exit(not all_needed)


if __name__ == "__main__":
    main()

"""Time `ptmpi summary` and `ptmpi report` on 10 million draws of 30 parameters.

    python tests/benchmarks/long_run_analysis.py [--draws N] [--parameters D] [--walkers W]

The run is synthetic, and takes 3 GB in the temporary folder, twice that while it is merged.
Exits 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from ptmpi.ranks import connect
from ptmpi.storage import Batch, RunInfo, open_store
from ptmpi.storage.info import LOG_WEIGHT, PRIOR_MOVE, PROPOSED_LOG_WEIGHT

TARGET_SECONDS = {"summary": 10, "report": 30}
TARGET_BYTES = 1e9
REPLICAS, CHAINS = 8, 16
BATCH_VALUES = 2**20


def write_run(folder, draws, ndim, walkers):
    """Exact draws under a standard normal prior and the likelihood exp(-3 x² / 2)."""
    rng, kept = np.random.default_rng(1), walkers * REPLICAS
    scans, precisions = draws // kept, np.geomspace(4, 1, CHAINS)
    counts = {"independent": [scans] * (CHAINS - 1) + [0], PRIOR_MOVE: [0] * (CHAINS - 1) + [scans]}
    info = RunInfo(
        [f"x{column}" for column in range(ndim)],
        "synthetic",
        seed=1,
        replicas=REPLICAS,
        notes=[LOG_WEIGHT, PROPOSED_LOG_WEIGHT],
        status="finished",
        stage="sampling",
        betas=((precisions - 1) / 3).tolist(),
        cold_walkers=walkers,
        scans=scans,
        move_attempts=counts,
        move_accepts=counts,
        swap_attempts=[scans] * (CHAINS - 1),
        swap_accepts=[scans // 2] * (CHAINS - 1),
        round_trips=[10] * REPLICAS,
    )
    step = max(1, BATCH_VALUES // (kept * len(info.columns)))
    with open_store(folder, connect(), overwrite=False) as store:
        store.begin()
        for first in range(0, scans, step):
            length = min(step, scans - first)
            x = rng.standard_normal((length, kept, ndim)) / 2
            squares, offered = (x**2).sum(-1), rng.chisquare(ndim, (length, kept)) / 3
            weights = [-0.5 * (each + ndim * np.log(3)) for each in (squares, offered)]
            table = np.dstack([x, -1.5 * squares, -0.5 * (squares + ndim * np.log(2 * np.pi)), *weights])
            ladder = -1.5 * rng.chisquare(ndim, (length, CHAINS, REPLICAS)) / precisions[:, None]
            at_chain = np.broadcast_to(np.arange(CHAINS, dtype=np.int32)[:, None], ladder.shape)
            store.append(Batch(table, 0, kept, ladder, at_chain))
        store.finish(info, {})


def measure(command, folder):
    """Wall seconds, CPU seconds and peak bytes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "ptmpi", command, folder], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"ptmpi {command} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=10_000_000)
    parser.add_argument("--parameters", type=int, default=30)
    parser.add_argument("--walkers", type=int, default=40, help="cold walkers in each replica")
    options = parser.parse_args()
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        write_run(folder, options.draws, options.parameters, options.walkers)
        for command, target in TARGET_SECONDS.items():
            wall, cpu, peak = measure(command, folder)
            met = wall < target and peak < TARGET_BYTES
            missed |= not met
            outcome = "met" if met else "MISSED"
            print(
                f"{command}: {wall:.1f} s ({cpu:.1f} s of CPU), {peak / 1e6:.0f} MB; target {target} s, 1 GB: {outcome}"
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

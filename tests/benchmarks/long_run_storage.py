"""Does a run's cost grow with its length? `python tests/benchmarks/long_run_storage.py [--draws 1000000]`.

Samples 30 parameters for that many draws and for ten times as many, each in a new process, with a checkpoint after the
same number of scans. Prints peak memory and CPU times: of a checkpoint and of its segment (the least of the run's last
30), of the merge, of reading every parameter back, and of the check for damage. The kernel's share of the merge is
given apart, beside its time for a plain copy of run.h5: in a virtual machine, its cost for a new page of file cache
varies tenfold. The longer run needs 6 GB of disk.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scipy import stats

import ptmpi
from ptmpi.storage import merged, open_run
from ptmpi.storage.folder_store import FolderStore

PARAMETERS, REPLICAS, CHECKPOINT_SCANS = 30, 100, 250
HEADINGS = (
    "draws",
    "peak MB",
    "checkpoint ms",
    "segment ms",
    "merge: own s",
    "merge: kernel s",
    "plain copy s",
    "read s",
    "check s",
)


def timed(owner, name, clock=time.process_time):
    original, seconds = getattr(owner, name), []

    def wrapper(*arguments):
        began = clock()
        original(*arguments)
        seconds.append(clock() - began)

    setattr(owner, name, wrapper)
    return seconds


def kernel_time():
    return os.times().system


def seconds_to_copy(path):
    began = kernel_time()
    with open(path, "rb") as source, open(path.with_name("copy"), "wb") as copy:
        shutil.copyfileobj(source, copy, 2**23)
        os.fsync(copy)
    return kernel_time() - began


def measure(draws):
    checkpoints, segments, merges = (
        timed(FolderStore, "checkpoint"),
        timed(FolderStore, "append"),
        timed(merged, "merge"),
    )
    merges_in_kernel = timed(merged, "merge", kernel_time)
    priors = {f"x{index}": stats.uniform(-10, 20) for index in range(PARAMETERS)}
    model = ptmpi.Model(lambda x: -0.5 * (x**2).sum(axis=1), priors, vectorized=True)
    with tempfile.TemporaryDirectory() as folder:
        options = {"replicas": REPLICAS, "warmup": CHECKPOINT_SCANS, "checkpoint_every": CHECKPOINT_SCANS}
        sampler = ptmpi.samplers.parallel(chains=2)
        ptmpi.sample(model, sampler, draws=draws // REPLICAS, output=folder, seed=1, progress=False, **options)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        began, run = time.process_time(), open_run(folder)
        for name in priors:
            run.read(name)
        reading = time.process_time() - began
        began = time.process_time()
        run.verify()
        checking = time.process_time() - began
        copying = seconds_to_copy(Path(folder, "run.h5"))
    merge = [merges[0] - merges_in_kernel[0], merges_in_kernel[0], copying]
    return [peak, 1000 * min(checkpoints[-30:]), 1000 * min(segments[-30:]), *merge, reading, checking]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--draws", type=int, default=1_000_000)
    parser.add_argument("--once", action="store_true", help="measure that many draws only, in this process")
    arguments = parser.parse_args()
    if arguments.once:
        return print(json.dumps(measure(arguments.draws)))
    print(*(f"{heading:>14}" for heading in HEADINGS))
    for draws in (arguments.draws, 10 * arguments.draws):
        output = subprocess.check_output([sys.executable, __file__, "--once", f"--draws={draws}"])
        print(f"{draws:>14,}", *(f"{figure:>14.2f}" for figure in json.loads(output)), flush=True)


if __name__ == "__main__":
    main()

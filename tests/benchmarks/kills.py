"""The whole campaign of kills: `python tests/benchmarks/kills.py [--kills 200] [--seed 1]`.

First, in one process, a kill at each successive write, fsync, rename and deletion of a run. Then `--kills` more under
mpiexec, at random changes and random times, with another rank count at each restart. After every kill the committed
draws must be the uninterrupted run's, and no fewer than before. Every run must end identical to it.
Run it with the Python of launch/parallel-hdf5.yml to kill collective writes.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from killing import RUNS, Campaign


def kill_under_mpi(campaign, kills, rng):
    ranks, runs = 1, 0
    while campaign.kills < kills:
        ranks = rng.choice([count for count in (1, 2, 3, 5) if count != ranks])
        if rng.random() < 0.5:
            was_killed = campaign.kill_at_change(rng.randint(1, 150), ranks)
        else:
            was_killed = campaign.kill_after(rng.uniform(0, 0.3), ranks, rng)
        if not was_killed:
            campaign.conclude()
            runs += 1
    campaign.finish(ranks=4)
    return runs + 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200, help="kills under mpiexec, shared among the samplers")
    parser.add_argument("--stride", type=int, default=1, help="in one process, kill at every this-many changes")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    for sampler in RUNS:
        with tempfile.TemporaryDirectory() as place:
            alone, launched = Campaign(place, sampler), Campaign(place, sampler)
            alone.kill_at_every_change(stride=arguments.stride)
            print(f"{sampler}: {alone.kills} kills at successive changes, in {sorted(alone.stages)}", flush=True)
            runs = kill_under_mpi(launched, arguments.kills / len(RUNS), rng)
            print(f"{sampler}: {launched.kills} kills of {runs} MPI runs, in {sorted(launched.stages)}", flush=True)
    print("No committed draw was lost, and every run ended identical to the uninterrupted one.")


if __name__ == "__main__":
    main()

"""A model of one scan on many more ranks than are at hand. It is no measurement of a cluster.

Measured, in this one process: rank 0's work in a real run with all of the job's walkers, the work of one rank on its
own share, and the bytes and messages that the rank's code hands to MPI. Assumed: the network's latency and bandwidth,
a gather that rank 0 receives one message after another, a broadcast down a binary tree, and calls of equal cost.
"""

import argparse
from math import ceil, log2
from time import process_time
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import ours
from problems import PROBLEMS
from table import markdown, number

import ptmpi
from ptmpi.core.randomness import Randomness
from ptmpi.driver.ensemble import Ensemble
from ptmpi.driver.first_walkers import WALKERS_TO_FILL_A_RANK
from ptmpi.driver.scans import Scans
from ptmpi.evaluation.evaluator import Evaluator
from ptmpi.ranks import Ranks
from ptmpi.ranks.many import MpiRanks

# Seconds for a message, and bytes a second.
NETWORKS = {"InfiniBand": (2e-6, 10e9), "Ethernet": (30e-6, 1e9)}
CHAINS, SCANS, WARMUP = 12, 20, 30
EFFICIENCY = 0.9


class Scan(NamedTuple):
    walkers: int
    root_seconds: float
    rank_seconds: float
    gathered_bytes: int
    broadcast_bytes: int
    swap_messages: float
    swap_bytes: float

    def overhead(self, ranks: int, latency: float, bandwidth: float) -> float:
        gather = ranks * latency + self.gathered_bytes / bandwidth
        broadcast = log2(ranks) * (latency + self.broadcast_bytes / bandwidth)
        swap = self.swap_messages * latency + self.swap_bytes / bandwidth
        return self.rank_seconds + gather + self.root_seconds + broadcast + swap


class OneOfMany(Ranks):
    """A rank of a large job, whose messages are counted and dropped."""

    permute = MpiRanks.permute

    def __init__(self, rank: int, size: int) -> None:
        super().__init__()
        self.rank, self.size, self.sent = rank, size, []
        self._wait = SimpleNamespace(for_all=lambda requests: None)
        self.comm = SimpleNamespace(
            Isend=lambda rows, *_: self.sent.append(rows.nbytes), Irecv=lambda rows, *_: rows.fill(0)
        )

    def gather(self, local: np.ndarray, counts: np.ndarray) -> None:
        self.gathered_bytes = int(counts.sum()) * local[0].nbytes


def run_all_walkers(problem: str, replicas: int) -> tuple[Scans, float, list[np.ndarray]]:
    """A run's scans after its end, rank 0's own seconds in a scan, and the orders of the last scans."""
    seconds, runs, orders, give_orders = [], set(), [], Scans._give_orders

    def timed(scans: Scans, *args) -> None:
        began = process_time()
        give_orders(scans, *args)
        seconds.append(process_time() - began)
        runs.add(scans)
        orders.append(scans._orders.copy())

    with patch.object(Scans, "_give_orders", timed):
        model, sampler = ours.model_of(PROBLEMS[problem]()), ptmpi.samplers.auto(chains=CHAINS)
        ptmpi.sample(model, sampler, seed=1, replicas=replicas, warmup=WARMUP, draws=SCANS, progress=False)
    orders = [order for order in orders[-SCANS:] if len(order) == len(orders[-1])]
    return runs.pop(), float(np.mean(seconds[-len(orders) :])), orders


def measure(problem: str, ranks: int, walkers_each: int) -> Scan:
    scans, root_seconds, orders = run_all_walkers(problem, ceil(ranks * walkers_each / CHAINS))
    state, kernel, random = scans._state, scans._sampler.kernel, Randomness(1)
    slowest, messages, sent = 0.0, 0.0, 0.0
    for rank in (OneOfMany(place, ranks) for place in (0, ranks // 2, ranks - 1)):
        seconds, evaluator = 0.0, Evaluator(scans._evaluator.model, rank)
        for scan, order in enumerate(orders):
            ensemble = Ensemble(state.layout, state.walkers, evaluator, random)
            ensemble.set_betas(state.betas)
            began = process_time() - evaluator.caller.seconds
            random.start_scan(scan)
            ensemble.move(kernel, None, lambda: None)
            ensemble.swap(order[-state.layout.walkers :].astype(np.intp))
            seconds += process_time() - evaluator.caller.seconds - began
        slowest = max(slowest, seconds / len(orders))
        messages, sent = max(messages, len(rank.sent) / len(orders)), max(sent, sum(rank.sent) / len(orders))
    return Scan(state.layout.walkers, root_seconds, slowest, rank.gathered_bytes, orders[0].nbytes, messages, sent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, nargs="+", default=[100, 1000, 10_000])
    parser.add_argument("--walkers", type=int, default=WALKERS_TO_FILL_A_RANK, help="for each rank")
    parser.add_argument("--problem", choices=PROBLEMS, default="modes10", metavar="NAME", help="default: modes10")
    options = parser.parse_args()
    measured, modelled = [], []
    for ranks in options.ranks:
        with np.errstate(all="ignore"):
            scan = measure(options.problem, ranks, options.walkers)
        kilobytes = (count / 1e3 for count in (scan.gathered_bytes, scan.broadcast_bytes, scan.swap_bytes))
        figures = ranks, scan.walkers, 1e3 * scan.root_seconds, 1e3 * scan.rank_seconds, *kilobytes
        measured.append([*map(number, figures)])
        for name, network in NETWORKS.items():
            overhead = scan.overhead(ranks, *network)
            least_call = overhead * EFFICIENCY / (1 - EFFICIENCY) * ranks / scan.walkers
            modelled.append([name, *map(number, (ranks, 1e3 * overhead, 1e3 * least_call))])
    header = ["Ranks", "Walkers", "Rank 0, ms", "Each rank, ms", "Gathered, kB", "Broadcast, kB", "A rank's swaps, kB"]
    print("Measured, for a scan:", markdown(header, measured, labels=0), sep="\n\n", end="\n\n")
    header = ["Network", "Ranks", "Overhead, ms a scan", f"Least call for {EFFICIENCY:.0%} busy, ms"]
    print("Modelled:", markdown(header, sorted(modelled, key=lambda row: row[0]), labels=1), sep="\n\n")


if __name__ == "__main__":
    main()

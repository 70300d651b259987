"""A model of one scan on many more ranks than are at hand. It is no measurement of a cluster.

Measured, in this one process: rank 0's work in a real run with all of the job's walkers, the work of one rank on its
own share, and the bytes and messages that the rank's code hands to MPI. Assumed: the network's latency and bandwidth,
a gather that rank 0 receives one message after another, a broadcast down a binary tree, and calls of equal cost.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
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
from ptmpi.driver.director import WALKERS_TO_FILL_A_RANK
from ptmpi.driver.ensemble import Ensemble
from ptmpi.driver.loop import Driver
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


def run_all_walkers(problem: str, replicas: int) -> tuple[Driver, float, list[np.ndarray]]:
    """The driver after a run, rank 0's own seconds in a scan, and the orders of the last scans."""
    seconds, drivers, orders = defaultdict(list), set(), []

    def timed(method: Callable) -> Callable:
        def call(self, *args):
            began = process_time()
            result = method(self, *args)
            seconds[method].append(process_time() - began)
            if isinstance(self, Driver):
                drivers.add(self)
                orders.append(self._orders.copy())
            return result

        return call

    with ExitStack() as stack:
        for owner, name in ((Driver, "_give_orders"), (Ensemble, "report")):
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        model, sampler = ours.model_of(PROBLEMS[problem]()), ptmpi.samplers.auto(chains=CHAINS)
        ptmpi.sample(model, sampler, seed=1, replicas=replicas, warmup=WARMUP, draws=SCANS, progress=False)
    return drivers.pop(), sum(np.mean(each[-SCANS:]) for each in seconds.values()), orders[-SCANS:]


def measure(problem: str, ranks: int, walkers_each: int) -> Scan:
    driver, root_seconds, orders = run_all_walkers(problem, ceil(ranks * walkers_each / CHAINS))
    layout, table = driver.ensemble.layout, driver.ensemble.owned.table
    slowest, messages, sent = 0.0, 0.0, 0.0
    for rank in (OneOfMany(place, ranks) for place in (0, ranks // 2, ranks - 1)):
        seconds = 0.0
        for scan, order in enumerate(orders):
            ensemble = Ensemble(layout, table, driver.target, rank, driver.random)
            ensemble.set_betas(driver.sampler.ladder.betas)
            began = process_time() - driver.target.seconds
            driver.random.start_scan(scan)
            ensemble.move(driver.sampler.kernel, None)
            ensemble.report(False)
            ensemble.swap(order[-layout.walkers :].astype(np.intp))
            seconds += process_time() - driver.target.seconds - began
        slowest = max(slowest, seconds / SCANS)
        messages, sent = max(messages, len(rank.sent) / SCANS), max(sent, sum(rank.sent) / SCANS)
    return Scan(layout.walkers, root_seconds, slowest, rank.gathered_bytes, orders[0].nbytes, messages, sent)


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

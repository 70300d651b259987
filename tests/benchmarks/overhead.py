"""The engine's CPU time per evaluation, on a trivial 10-dimensional likelihood, beside ptemcee and PTMCMCSampler.

ptmpi writes its output and logs; ptemcee keeps its chain in memory. The time in the user's functions is
measured apart and subtracted: for the peers that includes the prior, which ptmpi evaluates itself.
The prior is normal, so every proposal is evaluated.
"""

import argparse
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
from peers import restore_numpy_aliases
from scipy import stats
from table import markdown
from threadpoolctl import threadpool_limits

DIMENSION, CHAINS, REPLICAS, PRIOR_SD = 10, 10, 32, 10.0


@dataclass
class Gaussian:
    """A user's log density, which counts its calls."""

    sd: float
    calls: int = 0
    points: int = 0

    def scalar(self, x: np.ndarray) -> float:
        self.calls += 1
        return -0.5 * x.dot(x) / self.sd**2

    def vectorized(self, x: np.ndarray) -> np.ndarray:
        self.calls += 1
        self.points += len(x)
        return -0.5 * np.einsum("ij,ij->i", x, x) / self.sd**2

    def seconds(self) -> float:
        """What the calls so far cost, from calls of their mean size."""
        if not self.calls:
            return 0.0
        x, twin = np.ones((round(self.points / self.calls), DIMENSION) if self.points else DIMENSION), Gaussian(self.sd)
        call = partial(twin.vectorized if self.points else twin.scalar, x)
        return self.calls * min(timeit.repeat(call, timer=time.process_time, number=2000)) / 2000


def run_ptmpi(name: str, likelihood: Gaussian, _: Gaussian, vectorized: bool, evaluations: int, folder: str) -> None:
    import ptmpi

    priors = {f"x{i}": stats.norm(0, PRIOR_SD) for i in range(DIMENSION)}
    model = ptmpi.Model(likelihood.vectorized if vectorized else likelihood.scalar, priors, vectorized=vectorized)
    options = {"sampler": name}
    if name == "parallel":
        options = {"sampler": ptmpi.samplers.parallel(chains=CHAINS, swap_scheme="even_odd"), "replicas": REPLICAS}
    ptmpi.sample(model, seed=1, max_evaluations=evaluations, output=Path(folder, "run"), progress=False, **options)


def run_ptemcee(likelihood: Gaussian, prior: Gaussian, vectorized: bool, evaluations: int, _: str) -> None:
    from ptemcee import Sampler

    def batch(_: object, x: np.ndarray) -> list:
        return np.column_stack([likelihood.vectorized(x), prior.vectorized(x)]).tolist()

    restore_numpy_aliases()
    random, pool = np.random.RandomState(1), SimpleNamespace(map=batch) if vectorized else None
    sampler = Sampler(REPLICAS, DIMENSION, likelihood.scalar, prior.scalar, CHAINS, pool=pool, random=random)
    sampler.run_mcmc(random.normal(0, PRIOR_SD, (CHAINS, REPLICAS, DIMENSION)), evaluations // (CHAINS * REPLICAS))


def run_ptmcmcsampler(likelihood: Gaussian, prior: Gaussian, _: bool, evaluations: int, folder: str) -> None:
    """A tenth of the evaluations, as it takes one point at a time."""
    from PTMCMCSampler.PTMCMCSampler import PTSampler

    densities = likelihood.scalar, prior.scalar
    sampler = PTSampler(DIMENSION, *densities, np.eye(DIMENSION), outDir=folder, verbose=False, seed=1)
    sampler.sample(np.ones(DIMENSION), evaluations // 100 * 10, SCAMweight=30, AMweight=15, DEweight=50)


OURS = {"parallel": partial(run_ptmpi, "parallel"), "auto": partial(run_ptmpi, "auto")}
SAMPLERS = {"ptemcee": run_ptemcee, "ptmcmcsampler": run_ptmcmcsampler, **OURS}


def microseconds(run: Callable, vectorized: bool, evaluations: int) -> tuple[float, float]:
    """Per evaluation: the engine's share, and the whole."""
    likelihood, prior = Gaussian(1.0), Gaussian(PRIOR_SD)
    with TemporaryDirectory() as folder, threadpool_limits(1):
        start = time.process_time()
        run(likelihood, prior, vectorized, evaluations, folder)
        seconds = time.process_time() - start
    scale = 1e6 / (likelihood.points or likelihood.calls)
    return scale * (seconds - likelihood.seconds() - prior.seconds()), scale * seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    parser.add_argument("--evaluations", type=float, default=1e6)
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts; the first pays for imports")
    options, rows = parser.parse_args(), []
    for form, vectorized in {"vectorized": True, "scalar": False}.items():
        costs = {
            name: min(
                microseconds(SAMPLERS[name], vectorized, int(options.evaluations)) for _ in range(options.repeats)
            )
            for name in options.samplers
            if not (vectorized and name == "ptmcmcsampler")
        }
        best_peer = min((engine for name, (engine, _) in costs.items() if name not in OURS), default=np.nan)
        for name, (engine, whole) in costs.items():
            label = f"ptmpi {name}" if name in OURS else name
            rows.append([form, label, f"{engine:.2f}", f"{whole:.2f}", f"{engine / best_peer:.2f}"])
    print(markdown(["Likelihood", "Sampler", "Engine, µs", "In all, µs", "Engine / better peer's"], rows))


if __name__ == "__main__":
    main()

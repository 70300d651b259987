"""A random walk with a shape and a scale for each chain, and the tuner that learns both."""

from dataclasses import dataclass

import numpy as np

from ptmpi.core.parts import RoundReport, ScanReport, Setup, Tuner
from ptmpi.core.points import Walkers
from ptmpi.kernels.given import Given
from ptmpi.kernels.metropolis import Offer, Proposal
from ptmpi.model import Model


@dataclass(eq=False)
class RandomWalk(Proposal):
    """Steps of scale * z @ root, z standard normal. Chain widths start as `widths` * T ** `width_exponent`."""

    widths: Given | None = None
    width_exponent: float = 0.5

    moves = ("random walk",)

    def bind(self, model: Model) -> None:
        self._widths = self.widths.widths(model) if self.widths else None

    def prepare(self, setup: Setup) -> None:
        widths = setup.prior_spread / 10 if self._widths is None else self._widths
        self.state["root"] = np.tile(np.diag(widths), (len(setup.betas), 1, 1))
        self.state["scale"] = setup.betas**-self.width_exponent

    def propose(self, walkers: Walkers) -> Offer:
        step = walkers.transform(walkers.random.normal("step", walkers.ndim), self.state["root"])
        step *= self.state["scale"][walkers.chain, None]
        step += walkers.x
        return Offer(step)

    def width_factors(self, betas: np.ndarray) -> np.ndarray:
        log_width = np.log(self.state["scale"]) + np.linalg.slogdet(self.state["root"])[1] / self.state["root"].shape[1]
        return np.exp(log_width - log_width[0])


@dataclass(eq=False)
class RandomWalkTuner(Tuner):
    """Steers each chain's acceptance rate every scan, and gives its steps the shape of its draws every round."""

    proposal: RandomWalk
    every_scan = True

    def prepare(self, setup: Setup) -> None:
        # The best rates for a normal target fall from 0.44 in one dimension to 0.234 (Gelman, Roberts & Gilks 1996).
        self.state.update(rate=0.234 + 0.206 / setup.model.ndim, steps=0, change=np.inf)

    def after_scan(self, scan: ScanReport) -> None:
        mine = scan.moved & (scan.move == 0)
        if not mine.any():
            return
        chains = scan.layout.chain[mine]
        excess = np.bincount(chains, scan.probability[mine] - self.state["rate"], scan.layout.chains)
        self.state["steps"] += 1
        gain = 2 / np.sqrt(self.state["steps"] + 1)
        self.proposal.state["scale"] *= np.exp(gain * excess / scan.layout.replicas)

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        walk, ndim, growth = self.proposal.state, setup.model.ndim, []
        for chain in range(report.layout.chains):
            x = report.history.x[:, report.layout.of_chain(chain)]
            moves = np.count_nonzero((x[1:] != x[:-1]).any(axis=2))
            # In units of the present step, so that no parameter's own units matter.
            root = walk["root"][chain] * walk["scale"][chain]
            z = np.linalg.solve(root.T, (x - x.mean(axis=0)).reshape(-1, ndim).T)
            covariance = z @ z.T / z.shape[1]
            if moves < 2 or not np.isfinite(covariance).all():
                continue
            trust = moves / (moves + ndim**2 / 2 + 2)
            variances, axes = np.linalg.eigh(covariance)
            variances = trust * variances / variances.mean() + (1 - trust)
            # Keeping the narrowest direction's width keeps the acceptance rate, near enough.
            variances *= np.mean(1 / variances)
            walk["root"][chain] = (axes * np.sqrt(variances)).T @ walk["root"][chain]
            growth.append(np.sqrt(variances.max()))
        self.state.update(steps=min(self.state["steps"], 25), change=float(np.median(growth)) if growth else 1.0)

    @property
    def settled(self) -> bool:
        return self.state["change"] < 2.5

"""One step of the search for components: many trial components on one position, and climbs from the best."""

import numpy as np

from ptmpi.components.blocks import Block
from ptmpi.components.climbs import Peaks, climb
from ptmpi.components.normals import roots
from ptmpi.core.parts import Setup

# In a step: components from the prior, known ones with some fields drawn afresh, and climbs.
PRIOR_TRIALS, VARIED_TRIALS, CLIMBS = 2500, 1000, 8
# The trials that copy the fields of a component of another kind.
COPIES = 64


class Trials:
    """One position, with a slot for trial components: a new slot, or that of a component which they replace."""

    def __init__(
        self, block: Block, x: np.ndarray, replacing: bool, effort: float, setup: Setup, rng: np.random.Generator
    ) -> None:
        self.block, self._setup, self._rng, self._x = block, setup, rng, x.copy()
        # A small budget makes smaller steps.
        self.effort = effort
        self._original = setup.evaluate(x[None])[0]
        count = int(block.counts(x))
        self._is_full, self.replaces = count == block.most, count == block.most or (replacing and count > 0)
        self._slot = int(rng.integers(count)) if self.replaces else count
        self._x[block.count_column] += not self.replaces
        self._floor, self.counted_trials = float(self._original.log_likelihood), 0

    def with_components(self, u: np.ndarray) -> np.ndarray:
        x = np.tile(self._x, (len(u), 1))
        x[:, self.block.columns[self._slot]] = self.block.backward(u)[0]
        return x

    def _log_density(self, u: np.ndarray) -> np.ndarray:
        """Of the posterior, in the trial component's coordinates."""
        return np.fmax(self._setup.evaluate(self.with_components(u)).log_density() - self.block.backward(u)[1], -np.inf)

    def climbed(self, known: np.ndarray, try_known: bool = False) -> Peaks:
        """Some trials keep fields of the `known` components. With `try_known`, those are tried whole too."""
        effort = self.effort
        block, rng, fresh = self.block, self._rng, 1 + int(effort * PRIOR_TRIALS)
        varied = int(effort * VARIED_TRIALS) * (len(known) > 0)
        u = block.forward(block.prior.draw(fresh + varied, rng))[0]
        if varied:
            if self.replaces:
                known = block.forward(self._x[None, block.columns[self._slot]])[0]
            keeping = rng.integers(max(1, block.ndim // 2), max(2, block.ndim), size=(varied, 1))
            kept = rng.random((varied, block.ndim)).argsort(axis=1) < keeping
            u[fresh:] = np.where(kept & (block.ndim > 1), rng.choice(known, varied), u[fresh:])
        u = np.vstack([u, known]) if try_known else u
        log_likelihood = self._setup.evaluate(self.with_components(u)).log_likelihood
        self.counted_trials = fresh if self._is_full or not self.replaces else 0
        if self.replaces:
            # What the state is worth without the component, as nearly as the trials can tell.
            self._floor = min(self._floor, float(np.quantile(log_likelihood[:fresh], 0.8, method="higher")))
        climbs = max(1, round(effort * CLIMBS / 2))
        starts = np.append(
            np.argsort(-log_likelihood[:fresh])[:climbs], fresh + np.argsort(-log_likelihood[fresh:])[:climbs]
        )
        starts = u[starts[log_likelihood[starts] > -np.inf]]
        return climb(self._log_density, starts, self._log_density(starts))

    def gains_and_log_odds(self, peaks: Peaks) -> tuple[np.ndarray, np.ndarray]:
        """Each peak's rise in log likelihood, and the odds of the position with it, by Laplace's approximation."""
        block, original = self.block, self._original
        log_likelihood = self._setup.evaluate(self.with_components(peaks.u)).log_likelihood
        values, log_jacobian = block.backward(peaks.u)
        log_volume = block.prior.log_density(values) - log_jacobian - roots(peaks.covariance)[2]
        gains = log_likelihood - self._floor
        if self.replaces:
            # The replaced component is taken to be as narrow as this one, and was not at its top.
            return gains, np.minimum(gains + log_volume, log_likelihood - original.log_likelihood - block.ndim / 2)
        # The new component could have been in any slot.
        return gains, peaks.value - roots(peaks.covariance)[2] - original.log_density() + np.log(self._slot + 1)

    def log_odds_of(self, component: np.ndarray) -> float:
        """Of the peak that these values of the trial component lie on."""
        u = self.block.forward(component[None])[0]
        return float(self.gains_and_log_odds(climb(self._log_density, u, self._log_density(u)))[1][0])


def copies(component: np.ndarray, source: Block, block: Block, rng: np.random.Generator) -> np.ndarray:
    """Components for `block` that are like one of another kind, in its coordinates.

    Each field takes the value of the one with its name, or else of any. Where its prior forbids that, it keeps a draw.
    """
    values, names = block.prior.draw(COPIES, rng), source.prior.names
    for field, name in enumerate(block.prior.names):
        copied = values.copy()
        copied[:, field] = component[names.index(name)] if name in names else rng.choice(component, COPIES)
        is_allowed = np.isfinite(block.prior.log_density(copied)) & np.isfinite(block.forward(copied)[1])
        values[is_allowed] = copied[is_allowed]
    return block.forward(values)[0]

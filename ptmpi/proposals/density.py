"""A proposal: one list of terms, each a weight, a transport map and a Student-t law.

q(u) = Σ_k w_k t_k(T_k(u)) |det T_k'(u)|. Terms that share a map and their tails are kept together, to share the work.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ptmpi.proposals.limits import CACHED_VALUES
from ptmpi.proposals.margins import Margins
from ptmpi.proposals.mixture import AlignedMixture, Components, DenseMixture, choose, log_sum_exp
from ptmpi.proposals.transport import Transport
from ptmpi.transforms import Reparameterisation


class Terms(NamedTuple):
    """Terms with one map and one number of degrees of freedom. Their weights are shares of the whole proposal."""

    transport: Transport
    components: Components
    dof: float

    @property
    def weight(self) -> float:
        return float(self.components.weight.sum())

    def weighted(self, weight: np.ndarray | float) -> "Terms":
        """With a weight for each term, or with one for them all."""
        weight = weight if isinstance(weight, np.ndarray) else self.components.weight * (weight / self.weight)
        return self._replace(components=self.components._replace(weight=weight))


class Located(NamedTuple):
    """Points as each part of a density sees them: their coordinates, and squared distances to its components."""

    z: list[np.ndarray]
    distances: list[np.ndarray]
    log_terms: np.ndarray


@dataclass(frozen=True)
class Part:
    """`Terms` made ready for use."""

    transport: Transport
    mixture: DenseMixture | AlignedMixture
    weight: float


@dataclass(frozen=True)
class Density:
    """Points are arrays (row, replica, d). One of several parts serves every row, and has its heaviest part first.

    The hot chains share a density of one part, whose arrays are stacked so that each row meets its own chain's.
    """

    parts: tuple[Part, ...]
    # Where periodic parameters are cut open, as (chain, 1, periodic parameter).
    cut: np.ndarray

    @classmethod
    def of(cls, terms: Sequence[Terms], cut: np.ndarray) -> "Density":
        total = sum(each.weight for each in terms)
        parts = [
            Part(each.transport, DenseMixture.of([each.components], each.dof), each.weight / total) for each in terms
        ]
        return cls(tuple(sorted(parts, key=lambda part: -part.weight)), cut[None, None])

    def of_chains(self, chains: slice) -> "Density":
        if (chains.start, chains.stop) == (0, len(self.cut)):
            return self
        (part,) = self.parts
        margins = part.transport.margins and Margins(*(values[chains] for values in part.transport.margins.arrays))
        return Density((Part(Transport(margins), part.mixture.of_chains(chains), 1.0),), self.cut[chains])

    def locate(self, u: np.ndarray) -> Located:
        coordinates, distances, log_terms = [], [], []
        for part in self.parts:
            z, log_jacobian = part.transport.forward(u)
            coordinates.append(z)
            distances.append(part.mixture.distances(z))
            terms = part.mixture.log_terms(distances[-1])
            terms += np.expand_dims(log_jacobian + np.log(part.weight), -1)
            log_terms.append(terms)
        # A map gives NaN where it does not reach.
        return Located(coordinates, distances, np.fmax(np.concatenate(log_terms, axis=-1), -1e300))

    def log_density(self, u: np.ndarray) -> np.ndarray:
        return log_sum_exp(self.locate(u).log_terms)

    def draw(self, uniform: np.ndarray, noise: np.ndarray, chi_square: Callable[[float], np.ndarray]) -> np.ndarray:
        """A point for each uniform number and row of normal `noise`. `chi_square` draws for some degrees of freedom."""
        weights = np.concatenate([part.weight * part.mixture.weight for part in self.parts], axis=-1)

        def drawn(number: int, component: np.ndarray, pick: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
            mixture = self.parts[number].mixture
            scale = np.sqrt(mixture.dof / pick(chi_square(mixture.dof)))
            return mixture.mean_of(component) + mixture.correlated(pick(noise) * scale[..., None], component)

        return self._through_terms(choose(weights.cumsum(axis=-1), uniform), drawn)

    def crank_nicolson(
        self,
        here: Located,
        size: np.ndarray,
        uniform: np.ndarray,
        noise: np.ndarray,
        chi_square: Callable[[float], np.ndarray],
    ) -> np.ndarray:
        """A step that is reversible for this density: the term and its Student-t scale are drawn given the point."""

        def stepped(number: int, component: np.ndarray, pick: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
            mixture, step = self.parts[number].mixture, pick(size)[..., None]
            distance = np.take_along_axis(pick(here.distances[number]), component[..., None], -1)
            scale = np.sqrt((mixture.dof + distance) / pick(chi_square(mixture.dof + noise.shape[-1]))[..., None])
            mean = mixture.mean_of(component)
            kept = np.sqrt(1 - step**2) * (pick(here.z[number]) - mean)
            return mean + kept + mixture.correlated(pick(noise) * step * scale, component)

        responsibility = np.exp(here.log_terms - here.log_terms.max(axis=-1, keepdims=True))
        return self._through_terms(choose(responsibility.cumsum(axis=-1), uniform), stepped)

    def _through_terms(self, term: np.ndarray, place: Callable[..., np.ndarray]) -> np.ndarray:
        """Each point as `place` puts it in the coordinates of its term, and carried back from there.

        The first part takes whole rows, and the others only their own points, each as a row by itself. So every
        matrix product has one shape, whichever walkers a rank holds.
        """
        first = self.parts[0].mixture.count
        u = self.parts[0].transport.backward(place(0, np.minimum(term, first - 1), lambda values: values))[0]
        for number, part in enumerate(self.parts[1:], 1):
            if (own := (term >= first) & (term < first + part.mixture.count)).any():
                z = place(number, term[own][:, None] - first, lambda values, own=own: values[own][:, None])
                u[own] = part.transport.backward(z)[0][:, 0]
            first += part.mixture.count
        return u


def log_density_of(terms: Sequence[Terms], u: np.ndarray) -> np.ndarray:
    """At a table of points (n, d), with the weights scaled to sum to 1."""
    density = Density.of(terms, np.empty(0))
    size = max(256, CACHED_VALUES // max(each.components.mean.size for each in terms))
    return np.concatenate([[], *(density.log_density(u[None, at : at + size])[0] for at in range(0, len(u), size))])


class Fit(NamedTuple):
    """A proposal as it is fitted."""

    terms: list[Terms]
    # Of the periodic parameters.
    cut: np.ndarray
    # The best mixture without maps, from which the next fit starts.
    plain: Components
    # The terms before safeguards were added, with which those of the next fit compete.
    bare: tuple[Terms, ...] = ()

    def log_density(self, x: np.ndarray, space: Reparameterisation) -> np.ndarray:
        u, log_jacobian = space.forward(x, self.cut)
        return log_density_of(self.terms, u) + log_jacobian

    def draw(self, count: int, space: Reparameterisation, rng: np.random.Generator) -> np.ndarray:
        """Positions, of which those that no parameters stand for are NaN."""
        noise = rng.standard_normal((1, count, self.terms[0].components.mean.shape[1]))
        density = Density.of(self.terms, self.cut)
        u = density.draw(rng.random((1, count)), noise, lambda dof: rng.chisquare(dof, (1, count)))
        return space.backward(u[0], self.cut)[0]

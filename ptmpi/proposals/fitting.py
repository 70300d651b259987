"""What all fits share: draws in folds, the score on the held-out fold, and a mixture fitted by EM."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ptmpi.proposals import em
from ptmpi.proposals.density import Terms, log_density_of
from ptmpi.proposals.em import Draws
from ptmpi.proposals.least_squares import Values, misfit
from ptmpi.proposals.limits import ENOUGH_POINTS, FEW_COMPONENTS, FOLDS, LEAST_GAIN
from ptmpi.proposals.mixture import Components, DenseMixture
from ptmpi.proposals.transport import Transport
from ptmpi.transforms import Reparameterisation

# Degrees of freedom, from heavy tails to nearly normal ones.
TAIL_CHOICES = 4, 6, 10, 16, 30, 60, 150, 400
# A mixture that starts as one component may double until it has `FEW_COMPONENTS`.
GROWTH_PASSES = round(np.log2(FEW_COMPONENTS))
# A fit is thin where the posterior exceeds it by this many nats more than it typically does.
THIN = 1.5
# The weight of a term that spans all the others.
DEFENSIVE_WEIGHT = 0.01

IDENTITY = Transport()


class Sample(NamedTuple):
    """Points in reparameterised coordinates, and the log posterior there. Draws are sorted by fold."""

    u: np.ndarray
    log_target: np.ndarray
    fold: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Sample":
        return Sample(*(values[rows] for values in self))

    @property
    def train(self) -> "Sample":
        return self.take(slice(np.searchsorted(self.fold, FOLDS - 1)))

    @property
    def held_out(self) -> "Sample":
        return self.take(slice(np.searchsorted(self.fold, FOLDS - 1), None))

    @property
    def usable(self) -> bool:
        return np.bincount(self.fold, minlength=FOLDS).min() >= 2

    def thinned(self, most: int) -> "Sample":
        return self.take(slice(None, None, 1 + len(self.u) // most))

    def through(self, transport: Transport) -> "Sample":
        z, log_jacobian = transport.forward(self.u)
        return Sample(z, self.log_target - log_jacobian, self.fold).take(np.isfinite(z).all(axis=1))

    def halves(self) -> Draws:
        return Draws(self.u, int(np.searchsorted(self.fold, 1)))

    def values(self) -> Values:
        _, rows, copies = np.unique(self.u.sum(axis=1), return_index=True, return_counts=True)
        return Values(self.u[rows], self.log_target[rows], copies / copies.sum())


class Scored(NamedTuple):
    """Terms whose weights sum to 1, their misfit on held-out draws, and the variance of log p/q there."""

    misfit: float
    variance: float
    terms: Terms


def scored(transport: Transport, components: Components, held_out: Sample, dofs: Sequence[float]) -> Scored:
    """With the heaviest tails that fit nearly as well as any."""
    z, log_jacobian = transport.forward(held_out.u)
    mixture, weight = DenseMixture.of([components], dofs[0]), np.full(len(z), 1 / len(z))
    distances, log_target = mixture.distances(z[None]), held_out.log_target - log_jacobian
    ratios = [log_target - mixture.with_tails(dof).log_density_at(distances / narrowing(dof) ** 2)[0] for dof in dofs]
    ratios = [ratio + z.shape[1] * np.log(narrowing(dof)) for ratio, dof in zip(ratios, dofs, strict=True)]
    scores = np.array([misfit(ratio, weight) for ratio in ratios])
    best = int(np.argmax(scores <= scores.min() + LEAST_GAIN))
    components = Components(components.weight, components.mean, components.root * narrowing(dofs[best]))
    return Scored(
        scores.min(), float(np.min(np.var(ratios, axis=1))), Terms(transport, components, dofs[best]).weighted(1)
    )


def narrowing(dof: float) -> float:
    """Student-t tails widen a component. About half of that is taken back."""
    return np.sqrt(1 - 1 / dof)


def single(sample: Sample) -> Components:
    """One component, fitted to the training folds."""
    train, spread = sample.train, np.maximum(sample.u.std(axis=0), 1e-300)
    return em.refine(Components(np.ones(1), train.u.mean(axis=0)[None], np.diag(spread)[None]), train.halves(), 1)


def grown(components: Components, sample: Sample, passes: int, most: int, least_gain: float = LEAST_GAIN) -> Components:
    for _ in range(passes):
        larger = em.grow(components, sample.train.halves(), sample.held_out.u, most, least_gain)
        if larger is None:
            break
        components = larger
    return components


def fit_mixture(
    sample: Sample, previous: Components, modes: Components, passes: int, most: int, least_gain: float = LEAST_GAIN
) -> Components:
    """By EM, from the last mixture or the search's modes. Few draws can make a good start worse, so it may stand."""
    held_out, dof = sample.held_out.thinned(ENOUGH_POINTS), [em.working_dof(sample.u.shape[1])]
    starts = previous.joined(lacking(modes, previous)), modes
    scores = [scored(IDENTITY, start, held_out, dof).misfit for start in starts]
    start = starts[np.argmin(scores)]
    train = sample.train.halves()
    mixture = em.heaviest(start, train, most)
    mixture = em.without_empty(em.refine(mixture, train, min(2, len(mixture.weight))), len(train.z))
    mixture = grown(mixture, sample, passes, most, least_gain)
    return mixture if scored(IDENTITY, mixture, held_out, dof).misfit < min(scores) else start


def lacking(modes: Components, mixture: Components | Sequence[Terms]) -> Components:
    """The search's modes to which a fit gives far less weight than Laplace's approximation does."""
    ndim = modes.mean.shape[1]
    dof = em.working_dof(ndim)
    terms = [Terms(IDENTITY, mixture, dof)] if isinstance(mixture, Components) else mixture
    # Judged at a typical distance on either side, for a peak may be much sharper than the bulk of its mode.
    probes = (modes.mean + np.multiply.outer([1, -1], modes.root.sum(axis=1))).reshape(-1, ndim)
    lack = log_density_of([Terms(IDENTITY, modes, dof)], probes) - log_density_of(terms, probes)
    return modes.take(lack.reshape(2, -1).min(axis=0) > THIN + ndim / 10)


def unrolled(components: Components, cut: np.ndarray, space: Reparameterisation) -> Components:
    """With periodic coordinates of the centres brought into the turn that starts at `cut`."""
    mean = components.mean.copy()
    space.unroll(mean, cut)
    return Components(components.weight, mean, np.ascontiguousarray(components.root))


def heavy_dof(ndim: int) -> float:
    """The heaviest tails with which importance sampling of a normal posterior still keeps most of its efficiency."""
    return 4.0 + ndim // 2


def defended(components: Components) -> Components:
    """With one more component that spans all the others and reaches beyond them (Hesterberg 1995)."""
    weight, mean, root = components
    weight, ndim = weight / weight.sum(), mean.shape[1]
    centre = weight @ mean
    rows = np.concatenate([root, (mean - centre)[:, None]], axis=1) * np.sqrt(weight)[:, None, None]
    wide = np.linalg.qr(rows.reshape(-1, ndim), mode="r") * (1 + 2 / np.sqrt(ndim))
    return Components(weight, mean, root).joined(Components(np.array([DEFENSIVE_WEIGHT]), centre[None], wide[None]))


def is_sound(terms: Sequence[Terms]) -> bool:
    """Whether every component has a density. Those fitted to draws that do not span the space have none."""
    try:
        return all(np.isfinite(DenseMixture.of([each.components], each.dof).whiten).all() for each in terms)
    except np.linalg.LinAlgError:
        return False

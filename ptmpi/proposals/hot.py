"""The hot chains' proposals. They are small and alike in form, so that one call serves all the chains."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ptmpi.core.parts import Setup
from ptmpi.proposals.archive import ChainDraws, flattened, resample
from ptmpi.proposals.density import Density, Fit, Part, Terms
from ptmpi.proposals.em import working_dof
from ptmpi.proposals.fitting import (
    IDENTITY,
    Sample,
    defended,
    fit_mixture,
    grown,
    is_sound,
    scored,
    single,
    unrolled,
)
from ptmpi.proposals.limits import FEW_COMPONENTS, MOST_HOT_DRAWS, least_draws, most_components
from ptmpi.proposals.margins import Margins, fit_margins
from ptmpi.proposals.mixture import Components, DenseMixture
from ptmpi.proposals.transport import Transport, stacked_margins
from ptmpi.search.modes import Modes
from ptmpi.transforms import Reparameterisation

# A hot chain need only keep pace with the swaps, so a further component must gain this many nats a draw.
LEAST_HOT_GAIN = 0.08


class _Task(NamedTuple):
    sample: Sample
    previous: Components
    modes: Components
    cut: np.ndarray
    bounds: tuple[np.ndarray, np.ndarray]


def laplace_fits(modes: Modes, betas: np.ndarray, space: Reparameterisation) -> list[Fit]:
    """Until there are draws, the search's modes are the fit."""
    cut = space.quiet_cut(modes.tempered(1.0).mean)
    return [_unfitted(_tempered(modes, beta, cut, space), cut) for beta in betas]


def refitted(fits: list[Fit], modes: Modes, chains: ChainDraws, setup: Setup, space: Reparameterisation) -> list[Fit]:
    """From each chain's earlier fit. The first and last chains' entries only keep the arrays whole."""
    points, tasks, betas, rng = chains.points, [], setup.betas[1:-1], setup.random.independent("hot fits")
    for beta, log_weight, fit in zip(betas, chains.log_weights(betas), fits[1:-1], strict=True):
        weight = flattened(log_weight, least_draws(setup.model.ndim))
        draws = points.take(resample(weight, points.fold, MOST_HOT_DRAWS, rng, copies=1))
        cut = space.quiet_cut(draws.x, fit.cut)
        u, log_jacobian = space.forward(draws.x, cut)
        sample = Sample(u, beta * draws.log_likelihood + draws.log_prior - log_jacobian, draws.fold)
        tasks.append(
            _Task(sample, unrolled(fit.plain, cut, space), _tempered(modes, beta, cut, space), cut, space.bounds(cut))
        )
    fitted = setup.spread(_fit_chain, tasks)
    return [fitted[0], *fitted, fitted[-1]] if fitted else fits


def stacked(fits: list[Fit]) -> Density:
    ndim = fits[0].plain.mean.shape[1]
    transport = stacked_margins([fit.terms[0].transport.margins or Margins.straight(ndim) for fit in fits])
    mixture = DenseMixture.of([defended(fit.terms[0].components) for fit in fits], working_dof(ndim))
    return Density((Part(transport, mixture, 1.0),), np.array([fit.cut for fit in fits])[:, None])


def _tempered(modes: Modes, beta: float, cut: np.ndarray, space: Reparameterisation) -> Components:
    return unrolled(modes.tempered(beta, most_components(len(modes.prior_centre), FEW_COMPONENTS)), cut, space)


def _unfitted(components: Components, cut: np.ndarray) -> Fit:
    return Fit([Terms(IDENTITY, components, working_dof(components.mean.shape[1]))], cut, components)


def _fit_chain(_: Any, task: _Task) -> Fit:
    """A plain mixture, or one behind a map of the margins if that fits better."""
    sample, ndim = task.sample, task.sample.u.shape[1]
    most, dof = most_components(ndim, FEW_COMPONENTS), [working_dof(ndim)]
    # Fewer draws than a further covariance has entries never support one, and trying is costly.
    passes = int(ndim**2 <= len(sample.u))
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        if sample.usable:
            plain = fit_mixture(sample, task.previous, task.modes, passes, most, LEAST_HOT_GAIN)
            best = scored(IDENTITY, plain, sample.held_out, dof)
            margins = fit_margins(sample.train.u, *task.bounds)
            if margins.mapped.any() and (mapped := sample.through(Transport(margins))).usable:
                mixture = grown(single(mapped), mapped, passes, most, LEAST_HOT_GAIN)
                rival = scored(Transport(margins), mixture, sample.held_out, dof)
                best = rival if rival.misfit < best.misfit else best
            if is_sound([best.terms, Terms(IDENTITY, plain, dof[0])]):
                return Fit([best.terms], task.cut, plain)
    return _unfitted(task.previous, task.cut)

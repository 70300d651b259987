"""A proposal of autoregressive maps, from weighted points."""

from typing import NamedTuple

import numpy as np

from ptmpi.proposals.archive import resample
from ptmpi.proposals.density import Fit, Terms
from ptmpi.proposals.fitting import IDENTITY, Sample, defended, heavy_dof, is_sound, single
from ptmpi.proposals.mixture import Components
from ptmpi.proposals.ridges.autoregressive import Autoregressive, periods_of
from ptmpi.proposals.ridges.training import Spread, Trainer
from ptmpi.proposals.transport import Transport
from ptmpi.transforms import Reparameterisation

# Networks along a ridge learn the noise of their draws, and hand it on to the next batch. So those draws are blurred
# by this many standard deviations.
BLUR = 0.12


class Training(NamedTuple):
    x: np.ndarray
    fold: np.ndarray
    weight: np.ndarray


def networks_of(fit: Fit | None) -> list[Autoregressive]:
    return [each.transport.networks for each in fit.terms if each.transport.networks] if fit else []


def fitted_networks(
    previous: Fit | None,
    training: Training,
    new_orders: int,
    space: Reparameterisation,
    spread: Spread,
    rng: np.random.Generator,
) -> Fit | None:
    """The `previous` maps trained further, or so many in `new_orders`. None if the draws do not span the space."""
    x, fold, weight = training
    ndim, rows = x.shape[1], resample(weight, fold, len(x), rng, copies=len(x))
    cut = space.quiet_cut(x[rows], previous.cut if previous else None)
    across = Sample(space.forward(x[rows], cut)[0], np.zeros(len(rows)), fold[rows])
    if not (across.usable and np.ptp(across.train.u, axis=0).all()):
        return None
    along = across._replace(u=across.u + BLUR * across.u.std(axis=0) * rng.standard_normal(across.u.shape))

    maps = [each.conditionals for each in networks_of(previous)]
    trainer = Trainer(along, across, periods_of(space), [each for one in maps for each in one], spread, rng)
    orders = trainer.orders(new_orders) if new_orders else [[each.column for each in one] for one in maps]
    maps = trainer.conditionals(orders or [list(range(ndim))])

    behind = Components(np.full(1, 1 / len(maps)), np.zeros((1, ndim)), np.eye(ndim)[None])
    cuts = space.bounds(cut)[0]
    bare = [Terms(Transport(networks=Autoregressive(each, cuts)), behind, heavy_dof(ndim)) for each in maps]
    plain = single(along)
    wide = Terms(IDENTITY, defended(plain).take(np.array([-1])), heavy_dof(ndim))
    return Fit([*bare, wide], cut, plain, tuple(bare)) if is_sound([wide]) else None

"""Kernels with their tuners, for samplers that let the user choose. Each starts from a random walk's settings."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from ptmpi.core.parts import Tuner
from ptmpi.kernels.adaptive import AdaptiveMetropolis
from ptmpi.kernels.base import Cycle, Kernel
from ptmpi.kernels.delayed_rejection import DelayedRejection
from ptmpi.kernels.hamiltonian import Hamiltonian
from ptmpi.kernels.hamiltonian_metric import MetricTuner
from ptmpi.kernels.hamiltonian_tuner import tuners_of
from ptmpi.kernels.integer_step import IntegerStep
from ptmpi.kernels.metropolis import Metropolis, Proposal
from ptmpi.kernels.random_walk import RandomWalk, RandomWalkTuner
from ptmpi.kernels.slice import Slice, SliceTuner
from ptmpi.model import Model

KernelName = Literal["random_walk", "dram", "slice", "rotated_slice", "langevin", "hamiltonian"]
WALK_WEIGHT, MOST_DIMENSIONS_FOR_MATRICES = 0.05, 200


class Moves(NamedTuple):
    kernel: Kernel
    tuners: tuple[Tuner, ...] = ()


def walk_moves(walk: RandomWalk, acceptance: float | None = None) -> Moves:
    return Moves(Metropolis(walk), (RandomWalkTuner(walk, acceptance),))


def gradient_moves(model: Model, walk: RandomWalk, most_steps: int | None, acceptance: float | None = None) -> Moves:
    """With other moves beside them for integers, which have no gradient, and to free walkers from a bound.

    Close to a bound, a step in unbounded coordinates moves a walker by next to nothing.
    """
    kernel, walking = Hamiltonian(most_steps, walk.peaks), walk_moves(walk)
    tuners = tuners_of(MetricTuner(kernel), acceptance)
    if model.integer.all():
        return walking
    if model.integer.any():
        kernels = [kernel, walking.kernel, Metropolis(IntegerStep())]
        return Moves(Cycle(kernels, [2, 1, 1]), (*tuners, *walking.tuners))
    if np.isfinite([model.low, model.high]).any() and model.ndim <= MOST_DIMENSIONS_FOR_MATRICES:
        return Moves(Cycle([kernel, walking.kernel], [1, WALK_WEIGHT]), (*tuners, *walking.tuners))
    return Moves(kernel, tuners)


def chosen_moves(choice: KernelName | Kernel | Proposal, walk: RandomWalk, model: Model) -> Moves:
    if isinstance(choice, Kernel | Proposal):
        return Moves(choice if isinstance(choice, Kernel) else Metropolis(choice))
    if choice == "dram":
        walk = replace(walk, move="delayed rejection")
        return Moves(DelayedRejection(walk), (AdaptiveMetropolis(walk),))
    if choice in ("slice", "rotated_slice"):
        kernel = Slice(walk.widths, rotated=choice == "rotated_slice")
        return Moves(kernel, (SliceTuner(kernel),))
    if choice in ("langevin", "hamiltonian"):
        return gradient_moves(model, walk, 1 if choice == "langevin" else None)
    return walk_moves(walk)

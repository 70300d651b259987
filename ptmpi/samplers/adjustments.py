"""What is added to a sampler once the model is known."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ptmpi.driver.sampler import Sampler
from ptmpi.kernels.base import Cycle
from ptmpi.kernels.jumps import Jump, JumpProposal
from ptmpi.kernels.metropolis import Metropolis
from ptmpi.model import Model


def with_jumps(jumps: Sequence[Jump], sampler: Sampler, model: Model) -> Sampler:
    if not jumps:
        return sampler
    kernels, counts = [sampler.kernel], Counter(jump.name for jump in jumps)
    for number, jump in enumerate(jumps, 1):
        move = f"jump {jump.name}" if counts[jump.name] == 1 else f"jump {number} ({jump.name})"
        kernels.append(Metropolis(JumpProposal(jump, move)))
    return replace(sampler, kernel=Cycle(kernels, [1, *(jump.weight for jump in jumps)]))

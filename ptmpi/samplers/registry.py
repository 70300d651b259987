"""What all named samplers share: their options are checked and recorded."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator

from ptmpi.driver.sampler import Sampler
from ptmpi.kernels.given import Given
from ptmpi.kernels.jumps import Jump
from ptmpi.samplers.adjustments import with_jumps
from ptmpi.validation import Options, validate

BUILDERS: dict[str, Callable[..., Sampler]] = {}


Numbers = Annotated[Given, BeforeValidator(Given)]


class SamplerOptions(Options):
    """Options that every sampler takes."""

    jumps: Annotated[list[Jump], BeforeValidator(lambda jumps: [jumps] if isinstance(jumps, Jump) else jumps)] = []


Chosen = TypeVar("Chosen", bound=SamplerOptions)


def named(kind: type[Chosen]) -> Callable[[Callable[[Chosen], Sampler]], Callable[..., Sampler]]:
    """Turn a function of checked options into the sampler of that function's name, which takes them as keywords."""

    def register(assemble: Callable[[Chosen], Sampler]) -> Callable[..., Sampler]:
        name = assemble.__name__

        def builder(**values: Any) -> Sampler:
            options = validate(kind, values, f"{name} option")
            sampler = assemble(options)
            sampler.name, sampler.options = name, dict(options)
            sampler.adjustments += (partial(with_jumps, options.jumps),)
            return sampler

        builder.__name__, builder.__doc__ = name, f"{assemble.__doc__}\n\nOptions: {', '.join(kind.model_fields)}."
        BUILDERS[name] = builder
        return builder

    return register

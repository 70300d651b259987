"""What all named samplers share: their options are checked and recorded."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator

from ptmpi.driver.sampler import Sampler
from ptmpi.kernels.given import Given
from ptmpi.validation import Options, validate

BUILDERS: dict[str, Callable[..., Sampler]] = {}


Numbers = Annotated[Given, BeforeValidator(Given)]


class SamplerOptions(Options):
    """Options that every sampler takes."""


Chosen = TypeVar("Chosen", bound=SamplerOptions)


def named(kind: type[Chosen]) -> Callable[[Callable[[Chosen], Sampler]], Callable[..., Sampler]]:
    """Turn a function of checked options into the sampler of that function's name, which takes them as keywords."""

    def register(assemble: Callable[[Chosen], Sampler]) -> Callable[..., Sampler]:
        name = assemble.__name__

        def builder(**values: Any) -> Sampler:
            options = validate(kind, values, f"{name} option")
            sampler = assemble(options)
            sampler.name, sampler.options = name, dict(options)
            return sampler

        builder.__name__, builder.__doc__ = name, f"{assemble.__doc__}\n\nOptions: {', '.join(kind.model_fields)}."
        BUILDERS[name] = builder
        return builder

    return register

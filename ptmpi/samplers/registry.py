"""What all named samplers share: their options are checked and recorded."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field

from ptmpi.driver.sampler import Sampler
from ptmpi.kernels.given import Given
from ptmpi.kernels.jumps import Jump
from ptmpi.samplers.adjustments import with_delayed_acceptance, with_jumps
from ptmpi.validation import Options, validate

BUILDERS: dict[str, Callable[..., Sampler]] = {}
# The options that any of them takes.
OPTION_NAMES: set[str] = set()

Numbers = Annotated[Given, BeforeValidator(Given)]
Jumps = Annotated[list[Jump], BeforeValidator(lambda jumps: [jumps] if isinstance(jumps, Jump) else jumps)]


class SamplerOptions(Options):
    """Options that every sampler takes."""

    jumps: Jumps = Field(default_factory=list)
    # By default the model's, if it has one.
    surrogate: Literal["model", "fitted", "none"] | None = None


Chosen = TypeVar("Chosen", bound=SamplerOptions)


def named(kind: type[Chosen]) -> Callable[[Callable[[Chosen], Sampler]], Callable[..., Sampler]]:
    """Turn a function of checked options into the sampler of that function's name, which takes them as keywords."""

    def register(assemble: Callable[[Chosen], Sampler]) -> Callable[..., Sampler]:
        name = assemble.__name__

        def builder(**values: Any) -> Sampler:
            options = validate(kind, values, f"{name} option")
            sampler = assemble(options)
            sampler.name, sampler.options = name, dict(options)
            sampler.adjustments += (
                partial(with_jumps, options.jumps),
                partial(with_delayed_acceptance, options.surrogate),
            )
            return sampler

        builder.__name__, builder.__doc__ = name, f"{assemble.__doc__}\n\nOptions: {', '.join(kind.model_fields)}."
        BUILDERS[name] = builder
        OPTION_NAMES.update(kind.model_fields)
        return builder

    return register

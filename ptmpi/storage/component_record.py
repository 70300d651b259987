"""An item of `RunInfo.components`: what the analysis needs to know of one kind of component, without the model."""

from dataclasses import dataclass, field

from ptmpi.model.components import COUNT, ComponentSpace
from ptmpi.model.names import element_names


@dataclass(frozen=True)
class ComponentRecord:
    name: str
    least: int
    # The log of the prior of each count, from the least.
    log_chances: list[float]
    # By field, those of its prior at the normal scores `model.components.SCORES`.
    quantiles: dict[str, list[float]]
    # The fields that take whole numbers.
    integer: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, space: ComponentSpace) -> "ComponentRecord":
        quantiles = dict(zip(space.one.names, space.quantiles.T.tolist(), strict=True))
        integer = [name for name, whole in zip(space.one.names, space.one.integer, strict=True) if whole]
        return cls(space.name, space.least, space.log_chances.tolist(), quantiles, integer)

    @property
    def most(self) -> int:
        return self.least + len(self.log_chances) - 1

    @property
    def count_column(self) -> str:
        return f"{self.name}.{COUNT}"

    @property
    def integer_columns(self) -> list[str]:
        return [column for name in self.integer for column in self.slot_columns(name)]

    def slot_columns(self, field: str) -> tuple[str, ...]:
        return element_names(f"{self.name}.{field}", (self.most,))

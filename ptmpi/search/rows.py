"""Tables whose columns are the arrays of a dataclass."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np


class Rows:
    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, chosen: Any) -> Self:
        return type(self)(**{name: column[chosen] for name, column in vars(self).items()})

    @classmethod
    def joined(cls, tables: Sequence[Self]) -> Self:
        if len(tables) == 1:
            return tables[0]
        return cls(**{name: np.concatenate([vars(table)[name] for table in tables]) for name in vars(tables[0])})

"""An estimate of the evidence."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import hypot, inf

import numpy as np

# An average that fewer terms than this dominate has no reliable error.
MIN_TERMS = 25
UNTRUSTED = "the run has not converged, so this error cannot be trusted"


@dataclass(frozen=True)
class Evidence:
    """The natural log of the evidence. `error` is its standard error, or None for an approximation.

    The error means nothing unless the run has `converged`.
    """

    method: str
    log_evidence: float
    error: float | None
    warning: str | None = None
    converged: bool = True

    def shifted(self, log_factor: float, error: float) -> Evidence:
        """Multiplied by an independent factor."""
        combined = None if self.error is None else hypot(self.error, error)
        return replace(self, log_evidence=self.log_evidence + log_factor, error=combined)

    @property
    def figure(self) -> str:
        return with_error(self.log_evidence, self.error)

    def __str__(self) -> str:
        return self.figure if self.converged else f"{self.figure} ({UNTRUSTED})"


def with_error(value: float, error: float | None) -> str:
    """A value and its error, both to the error's second digit."""
    if error is None:
        return f"{value:.3f}"
    decimals = int(np.clip(1 - np.floor(np.log10(error)), 0, 6)) if 0 < error < inf else 3
    return f"{value:z.{decimals}f} ± {error:.{decimals}f}"

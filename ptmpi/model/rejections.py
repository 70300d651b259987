"""Points at which the likelihood failed to give a value, and the count of them that a run keeps."""

from dataclasses import dataclass, field

import numpy as np

# Causes beside the names of exception types.
NAN, INFINITE_AT_BOUND = "NaN", "+inf at a bound"
# For each cause, the cold chain's first rejected points are kept: so many, or so many numbers, but at least a few.
MOST_POINTS, MOST_VALUES, LEAST_POINTS = 256, 8192, 16


@dataclass
class RejectionTally:
    """Its fields are those of `RunInfo`, each by cause. "Cold" means asked for by the cold chain while sampling."""

    rejections: dict[str, int] = field(default_factory=dict)
    cold_rejections: dict[str, int] = field(default_factory=dict)
    cold_rejected_points: dict[str, list[list[float]]] = field(default_factory=dict)
    cold_evaluations: int = 0

    def add(self, cause: str, parameters: np.ndarray | None = None, cold: bool = False) -> None:
        """Count one rejected point. Only a cold one needs its `parameters`."""
        self.rejections[cause] = self.rejections.get(cause, 0) + 1
        if cold:
            assert parameters is not None
            self.cold_rejections[cause] = self.cold_rejections.get(cause, 0) + 1
            points = self.cold_rejected_points.setdefault(cause, [])
            if len(points) < max(LEAST_POINTS, min(MOST_POINTS, MOST_VALUES // len(parameters))):
                points.append(parameters.tolist())

    def restart_cold(self) -> None:
        """For when the draws kept so far leave the result."""
        self.cold_rejections, self.cold_rejected_points, self.cold_evaluations = {}, {}, 0

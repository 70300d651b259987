"""What a run says about itself, beside its arrays. It is stored as JSON."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from ptmpi.model import Model

Status = Literal["running", "paused", "finished", "superseded"]
Stage = Literal["search", "warmup", "sampling"]

LOG_LIKELIHOOD = "log_likelihood"
LOG_PRIOR = "log_prior"
# log(posterior kernel / proposal density) at a walker before its move, so at its previous draw, and at the independent
# proposal made to it. Both are NaN in scans that made another move. Neither is a weight of the draw beside it.
LOG_WEIGHT = "log_ratio_before_move"
PROPOSED_LOG_WEIGHT = "log_ratio_of_proposal"
# The move of a chain at β = 0. Its acceptance rate is the share of the prior where the likelihood is finite.
PRIOR_MOVE = "prior"


def position_names(ndim: int) -> list[str]:
    """The notes that hold a draw's point of the unit cube, under a prior that is a transform of it."""
    return [f"position_{column}" for column in range(ndim)]


@dataclass
class RunInfo:
    """Counts of moves, swaps and round trips cover the current round of warm-up, or all scans since warm-up."""

    parameters: list[str]
    sampler: str
    seed: int
    replicas: int
    # Of the package that wrote the latest checkpoint. Format 1 did not record it.
    version: str = "0.1.0"
    extras: list[str] = field(default_factory=list)
    # Further columns of each draw, after the parameters, the two densities and the extras.
    notes: list[str] = field(default_factory=list)
    integer: list[str] = field(default_factory=list)
    periodic: dict[str, list[float]] = field(default_factory=dict)
    # Standard error of the prior's normalisation, where constraints made it an estimate.
    log_prior_error: float = 0.0
    # What must not change when the run is continued, and what may: the stops.
    settings: dict[str, Any] = field(default_factory=dict)
    stops: dict[str, float | None] = field(default_factory=dict)

    status: Status = "running"
    stage: Stage = "search"
    stopped_by: str | None = None
    betas: list[float] = field(default_factory=lambda: [1.0])
    cold_walkers: int = 1
    keep_hot: bool = False
    thin: int = 1
    warmup_scans: int = 0
    warmup_cut_short: bool = False
    # What the sampler's search for modes has done and found, if it has one.
    search: dict[str, Any] | None = None
    scans: int = 0

    evaluations: int = 0
    warmup_evaluations: int = 0
    nan_evaluations: int = 0
    first_nan_point: list[float] | None = None
    # By cause, which is the name of an exception's type under `reject`, "NaN" or "+inf at a bound": the evaluations
    # that gave no value. Then those among the cold chain's evaluations while sampling, and the first few as parameters.
    rejections: dict[str, int] = field(default_factory=dict)
    cold_rejections: dict[str, int] = field(default_factory=dict)
    cold_rejected_points: dict[str, list[list[float]]] = field(default_factory=dict)
    cold_evaluations: int = 0
    # By move, then by chain.
    move_attempts: dict[str, list[int]] = field(default_factory=dict)
    move_accepts: dict[str, list[int]] = field(default_factory=dict)
    # Entry k counts the swaps of chain k + 1 with a colder chain.
    swap_attempts: list[int] = field(default_factory=list)
    swap_accepts: list[int] = field(default_factory=list)
    # By replica.
    round_trips: list[int] = field(default_factory=list)
    # Seconds in "likelihood", "waiting", "writing" and "total", by rank of the latest job.
    seconds: dict[str, list[float]] = field(default_factory=dict)
    # Wall time of all jobs together.
    elapsed: float = 0.0
    warnings: list[str] = field(default_factory=list)
    # By method, for the run option `evidence`: the fields of an estimate, or the reason that there is none.
    evidence: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return [*self.parameters, LOG_LIKELIHOOD, LOG_PRIOR, *self.extras, *self.notes]


def rate(part: Any, whole: Any) -> np.ndarray:
    """Of counts such as those above. NaN where nothing was tried."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=np.greater(whole, 0))


def model_fields(model: "Model") -> dict[str, Any]:
    """The fields of RunInfo that the model settles."""
    return {
        "parameters": list(model.names),
        "extras": list(model.extras),
        "integer": [model.names[column] for column in np.flatnonzero(model.integer)],
        "periodic": {model.names[column]: _period(model, column) for column in np.flatnonzero(model.periodic)},
        "log_prior_error": model.log_prior_error,
    }


def _period(model: "Model", column: np.intp) -> list[float]:
    """A periodic parameter's two ends, in its own units."""
    if not model.from_cube:
        return [float(model.low[column]), float(model.high[column])]
    ends = np.full((2, model.ndim), 0.5)
    ends[:, column] = 1e-15, 1 - 1e-15
    return sorted(model.to_parameters(ends)[:, column].tolist())

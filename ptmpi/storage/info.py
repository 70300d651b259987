"""What a run says about itself, beside its arrays. It is stored as JSON."""

import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from ptmpi.storage.component_record import ComponentRecord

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
# The moves that can diverge, and the share of their trajectories that has steps under a quarter of the tuned size.
GRADIENT_MOVES, SHORT_STEP_SHARE = ("Hamiltonian", "Langevin"), 0.09


def position_names(ndim: int) -> list[str]:
    """The notes that hold a draw's point of the unit cube, under a prior that is a transform of it."""
    return [f"position_{column}" for column in range(ndim)]


class Variable(NamedTuple):
    """A number or an array of each draw, with the numbers of its columns."""

    name: str
    shape: tuple[int, ...]
    columns: range


@dataclass
class RunInfo:
    """Counts of moves, swaps and round trips cover the current round of warm-up, or all scans since warm-up."""

    # The numbers that are sampled. Like the extras and the derived values, an array has a column for each element.
    parameters: list[str]
    sampler: str
    seed: int
    replicas: int
    # Of the package that wrote the latest checkpoint. Format 1 did not record it.
    version: str = "0.1.0"
    extras: list[str] = field(default_factory=list)
    # Columns that were computed from each kept draw.
    derived: list[str] = field(default_factory=list)
    # The columns that users know as the parameters, if they are not just the sampled ones.
    shown: list[str] = field(default_factory=list)
    # The names by which messages give a point, if not `parameters`: a Dirichlet's shares stand for its logits.
    declared: list[str] = field(default_factory=list)
    # Of the arrays among all these. The names of their axes, and the labels along those, if the model gave any.
    shapes: dict[str, list[int]] = field(default_factory=dict)
    dims: dict[str, list[str | None]] = field(default_factory=dict)
    coords: dict[str, list[Any]] = field(default_factory=dict)
    # The extras and derived values that are log likelihoods of single observations.
    pointwise: list[str] = field(default_factory=list)
    fixed: dict[str, Any] = field(default_factory=dict)
    # For each kind of component, the fields of a `ComponentRecord`.
    components: list[dict[str, Any]] = field(default_factory=list)
    # Why the run must give no evidence.
    no_evidence: str | None = None
    # The sampler's own columns of each draw, which come last.
    notes: list[str] = field(default_factory=list)
    integer: list[str] = field(default_factory=list)
    periodic: dict[str, list[float]] = field(default_factory=dict)
    # The parameters whose prior is a power law, such as the loguniform. Plots may give them a log axis.
    log_scaled: list[str] = field(default_factory=list)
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
    # The search for modes has gone on since draws were kept, and they have not yet been held against its findings.
    awaits_review: bool = False
    # What the sampler's search for modes has done and found, if it has one.
    search: dict[str, Any] | None = None
    scans: int = 0

    evaluations: int = 0
    warmup_evaluations: int = 0
    nan_evaluations: int = 0
    # By `point_names`.
    first_nan_point: list[float] | None = None
    # By cause, which is the name of an exception's type under `reject`, "NaN" or "+inf at a bound": the evaluations
    # that gave no value. Then those among the cold chain's evaluations while sampling, and the first few as parameters,
    # each followed by its values of `declared`.
    rejections: dict[str, int] = field(default_factory=dict)
    cold_rejections: dict[str, int] = field(default_factory=dict)
    cold_rejected_points: dict[str, list[list[float]]] = field(default_factory=dict)
    cold_evaluations: int = 0
    # By move, then by chain.
    move_attempts: dict[str, list[int]] = field(default_factory=dict)
    move_accepts: dict[str, list[int]] = field(default_factory=dict)
    # The cold chain's trajectories that diverged, and those of them that had short steps.
    divergences: int = 0
    short_step_divergences: int = 0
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
    def trajectories(self) -> int:
        """Of the cold chain."""
        return sum(self.move_attempts[move][0] for move in GRADIENT_MOVES if move in self.move_attempts)

    @property
    def columns(self) -> list[str]:
        return [*self.parameters, LOG_LIKELIHOOD, LOG_PRIOR, *self.extras, *self.derived, *self.notes]

    @property
    def reported(self) -> list[str]:
        """The parameters that the result, its verdict and its summary speak of."""
        return self.shown or self.parameters

    @property
    def point_names(self) -> list[str]:
        return self.declared or self.parameters

    @property
    def component_kinds(self) -> list[ComponentRecord]:
        return [ComponentRecord(**fields) for fields in self.components]

    @property
    def exported(self) -> list[str]:
        """The reported parameters, and the slots of any components."""
        kinds = self.component_kinds
        return [
            *self.reported,
            *(slot for kind in kinds for name in kind.quantiles for slot in kind.slot_columns(name)),
        ]

    def variables(self) -> dict[str, Variable]:
        """The columns in order, with each array's gathered under its name."""
        starts = {f"{name}[{','.join('0' * len(shape))}]": name for name, shape in self.shapes.items()}
        columns, found, first = self.columns, {}, 0
        while first < len(columns):
            name = starts.get(columns[first], columns[first])
            shape = tuple(self.shapes.get(name, ()))
            found[name] = Variable(name, shape, range(first, first + math.prod(shape)))
            first = found[name].columns.stop
        return found


def rate(part: Any, whole: Any) -> np.ndarray:
    """Of counts such as those above. NaN where nothing was tried."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=np.greater(whole, 0))


def model_fields(model: "Model") -> dict[str, Any]:
    """The fields of RunInfo that the model settles."""
    outputs = model.outputs
    # A slot holds now one component and now another, so it is no parameter to speak of.
    slots = {name for space, _ in model.components for name in space.names[1:]}
    shown = tuple(name for name in outputs.shown if name not in slots)
    integer = [*(model.names[column] for column in np.flatnonzero(model.integer)), *outputs.integer]
    power_law = model.log_scaled & (model.log_origin == 0) & (model.low > 0)
    return {
        "parameters": list(model.names),
        "extras": list(model.extras),
        "derived": list(outputs.derived),
        "shown": [] if shown == model.names else list(shown),
        "declared": [] if outputs.declared == model.names else list(outputs.declared),
        "components": [asdict(ComponentRecord.of(space)) for space, _ in model.components],
        "shapes": {name: list(shape) for name, shape in outputs.shapes.items()},
        "dims": outputs.dims,
        "coords": outputs.coords,
        "pointwise": list(outputs.pointwise),
        "fixed": {name: value.tolist() for name, value in model.variables.fixed.items()},
        "no_evidence": model.no_evidence,
        "integer": [name for name in integer if name not in slots],
        "periodic": {model.names[column]: _period(model, column) for column in np.flatnonzero(model.periodic)},
        "log_scaled": [model.names[column] for column in np.flatnonzero(power_law)],
        "log_prior_error": model.log_prior_error,
    }


def _period(model: "Model", column: np.intp) -> list[float]:
    """A periodic parameter's two ends, in its own units."""
    if not model.from_cube:
        return [float(model.low[column]), float(model.high[column])]
    ends = np.full((2, model.ndim), 0.5)
    ends[:, column] = 1e-15, 1 - 1e-15
    return sorted(model.to_parameters(ends)[:, column].tolist())

"""Rank 0's account of a whole run: NaNs, warnings, time, and the points by which a changed likelihood shows."""

import numpy as np

from ptmpi.core.parts import Part, Setup
from ptmpi.core.points import Points
from ptmpi.errors import InputError
from ptmpi.model import Model
from ptmpi.model.names import named_point

LOGGED_NANS = 100
WITNESSES = 8


class Ledger(Part):
    def __init__(self, model: Model, width: int) -> None:
        self._model = model
        self.warnings: list[str] = []
        self.state = {"nans": 0, "nan_rows": np.empty((0, 2 + model.ndim)), "nans_written": 0}
        self.state["witnesses"] = np.empty((0, width))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    @property
    def wants_nans(self) -> bool:
        return len(self.state["nan_rows"]) < LOGGED_NANS

    def note_nans(self, scan: int, chains: list[int], positions: list[np.ndarray]) -> None:
        """Keep the first few points, for the log. Outside a scan the chain is -1."""
        if positions and self.wants_nans:
            rows = np.column_stack([np.full(len(chains), scan), chains, self._model.to_parameters(np.array(positions))])
            self.state["nan_rows"] = np.concatenate([self.state["nan_rows"], rows])[:LOGGED_NANS]

    def take_unwritten_nans(self) -> np.ndarray:
        rows = self.state["nan_rows"][self.state["nans_written"] :]
        self.state["nans_written"] += len(rows)
        return rows

    def note_witnesses(self, points: Points) -> None:
        """Keep the run's first feasible points, which stand in for walkers until there are any."""
        if len(self.state["witnesses"]) < WITNESSES:
            known = np.concatenate([self.state["witnesses"], points.table[points.feasible]])
            self.state["witnesses"] = known[:WITNESSES]


def check_unchanged(saved: Points, setup: Setup) -> None:
    """Refuse to go on if the model no longer gives the saved values."""
    first, second = setup.evaluate(saved.x), setup.evaluate(saved.x)
    for what in ("log_prior", "log_likelihood"):
        old, new, again = (getattr(points, what) for points in (saved, first, second))
        # Log densities have no units. Another CPU rounds them differently, and a noisy one differs from itself.
        noise = np.abs(new - again)
        # A likelihood in single precision, as from JAX or a GPU, rounds far more, and often by the size of its batch.
        is_single = all(np.array_equal(values, values.astype(np.float32)) for values in (old, new))
        absolute, relative = (1e-3, 1e-5) if is_single else (1e-5, 1e-10)
        allowed = absolute + relative * np.abs(old) + 10 * noise[np.isfinite(noise)].max(initial=0)
        for row in np.flatnonzero(~(np.abs(new - old) <= allowed)):
            point = named_point(setup.model.names, setup.model.to_parameters(saved.x[[row]])[0])
            raise InputError(
                f"the {what.removeprefix('log_')} or its data has changed since this run began: at {point} its log was "
                f"{old[row]:.12g} and is now {new[row]:.12g}. Choose another output folder, or overwrite this one"
            )

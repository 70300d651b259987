"""The shape of a chain's draws. A root is d standard deviations, or a matrix such that z @ root has that shape."""

import numpy as np

from ptmpi.core.parts import RoundReport
from ptmpi.core.points import Points
from ptmpi.errors import InputError
from ptmpi.model import Model

MOST_MATRIX_VALUES = 2**27
MOST_DRAWS = 4000


def check_room_for_matrices(chains: int, ndim: int) -> None:
    if chains * ndim**2 > MOST_MATRIX_VALUES:
        raise InputError(
            f"{chains:,} covariance matrices of {ndim:,} parameters are past the limit of {MOST_MATRIX_VALUES:,} "
            "values: use fewer chains, or slice or gradient moves"
        )


def shortest(offsets: np.ndarray, model: Model) -> np.ndarray:
    """Differences of positions, taken the short way round in periodic parameters; in place."""
    if np.count_nonzero(model.periodic):
        period = (model.high - model.low)[model.periodic]
        offsets[..., model.periodic] -= period * np.round(offsets[..., model.periodic] / period)
    return offsets


def centred(x: np.ndarray, model: Model, groups: np.ndarray | None = None) -> np.ndarray:
    """Rows as offsets from their mean, or from that of their own group."""
    offsets = np.empty(x.shape)
    for rows in [slice(None)] if groups is None else [groups == group for group in np.unique(groups)]:
        mean = x[rows][0]
        for _ in range(2):
            mean = mean + shortest(x[rows] - mean, model).mean(axis=0)
        offsets[rows] = shortest(x[rows] - mean, model)
    return offsets


def chain_draws(report: RoundReport, chain: int) -> Points:
    """A bounded number of the round's draws, walker by walker: its two halves then share no path."""
    history = report.history[:, report.layout.of_chain(chain)]
    table = history.table[:: -(-history.log_prior.size // MOST_DRAWS)].swapaxes(0, 1)
    return Points(table.reshape(-1, table.shape[2]), history.ndim, history.extras.shape[-1])


def widths_of(root: np.ndarray) -> np.ndarray:
    return root if root.ndim == 1 else np.hypot.reduce(root, axis=0, initial=0)


def whitened(offsets: np.ndarray, root: np.ndarray) -> np.ndarray:
    if root.ndim == 1:
        return offsets / root
    widths = widths_of(root)
    return np.linalg.solve((root / widths).T, (offsets / widths).T).T


def reshaped(root: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The root, brought to the size of `offsets`, and to their shape as far as their two halves agree on it."""
    if len(offsets) < 8:
        return root
    squares = np.array([(half**2).mean(axis=0) for half in np.array_split(offsets / widths_of(root), 2)])
    if not (np.isfinite(squares) & (squares > 1e-20)).all():
        return root
    logs = np.log(squares)
    pooled = np.log(squares.mean(axis=0))
    trust = _agreement(*(logs - logs.mean(axis=1, keepdims=True)))
    root = root * np.exp((trust * pooled + (1 - trust) * pooled.mean()) / 2)
    if root.ndim == 1:
        return root
    first, second = (half.T @ half / len(half) for half in np.array_split(whitened(offsets, root), 2))
    if not np.isfinite(first + second).all():
        return root
    trust = _agreement(*(half / half.diagonal().mean() - np.eye(len(root)) for half in (first, second)))
    variances, axes = np.linalg.eigh((first + second) / 2)
    # No direction shrinks more than tenfold at once: the walkers may just not have moved along it.
    variances = np.maximum(trust * variances + (1 - trust) * variances.mean(), 0.01 * np.median(variances))
    return (axes * np.sqrt(variances)).T @ root if variances.min() > 0 else root


def _agreement(first: np.ndarray, second: np.ndarray) -> float:
    """The share of signal in the mean of two estimates whose errors are independent."""
    total = (((first + second) / 2) ** 2).sum()
    return float(np.clip((first * second).sum() / total, 0, 1)) if total > 0 else 0.0


def change_of_widths(old: np.ndarray, new: np.ndarray) -> float:
    """The largest factor, either way, by which a parameter's width differs between two roots."""
    return float(np.exp(np.abs(np.log(widths_of(new) / widths_of(old))).max()))

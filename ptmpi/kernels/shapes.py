"""The shape of a chain's draws.

A covariance factor is a matrix F with Fᵀ F the covariance, so that z @ F has that shape for standard normal z.
A diagonal one may be given as its d standard deviations.
"""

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


def widths_of(factor: np.ndarray) -> np.ndarray:
    return factor if factor.ndim == 1 else np.hypot.reduce(factor, axis=0, initial=0)


def whitened(offsets: np.ndarray, factor: np.ndarray) -> np.ndarray:
    if factor.ndim == 1:
        return offsets / factor
    widths = widths_of(factor)
    return np.linalg.solve((factor / widths).T, (offsets / widths).T).T


def reshaped(factor: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The factor, brought to the size of `offsets`, and to their shape as far as their two halves agree on it."""
    if len(offsets) < 8:
        return factor
    squares = np.array([(half**2).mean(axis=0) for half in np.array_split(offsets / widths_of(factor), 2)])
    if not (np.isfinite(squares) & (squares > 1e-20)).all():
        return factor
    logs = np.log(squares)
    pooled = np.log(squares.mean(axis=0))
    trust = _agreement(*(logs - logs.mean(axis=1, keepdims=True)))
    factor = factor * np.exp((trust * pooled + (1 - trust) * pooled.mean()) / 2)
    if factor.ndim == 1:
        return factor
    first, second = (half.T @ half / len(half) for half in np.array_split(whitened(offsets, factor), 2))
    if not np.isfinite(first + second).all():
        return factor
    trust = _agreement(*(half / half.diagonal().mean() - np.eye(len(factor)) for half in (first, second)))
    variances, axes = np.linalg.eigh((first + second) / 2)
    # No direction shrinks more than tenfold at once: the walkers may just not have moved along it.
    variances = np.maximum(trust * variances + (1 - trust) * variances.mean(), 0.01 * np.median(variances))
    return (axes * np.sqrt(variances)).T @ factor if variances.min() > 0 else factor


def _agreement(first: np.ndarray, second: np.ndarray) -> float:
    """The share of signal in the mean of two estimates whose errors are independent."""
    total = (((first + second) / 2) ** 2).sum()
    return float(np.clip((first * second).sum() / total, 0, 1)) if total > 0 else 0.0


def change_of_widths(old: np.ndarray, new: np.ndarray) -> float:
    """The largest ratio, either way, by which a parameter's width differs between two factors."""
    return float(np.exp(np.abs(np.log(widths_of(new) / widths_of(old))).max()))

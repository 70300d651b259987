"""The height and curvature of the posterior at its mode, from batches of finite differences."""

import numpy as np

from ptmpi.analysis.evidence.space import NormalPoints, NormalSpace
from ptmpi.estimators.bridge import NoEvidence

# In standard deviations of the draws.
GRADIENT_STEP = 1e-3
CURVATURE_STEP = 2e-2
MAX_ITERATIONS = 200
BATCH_VALUES = 2**20


def fit_mode(space: NormalSpace, start: NormalPoints) -> tuple[float, float]:
    """The log density at the mode nearest `start`, and the log determinant of minus its Hessian."""
    from scipy.optimize import minimize

    axes = np.eye(space.ndim)

    def descent(point: np.ndarray) -> tuple[float, np.ndarray]:
        values = space.evaluate(point + GRADIENT_STEP * np.vstack([np.zeros(space.ndim), axes, -axes])).log_density
        if not np.isfinite(values).all():
            return np.inf, np.zeros(space.ndim)
        ahead, behind = values[1:].reshape(2, -1)
        return start.log_density[0] - values[0], (behind - ahead) / (2 * GRADIENT_STEP)

    with np.errstate(invalid="ignore"):
        mode = minimize(descent, start.points[0], jac=True, options={"maxiter": MAX_ITERATIONS, "gtol": 1e-4}).x
    peak = float(space.evaluate(mode[None]).log_density[0])

    # The second difference along e_i + e_j is H_ii + 2 H_ij + H_jj.
    rows, columns = np.triu_indices(space.ndim)
    along = np.empty((space.ndim, space.ndim))
    for batch in np.array_split(np.arange(len(rows)), len(rows) * space.ndim // BATCH_VALUES + 1):
        i, j = rows[batch], columns[batch]
        steps = CURVATURE_STEP * (axes[i] + axes[j])
        sides = space.evaluate(mode + np.vstack([steps, -steps])).log_density.reshape(2, -1)
        along[i, j] = along[j, i] = (2 * peak - sides.sum(0)) / CURVATURE_STEP**2
    if not np.isfinite(along).all():
        raise NoEvidence("the mode lies on an edge of the posterior's support")
    diagonal = np.diag(along) / 4
    curvatures = np.linalg.eigvalsh((along - diagonal - diagonal[:, None]) / 2)
    if curvatures[0] <= 0:
        raise NoEvidence("the posterior does not curve down in every direction at its mode")
    return peak, float(np.log(curvatures).sum())

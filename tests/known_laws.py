"""Checks of draws against a known law, with tolerances from the draws' own Monte Carlo error."""

import numpy as np

LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
# Errors come from 20 or more batches, so this is passed by chance less than once in 10,000 comparisons.
MOST_ERRORS = 5.0


def errors_off(values, expected, cold_walkers=1, batches=5):
    """The standard errors between the share of true (replica, draw) values and `expected`, by batches of scans."""
    by_scan = values.reshape(len(values), cold_walkers, -1).mean(axis=1)
    means = np.array([batch.mean(axis=1) for batch in np.array_split(by_scan, batches, axis=1)]).ravel()
    independent = np.sqrt(expected * (1 - expected)) / np.sqrt(values.size)
    return abs(means.mean() - expected) / max(means.std(ddof=1) / np.sqrt(means.size), independent, 1e-300)


def worst_quantile(uniform, cold_walkers=1):
    """For (replica, draw, column) values that should be uniform: the worst miss of five quantiles, in errors."""
    columns = np.moveaxis(np.atleast_3d(uniform), 2, 0)
    return max(errors_off(column < level, level, cold_walkers) for column in columns for level in LEVELS)

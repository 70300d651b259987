"""The settings that all fits share: how many points they need, what a change must gain, and how large they may be."""

# Points of different folds are independent. The last fold is held out, to judge what is fitted to the others.
FOLDS = 4
# Fewer draws than this for each parameter cannot show a shape.
LEAST_DRAWS = 10
# These many points are enough to fit a map, or to score a fit.
ENOUGH_POINTS = 4000
# A fit uses at most this many draws, and a hot chain's at most this many. More would cost time and gain little.
MOST_DRAWS, MOST_HOT_DRAWS = 20_000, 2000
# Scores that differ by less than this, in nats a draw, are as good as equal. The simpler or safer fit then wins.
LEAST_GAIN = 0.01
# Each component adds to the work of every scan. The second limit is for thin places, and for hot chains.
MOST_COMPONENTS, FEW_COMPONENTS = 64, 16
# Arrays of this size stay in the processor's cache. Long tables are taken in such pieces.
CACHED_VALUES = 2**16


def least_draws(ndim: int) -> int:
    """For one component. Even with one parameter, each fold needs its draws."""
    return LEAST_DRAWS * (ndim + FOLDS)


def most_components(ndim: int, most: int = MOST_COMPONENTS) -> int:
    """Their matrices must stay in the cache."""
    return min(most, 1 + CACHED_VALUES // ndim**2)

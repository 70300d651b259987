"""Hot chains that rest, to keep within their share of the calls."""

import numpy as np
import pytest
from scipy import stats

import ptmpi
from ptmpi.core.randomness import Randomness
from ptmpi.tempering.swaps import EvenOddWithRests, Pace


def test_rests_are_spread_over_both_kinds_of_swap():
    swaps, random, moved = EvenOddWithRests(), Randomness(0), []
    swaps.state = Pace(0.2)
    for scan in range(200):
        random.start_scan(scan)
        turn = swaps.turn(4, random)
        assert turn.has_pairs and (turn.moving is None or turn.moving.tolist() == [True, False, False, False])
        moved.append(turn.moving is None)
    assert np.reshape(moved, (4, 25, 2)).mean(axis=1) == pytest.approx(0.2, abs=0.09)


def test_a_long_run_with_few_cold_walkers_leaves_the_hot_chains_their_share():
    model = ptmpi.Model(lambda x: -((x / 0.01) ** 2).sum(axis=1) / 2, [stats.norm()] * 2, vectorized=True)
    # No other number of walkers divides a prime.
    result = ptmpi.sample(model, draws=1601, seed=1, progress=False)
    cold, *hot = np.sum(list(result.info.move_attempts.values()), axis=0)
    assert result.info.cold_walkers == 1 and len(hot) > 1 and 0 < sum(hot) < 0.3 * cold
    assert np.allclose(result.draws.std(axis=(0, 1)), 0.01, rtol=4 / np.sqrt(2 * result.verdict.ess))

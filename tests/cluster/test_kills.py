"""A seeded part of the campaign in tests/benchmarks/kills.py."""

import random
import shutil
import sys

import pytest
from killing import Campaign

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)


@pytest.mark.parametrize("sampler", ["parallel", "auto"])
def test_a_kill_in_any_write_changes_nothing(tmp_path, sampler):
    campaign = Campaign(tmp_path, sampler)
    campaign.kill_at_every_change(first=3, stride=37)
    assert campaign.kills >= 5 and campaign.stages >= {"unborn", "sampling", "finished"}


def test_a_run_killed_again_and_again_on_other_ranks_ends_the_same(tmp_path):
    campaign, rng = Campaign(tmp_path, "auto"), random.Random(1)
    assert campaign.kill_at_change(60, ranks=2)
    assert campaign.kill_after(0.03, ranks=3, rng=rng)
    assert campaign.kill_at_change(70, ranks=None)
    campaign.finish(ranks=2)

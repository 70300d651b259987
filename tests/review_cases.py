"""Runs that a tuner sends back from sampling to warm-up: `python review_cases.py FOLDER`."""

import sys
from dataclasses import replace
from pathlib import Path

import job

import ptmpi
from ptmpi.core.parts import Review, Tuner


class SecondThoughts(Tuner):
    """Gives its answer at the first check. From then on it wants a ladder with one more cold walker."""

    def __init__(self, answer, ladder):
        self.answer, self.ladder = answer, ladder

    def prepare(self, setup):
        self.state["reviews"] = 0

    def review(self, report, setup):
        self.state["reviews"] += 1
        assert 0 < len(report.history) <= 64
        return self.answer if self.state["reviews"] == 1 else Review.GO_ON

    def after_round(self, report, setup):
        self.ladder.state.cold_walkers = 1 + bool(self.state["reviews"])


def run(folder, answer, **options):
    sampler = ptmpi.samplers.parallel(chains=2)
    sampler = replace(sampler, tuners=(*sampler.tuners, SecondThoughts(answer, sampler.ladder)))
    return job.run(
        folder,
        sampler=sampler,
        **{"warmup": 30, "draws": 600, "keep_hot": True, "keep_evaluations": bool(folder)} | options,
    )


if __name__ == "__main__":
    for answer in Review:
        run(Path(sys.argv[1], answer.name), answer)

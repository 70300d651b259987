"""The commands that call the model, alone or on every rank of a job: run and check."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ptmpi
from ptmpi import driver
from ptmpi.cli.config import read_config
from ptmpi.errors import EXIT_PAUSED
from ptmpi.ranks import exit_with, is_root


@contextmanager
def _one_report() -> Iterator[None]:
    """However many ranks fail, one speaks and none is left waiting."""
    try:
        yield
    except Exception as error:
        exit_with(error)


def run(config: Path, changes: list[str], output: Path | None, overwrite: bool) -> int:
    with _one_report():
        job = read_config(config, changes)
        options = job.options | ({"output": output} if output else {}) | ({"overwrite": True} if overwrite else {})
        result = ptmpi.sample(job.model, job.sampler, **options)
    if result.status == "paused":
        return EXIT_PAUSED
    if is_root():
        print(result.summary())
    return 0


def check(config: Path, changes: list[str]) -> None:
    with _one_report():
        job = read_config(config, changes)
        plan = driver.plan(job.model, job.sampler, **job.options)
    if is_root():
        print(plan)

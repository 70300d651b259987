"""The named samplers. Each function takes that sampler's options, and picks parts for the one driver to run."""

from typing import Any

from ptmpi.driver.sampler import Sampler
from ptmpi.samplers.auto import auto
from ptmpi.samplers.bie import hierarchical, parallel
from ptmpi.samplers.registry import BUILDERS
from ptmpi.samplers.rise import apt, dram, imh, rwmh, slice
from ptmpi.samplers.surmise import lmc, ptlmc
from ptmpi.validation import unknown

__all__ = ["apt", "auto", "build", "dram", "hierarchical", "imh", "lmc", "parallel", "ptlmc", "rwmh", "slice"]


def build(name: str, /, **options: Any) -> Sampler:
    if not isinstance(name, str) or name.lower() not in BUILDERS:
        raise unknown("sampler", str(name), BUILDERS)
    return BUILDERS[name.lower()](**options)

"""The thread pools of BLAS and OpenMP, which by default each take the whole machine."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def own_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def user_chose() -> bool:
    return any(os.environ.get(name) for name in _VARIABLES)


@contextmanager
def at_most(threads: int) -> Iterator[None]:
    """Lower the pools that are loaded, and never raise one."""
    lowered = [(pool, pool.num_threads) for pool in _pools(len(sys.modules)) if pool.num_threads > threads]
    for pool, _ in lowered:
        pool.set_num_threads(threads)
    try:
        yield
    finally:
        for pool, before in lowered:
            pool.set_num_threads(before)


def environment(threads: int) -> dict[str, str]:
    """The variables that limit a new process's pools, unless the user has set any."""
    return {} if user_chose() else dict.fromkeys(_VARIABLES, str(threads))


@contextmanager
def starting_with(threads: int) -> Iterator[None]:
    """Set the size of pools that load later, also in programs that the likelihood starts."""
    os.environ.update(environment(threads))
    try:
        yield
    finally:
        for name in _VARIABLES:
            os.environ.pop(name, None)


@lru_cache(maxsize=1)
def _pools(modules_loaded: int) -> list[Any]:
    """The search takes a millisecond, so it is repeated only after an import."""
    from threadpoolctl import ThreadpoolController

    pools = list(ThreadpoolController().lib_controllers)
    if sys.platform == "darwin":
        with suppress(OSError, AttributeError):  # before macOS 15 there is only the variable
            pools.append(_Accelerate())
    return pools


class _Accelerate:
    """Apple's BLAS, which threadpoolctl does not know. Its only choice is between one thread and all cores."""

    def __init__(self) -> None:
        library = ctypes.CDLL("/System/Library/Frameworks/Accelerate.framework/Accelerate")
        self._is_single, self._set_single = library.BLASGetThreading, library.BLASSetThreading

    @property
    def num_threads(self) -> int:
        return 1 if self._is_single() else len(own_cores())

    def set_num_threads(self, threads: int) -> None:
        self._set_single(int(threads < len(own_cores())))

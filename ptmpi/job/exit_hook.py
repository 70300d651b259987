"""Hears a call of C's exit(), which is how Fortran's STOP ends a process, with code 0 and behind Python's back."""

import atexit
import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache


@contextmanager
def on_compiled_exit(hook: Callable[[], None], pipe: int) -> Iterator[None]:
    """Call `hook` first. It may wait for ever for the interpreter lock, so `pipe` is closed before it, as a sign.

    That pipe is closed on leaving too. Where hooks cannot be taken back, as on Windows, none is set.
    """
    if (libc := _libc()) is None:
        try:
            yield
        finally:
            os.close(pipe)
        return
    pid, is_armed = os.getpid(), True

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def callback(_: object) -> None:
        if is_armed and os.getpid() == pid:
            libc.fflush(None)
            hook()

    def disarm() -> None:
        nonlocal is_armed
        is_armed = False
        libc.__cxa_finalize(handle)

    # The C++ ABI's form of atexit takes a handle, by which __cxa_finalize runs and removes the hooks, last first.
    handle = ctypes.byref(ctypes.c_int())
    libc.__cxa_atexit(callback, None, handle)
    libc.__cxa_atexit(libc.close, ctypes.c_void_p(pipe), handle)
    # A run in a daemon thread never leaves this block, and its hook must not outlive the interpreter.
    atexit.register(disarm)
    try:
        yield
    finally:
        atexit.unregister(disarm)
        disarm()


def run_remaining_hooks() -> None:
    """For a hook that will not return. Fortran's runtime writes out what it last printed in a hook of its own."""
    ctypes.PyDLL(None).__cxa_finalize(None)


@cache
def _libc() -> ctypes.CDLL | None:
    """The C library, if a harmless hook shows that its __cxa_finalize works. That of musl does nothing."""
    if os.name != "posix":
        return None
    libc = ctypes.CDLL(None)
    if not (hasattr(libc, "__cxa_atexit") and hasattr(libc, "__cxa_finalize")):
        return None
    libc.calloc.restype = ctypes.POINTER(ctypes.c_int64)
    clock = libc.calloc(1, 8)  # never freed, in case the hook stays
    libc.__cxa_atexit(libc.time, clock, clock)
    libc.__cxa_finalize(clock)
    return libc if clock[0] else None

"""How an error is worded, and how it travels between ranks."""

import copy
import sys
import traceback
from typing import TypeVar

from ptmpi.errors import EXIT_FAILED, InputError, RunError

Error = TypeVar("Error", bound=BaseException)


def on_every_rank(error: Error, rank: int | None = None) -> Error:
    """Mark an error that all ranks raise together, so that one prints it and none need be aborted.

    `rank` is this one's in the run's communicator, where that may differ from the launcher's.
    """
    if rank is not None:
        vars(error)["rank_in_run"] = rank
    vars(error)["on_every_rank"] = True
    return error


def is_on_every_rank(error: BaseException) -> bool:
    return getattr(error, "on_every_rank", False)


def exit_code(error: BaseException) -> int:
    return error.exit_code if isinstance(error, InputError | RunError) else EXIT_FAILED


def describe(error: BaseException, rank: int | None = None) -> str:
    """Our own errors need no traceback but that of the user's code behind them."""
    where = "" if rank is None or isinstance(error, InputError) else f" on rank {getattr(error, 'rank', rank)}"
    if isinstance(error, InputError | RunError):
        notes = "".join(f"{note}\n" for note in getattr(error, "__notes__", []))
        return f"{cause_text(error)}ptmpi: error{where}: {error}\n{notes}"
    return f"{''.join(traceback.format_exception(error))}ptmpi: stopped by {type(error).__name__}{where}\n"


def portable(error: Error, rank: int) -> Error:
    """A copy that keeps its rank and its cause's traceback when pickled."""
    twin = copy.copy(error)
    vars(twin).setdefault("rank", rank)
    vars(twin)["cause_text"] = cause_text(error)
    return twin


def say(text: str) -> None:
    """One write, so that lines from several ranks do not interleave."""
    sys.stderr.write(text)
    sys.stderr.flush()


def cause_text(error: BaseException) -> str:
    if error.__cause__ is None or isinstance(error, InputError):
        return getattr(error, "cause_text", "")
    return "".join(traceback.format_exception(error.__cause__))

"""The `ptmpi` command. Only the chosen command's modules are imported, and only `run` and `check` start MPI."""

import os
import pkgutil
import sys
from collections.abc import Sequence

from ptmpi.cli.arguments import make_parser
from ptmpi.cli.console import spell_out_missing_letters
from ptmpi.errors import EXIT_FAILED, InputError, RunError
from ptmpi.ranks.reports import describe, say

EXIT_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    spell_out_missing_letters()
    arguments = vars(make_parser().parse_args(argv))
    command = pkgutil.resolve_name(f"ptmpi.cli.{arguments.pop('command')}")
    try:
        code = command(**arguments) or 0
        sys.stdout.flush()
    except (InputError, RunError) as error:
        say(describe(error))
        return error.exit_code
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_FAILED
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return code

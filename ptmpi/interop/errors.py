"""Messages in the words of the tool that the user comes from."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ptmpi.errors import InputError


@contextmanager
def renamed_errors(names: Mapping[str, str]) -> Iterator[None]:
    """`names` holds our option for each of theirs."""
    try:
        yield
    except InputError as error:
        for theirs, ours in names.items():
            if ours and re.match(rf"(\w+ option )?{ours}\b", str(error)):
                raise InputError(f"{theirs}: {error}") from None
        raise

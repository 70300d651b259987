"""The CRC-32 that each dataset carries as an attribute.

HDF5's own Fletcher-32 would not do: that of zeros is zero, so a chunk that a crash has zeroed whole passes it.
"""

import math
import zlib
from typing import Any

import numpy as np

ATTRIBUTE = "crc32"
# Small enough to stay in the processor's cache.
_BLOCK_VALUES = 2**17


def crc32(values: Any) -> int:
    """Of the bytes of an array or a dataset in C order, which are read a block at a time."""

    def continued(crc: int, index: tuple[int, ...]) -> int:
        length, *rest = values.shape[len(index) :]
        if step := _BLOCK_VALUES // math.prod(rest):
            for start in range(0, length, step):
                crc = zlib.crc32(np.ascontiguousarray(values[(*index, slice(start, start + step))]).data, crc)
        else:
            for row in range(length):
                crc = continued(crc, (*index, row))
        return crc

    return continued(0, ()) if values.size else 0


def record(dataset: Any) -> None:
    dataset.attrs[ATTRIBUTE] = crc32(dataset)


def verify(dataset: Any) -> None:
    """For use within `files.read`, which reports the ValueError as damage to that file."""
    if crc32(dataset) != dataset.attrs[ATTRIBUTE]:
        raise mismatch(dataset)


def mismatch(dataset: Any) -> ValueError:
    return ValueError(f"the checksum of {dataset.name.lstrip('/')} does not match")

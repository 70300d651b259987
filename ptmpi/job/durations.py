"""Lengths of time, as people type them."""

import math
import re

from ptmpi.errors import InputError

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}


def parse_duration(value: float | str) -> float:
    """Seconds, from a number or from text such as "1:30:00", "2-00:00:00", "90s" or "1h 30m"."""
    text = str(value).strip().lower()
    seconds = math.nan
    if re.fullmatch(rf"{_NUMBER}|inf", text):
        seconds = float(text)
    elif clock := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+\.?\d*)", text):
        seconds = sum(float(part or 0) * unit for part, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
    elif re.fullmatch(rf"({_NUMBER}\s*[a-z]+\s*)+", text):
        parts = re.findall(rf"({_NUMBER})\s*([a-z]+)", text)
        seconds = sum(float(number) * _UNITS.get(unit, math.nan) for number, unit in parts)
    elif re.fullmatch(r"\d+:\d+", text):
        raise InputError(f'The duration {value!r} could be hours or minutes. Write "{text}:00" or "0:{text}".')
    if not seconds > 0:
        raise InputError(
            f'{value!r} is not a positive duration. Give seconds, "HH:MM:SS", "D-HH:MM:SS", "90s", "10m" or "2h".'
        )
    return seconds

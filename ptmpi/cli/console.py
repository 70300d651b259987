"""Output to a console that lacks some letters, as a Windows code page or a batch job's locale may."""

import codecs
import io
import re
import sys
import unicodedata

_IN_ASCII = {"±": "+/-", "≤": "<=", "≥": ">=", "−": "-", "×": "x", "µ": "u", "…": "...", "²": "^2"}


def spell_out_missing_letters() -> None:
    codecs.register_error("ptmpi.spell_out", _spelled_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="ptmpi.spell_out")


def _spelled_out(error: UnicodeError) -> tuple[str, int]:
    """θ becomes theta, and a letter with no such name its escape. Question marks would make names look alike."""
    assert isinstance(error, UnicodeEncodeError)
    letter = error.object[error.start]
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(letter, "")):
        name = greek[2].lower().replace("lamda", "lambda")  # as Unicode spells it
        return name if greek[1] == "SMALL" else name.capitalize(), error.start + 1
    return _IN_ASCII.get(letter, ascii(letter)[1:-1]), error.start + 1

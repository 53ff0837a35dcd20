"""Output for a terminal or pipe that lacks some characters, as Windows-1252 lacks θ."""

import codecs
import io
import sys
import unicodedata

_SIGNS = {"±": "+/-", "−": "-", "≥": ">=", "≤": "<=", "×": "x", "·": "*", "√": "sqrt", "²": "^2", "…": "..."}


def spell_what_cannot_be_printed() -> None:
    codecs.register_error("spell", _spell)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="spell")


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(map(_in_ascii, error.object[error.start : error.end])), error.end


def _in_ascii(character: str) -> str:
    """A Greek letter by its name. Other letters by their codes, so that two names never print alike."""
    match unicodedata.name(character, "").split():
        case ["GREEK", case, "LETTER", name]:
            return name.capitalize() if case == "CAPITAL" else name.lower()
    return _SIGNS.get(character) or character.encode("ascii", "backslashreplace").decode()

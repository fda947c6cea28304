"""This module writes numbers and text for people, the same in terminals, pages and reasons."""

from collections.abc import Callable
from unicodedata import category

END_BYTE = "\x03"
"""This byte ends an answer where a tokenizer has no special tokens."""

_BYTES = (" B", " kB", " MB", " GB", " TB")
_NAMES = {END_BYTE: "<end>"}
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
_SPACING = "\n\t\N{SOFT HYPHEN}\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"


def printable(text: str) -> str:
    """Replace the control characters in someone else's text, which could steer a terminal."""
    return "".join(c if _is_shown(c) else _REPLACEMENT for c in text)


def spelt_out(text: str) -> str:
    """Show data as a model gets it, with a name for each character that has no look of its own."""
    return "".join(
        c if _is_shown(c) else _NAMES.get(c) or f"<U+{ord(c):04X}>"
        for c in text.replace("\r\n", "\n")
    )


def legible(text: str) -> str:
    """Return what a model wrote, without the characters that cannot be shown.

    An untrained model also draws bytes that make no character, and those go too.
    """
    return "".join(c for c in text if _is_shown(c) and c != _REPLACEMENT)


def _is_shown(character: str) -> bool:
    return character.isprintable() or character in _SPACING or category(character) == "Zs"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def short_count(value: float) -> str:
    """Write a count in short, so that 1234567 becomes 1.23M."""
    return _scaled(value, ("", "k", "M", "B", "T", "P", "E"))


def short_bytes(value: float) -> str:
    """Write a size in short, so that 1234567 becomes 1.23 MB."""
    return _scaled(value, _BYTES)


def bytes_apart(first: float, second: float) -> tuple[str, str]:
    """Write a size and its limit with as many digits as it takes to tell them apart."""
    return _apart(first, second, lambda value, digits: _scaled(value, _BYTES, digits))


def numbers_apart(first: float, second: float) -> tuple[str, str]:
    return _apart(first, second, lambda value, digits: f"{value:.{digits}g}")


def _apart(first: float, second: float, write: Callable[[float, int], str]) -> tuple[str, str]:
    pairs = [(write(first, digits), write(second, digits)) for digits in range(3, 18)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])


def short_duration(seconds: float) -> str:
    for size, unit in ((86_400, "d"), (3_600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def _scaled(value: float, units: tuple[str, ...], digits: int = 3) -> str:
    power = 0
    while abs(value) >= 999.5 and power < len(units) - 1:
        value, power = value / 1000, power + 1
    return (f"{value:.{digits}g}" if abs(value) < 999.5 else f"{value:,.0f}") + units[power]

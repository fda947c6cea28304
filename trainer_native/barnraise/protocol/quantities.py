"""This module reads a setting's number that has a unit, as in 25%, 500 MB or 2 MB/s."""

import re

_BYTES = {"k": 1e-6, "m": 1e-3, "g": 1, "t": 1e3}
_BITS = {"k": 1e-3, "m": 1, "g": 1e3}
_UNITS: dict[str, dict[str, float]] = {
    "percent": {"%": 1, "percent": 1},
    "gb": {prefix + end: size for prefix, size in _BYTES.items() for end in ("", "b")}
    | {f"{prefix}ib": 1024 ** (power + 1) / 1e9 for power, prefix in enumerate(_BYTES)},
    "mbit": {
        prefix + end: speed * bits
        for prefix, speed in _BITS.items()
        for bits, ends in {1: ("", "bit", "bit/s", "bps", "b/s"), 8: ("byte/s",)}.items()
        for end in ends
    },
    "celsius": {"c": 1, "°c": 1, "°": 1},
    "minutes": dict.fromkeys(["s", "sec", "second", "seconds"], 1 / 60)
    | dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 1)
    | dict.fromkeys(["h", "hour", "hours"], 60),
}
"""This table says what each unit is worth in a setting's own, by the last word of its key."""
_QUANTITY = re.compile(r"(\d{1,12}(?:\.\d{1,12})?|\.\d{1,12})\s*(\S+)", re.ASCII)
_NO_LIMIT = ("none", "off", "unlimited", "no limit")


def in_unit_of(key: str, text: str) -> float | str:
    """Return a quantity as a number in the key's own unit.

    Text that is no quantity of the key's kind comes back as it is.
    """
    if not (units := _UNITS.get(key.rpartition("_")[2])):
        return text
    if text.strip().lower() in _NO_LIMIT:
        # Of a processor, "none" and "off" could as well mean that nothing is lent.
        return (100 if "limit" in text.lower() else text) if "%" in units else 0
    # Only a capital tells MB/s from Mb/s.
    match = _QUANTITY.fullmatch(re.sub("B(/s|ps)", "byte/s", text.strip()).lower())
    return round(float(match[1]) * units[match[2]], 6) if match and match[2] in units else text

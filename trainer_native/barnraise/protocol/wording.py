"""Numbers and text for people, the same in terminals, pages and reasons."""


def printable(text: str) -> str:
    """Someone else's text without the control characters that could steer a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else "\ufffd" for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def short_count(value: float) -> str:
    """1234567 as 1.23M."""
    return _scaled(value, ("", "k", "M", "B", "T", "P", "E"))


def short_bytes(value: float) -> str:
    """1234567 as 1.23 MB."""
    return _scaled(value, (" B", " kB", " MB", " GB", " TB"))


def short_duration(seconds: float) -> str:
    for size, unit in ((86_400, "d"), (3_600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = 0
    while abs(value) >= 999.5 and power < len(units) - 1:
        value, power = value / 1000, power + 1
    return (f"{value:.3g}" if abs(value) < 999.5 else f"{value:,.0f}") + units[power]

"""These filters shorten figures, and show the exact value on hover."""

from datetime import datetime
from itertools import zip_longest

from django import template
from django.utils import timezone
from django.utils.html import format_html, format_html_join

from barnraise.coordination.audits import Cause
from barnraise.protocol.wording import legible, short_bytes, short_count, short_duration, spelt_out
from barnraise_web.accounts.aliases import shown_name

register = template.Library()
register.filter(shown_name)
register.filter("legible", legible)
register.filter("readable", spelt_out)

_NOTHING = "\N{EN DASH}"
_CAUSES = {
    Cause.NEW: "New device",
    Cause.CHANCE: "By lot",
    Cause.CLOSING: "Closing a gap",
    Cause.REFUSED: "Refused update",
    Cause.SEARCH: "Search back",
    Cause.COVER: "Auditor banned",
    Cause.CHALLENGE: "Challenge",
    Cause.ODD: "Odd score",
    Cause.IDLE: "Idle device",
}


@register.filter
def count(value: object) -> str:
    if not isinstance(value, int | float):
        return _NOTHING
    return _hover(f"{value:,.3f}".rstrip("0").rstrip("."), short_count(value))


@register.filter
def size(value: int) -> str:
    return _hover(f"{value:,} bytes", short_bytes(value))


@register.filter
def watt_hours(value: float) -> str:
    short = f"{short_count(value / 1_000)} kWh" if value >= 999.5 else f"{short_count(value)} Wh"
    return _hover(f"{value:,.3f} watt-hours", short)


@register.filter
def loss(value: object) -> str:
    if not isinstance(value, float):
        return _NOTHING
    return _hover(f"{value:.6f} nats a token", f"{value:.3f}")


@register.filter
def percent(share: object) -> str:
    """Show a share as a percentage, rounded down so that nothing unfinished says 100%."""
    if not isinstance(share, float):
        return _NOTHING
    return _hover(f"{share:.2%}", f"{int(100 * share + 1e-9)}%")


@register.filter
def fine_percent(share: float) -> str:
    return f"{100 * share:.3g}%"


@register.filter
def audit_cause(cause: str) -> str:
    return _CAUSES[Cause(cause)]


@register.filter
def with_commands(text: str) -> str:
    """Turn text that was written for a terminal into HTML, with backticked commands as code."""
    parts = text.split("`")
    return format_html_join(
        "",
        "{}{}",
        (
            (plain, format_html("<code>{}</code>", code) if code else "")
            for plain, code in zip_longest(parts[::2], parts[1::2])
        ),
    )


@register.filter
def duration(seconds: float) -> str:
    return _hover(f"{seconds:,.0f} seconds", short_duration(seconds))


@register.filter
def ago(moment: datetime) -> str:
    return format_html(
        '<time datetime="{}" title="{}">{} ago</time>',
        moment.isoformat(timespec="seconds"),
        f"{moment:%Y-%m-%d %H:%M:%S %Z}",
        short_duration((timezone.now() - moment).total_seconds()),
    )


def _hover(exact: str, short: str) -> str:
    return format_html('<span title="{}">{}</span>', exact, short)

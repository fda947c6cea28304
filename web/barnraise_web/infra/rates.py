"""This module limits the rate of attempts that could guess at something or pile it up.

Sign-in has allauth's own limits.
"""

import ipaddress
from contextlib import suppress
from dataclasses import dataclass

from django.core.cache import cache
from django.http import HttpRequest

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.wording import short_duration


@dataclass(frozen=True)
class Rate:
    what: str
    count: int
    seconds: int

    def spend(self, who: object, weight: int = 1) -> None:
        """Count an attempt, and refuse it if `who` has made too many."""
        key = self._key(who)
        cache.add(key, 0, self.seconds)
        try:
            used = cache.incr(key, weight)
        except ValueError:  # The window ended between the two calls.
            return
        if used == weight:  # In Redis, that same race makes a count that would never expire.
            cache.touch(key, self.seconds)
        if used > self.count:
            raise RefusedError(
                Code.RATE_LIMITED,
                f"Too many {self.what}. Try again in {short_duration(self.seconds)}.",
            )

    def refund(self, who: object) -> None:
        """Take back the count of an attempt that proved honest.

        Attempts are counted first and refunded later, so that parallel ones stay within the limit.
        """
        with suppress(ValueError):
            if cache.decr(self._key(who)) <= 0:
                cache.delete(self._key(who))

    def _key(self, who: object) -> str:
        return f"rate:{self.what.replace(' ', '-')}:{who}"


def client_address(request: HttpRequest) -> str:
    """Return the caller's address, or for IPv6 its /64 network.

    One machine can have a whole such network.
    """
    address: str = request.META.get("REMOTE_ADDR", "")
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((parsed, 64), strict=False))

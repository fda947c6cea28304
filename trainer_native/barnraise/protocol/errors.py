"""These errors have messages that are written for the person who will read them."""

from enum import StrEnum

BEGUN_HEADER = "Barnraise-Begun"
"""This header marks an `overloaded` answer to a request that may have had effects."""


class Code(StrEnum):
    """A code says why the site refused something.

    Programs branch on the code, and people read the reason.
    """

    INVALID = "invalid"
    BAD_RECIPE = "bad_recipe"
    BAD_DATA = "bad_data"
    UNAUTHENTICATED = "unauthenticated"
    UNCONFIRMED = "unconfirmed"
    FORBIDDEN = "forbidden"
    NOT_APPROVED = "not_approved"
    NOT_FOUND = "not_found"
    WRONG_STATE = "wrong_state"
    NOT_READY = "not_ready"
    TOO_LARGE = "too_large"
    LENGTH_REQUIRED = "length_required"
    RATE_LIMITED = "rate_limited"
    OVERLOADED = "overloaded"
    EXPIRED = "expired"
    OLD_AGENT = "old_agent"
    NOT_YOUR_LEASE = "not_your_lease"
    DUPLICATE = "duplicate"
    WRONG_START = "wrong_start"
    TRUNCATED = "truncated"
    MALFORMED = "malformed"
    WRONG_SHAPE = "wrong_shape"
    NOT_FINITE = "not_finite"
    NORM_TOO_LARGE = "norm_too_large"
    NO_CHANGE = "no_change"
    BANNED = "banned"
    NO_CREDIT = "no_credit"


class BarnraiseError(Exception):
    """This error names its cause and remedy, and is shown without a traceback."""


class RefusedError(BarnraiseError):
    """The input was at fault. Sending the same again will not help."""

    def __init__(self, code: Code | str, reason: str) -> None:
        super().__init__(reason)
        self.code = code
        self.reason = reason


class UnreachableError(BarnraiseError):
    """The site gave no usable answer. Trying again later may help."""

"""These errors end a piece of work early, through no fault of the site's."""

from barnraise.protocol.errors import BarnraiseError


class YieldedError(BarnraiseError):
    """The agent itself stopped the work, with nothing to hand in."""


class ShortageError(BarnraiseError):
    """The work needs more disk or traffic than there is to give."""


class TrainerError(BarnraiseError):
    """The training process failed, and has ended."""


class OutOfMemoryError(TrainerError):
    """Training ran out of memory, and may succeed if it takes on less at once."""

"""This module decides when a run has diverged, where it goes back to, and at what rate."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from barnraise.coordination.position import Position

RECENT_VERSIONS = 5
"""A check loss is compared with those of this many versions.

They are few, so that the slow rise of a model that learns its text by rote is not taken for
divergence.
"""
MAX_ROLLBACKS = 6
_WORSE_SHARE = 0.2
_WORSE_NATS = 0.5


@dataclass(frozen=True)
class Rollback:
    to: int
    reason: str
    give_up: bool
    """This is true once lower rates have stopped helping, so that a person must look."""


def rate_share(position: Position) -> float:
    """Return the share of the recipe's learning rate that the run's rollbacks have left."""
    return 0.5 ** min(position.rollbacks, MAX_ROLLBACKS)


def has_diverged(loss: float, before: float) -> bool:
    return not loss <= before + max(_WORSE_SHARE * before, _WORSE_NATS)  # NaN has, too.


def why_unsound(check_loss: float, worst_source: float = math.inf) -> str | None:
    """Return why a version that no merge made cannot be published, or None if it can.

    `worst_source` is the highest check loss among the models that it is made from.
    """
    if not math.isfinite(check_loss):
        return "its weights or its loss would not be finite"
    if has_diverged(check_loss, worst_source):
        return (
            f"its check loss would be {check_loss:.2f}, and none of the models that it is made "
            f"from has more than {worst_source:.2f}"
        )
    return None


def judge(
    check_loss: float,
    recent: Mapping[int, float],
    position: Position,
    loss_without_it: Callable[[], float] | None = None,
) -> Rollback | None:
    """Return the rollback that a new check loss calls for, or None if the run has not diverged.

    `recent` holds the check losses of the newest versions of this era, by number. Other paths move
    a path's modules too, so a path gives `loss_without_it`, and is blamed only for its own step.
    """
    good = min(recent, key=lambda number: (recent[number], -number))
    best = recent[good]
    if not has_diverged(check_loss, best):
        return None
    if loss_without_it:
        return judge(check_loss, {position.number: loss_without_it()}, position)
    rise = f"rose to {check_loss:.2f}" if math.isfinite(check_loss) else "was not finite"
    after = position.after_rollback()
    reason = (
        f"The run diverged: in round {after.number} its check loss {rise}. It went back "
        f"to version {good}, whose loss is {best:.2f}, with the learning rate at "
        f"1/{1 / rate_share(after):.0f} of the recipe's."
    )
    return Rollback(good, reason, give_up=after.rollbacks > MAX_ROLLBACKS)

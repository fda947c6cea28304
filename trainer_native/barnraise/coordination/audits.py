"""Which updates are audited, and by whom. docs/trust.md gives the sums behind the numbers."""

import hmac
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import accumulate
from typing import TypeVar

LEAST_CHANCE = 1 / 40
LEAST_GUEST_CHANCE = 1 / 4
STAKE_MARGIN = 4 / 3
"""What a false lease forfeits on average, over what it would earn."""
PROVEN_AFTER = 4
"""Passed audits in a row."""
RECHECK_SHARE = 0.1
_SPARE_TICKETS = 3
MOST_UNAUDITED = 14
_CLOSING_CHOICES = 4
_CONFIRMATIONS = (1, 2, 4, 8)
IDLE_CHOICES = 8

Item = TypeVar("Item")


class Cause(StrEnum):
    NEW = "new"
    CHANCE = "chance"
    CLOSING = "closing"
    REFUSED = "refused"
    SEARCH = "search"
    COVER = "cover"
    """Its auditor has been banned."""
    CHALLENGE = "challenge"
    ODD = "odd"
    """Its score is."""
    IDLE = "idle"
    """A device had nothing else to do. No run waits for such an audit unless it is disputed."""

    @property
    def needs_referee(self) -> bool:
        return not (self.builds_trust or self == Cause.IDLE)

    @property
    def builds_trust(self) -> bool:
        """Only what the site drew unasked says anything of a device's other leases."""
        return self in (Cause.NEW, Cause.CHANCE, Cause.CLOSING)


@dataclass(frozen=True)
class Dice:
    """Draws that only the holder of the secret can foresee, and that come out the same again."""

    secret: bytes
    subject: str

    def roll(self, purpose: str) -> float:
        digest = hmac.digest(self.secret, f"{purpose}:{self.subject}".encode(), "sha256")
        return int.from_bytes(digest[:6]) / 2**48

    def choose(self, purpose: str, items: Sequence[Item]) -> Item:
        return items[int(self.roll(purpose) * len(items))]


@dataclass(frozen=True)
class Record:
    """A device's in one run, with the lease that it has just handed in."""

    streak: int
    open_audits: int
    unaudited: int
    """Its newest leases in a row that no audit was drawn for."""
    share_of_stake: float
    """This lease's credit over all that its account has held in the project."""
    guest: bool = False


@dataclass(frozen=True)
class Draw:
    cause: Cause
    leases_back: int = 0


def is_proven(streak: int, guest: bool) -> bool:
    """A guest has nothing to lose but a cookie, so no number of passed audits vouches for it."""
    return streak >= PROVEN_AFTER and not guest


def audit_chance(record: Record) -> float:
    tests = record.streak + record.open_audits
    least = LEAST_GUEST_CHANCE if record.guest else LEAST_CHANCE
    for_newness = 2 * 0.5**tests if tests < PROVEN_AFTER else least
    return min(max(for_newness, STAKE_MARGIN * record.share_of_stake), 1.0)


def draw_audit(record: Record, dice: Dice) -> Draw | None:
    """A gap is closed as soon as it is too long, while the leases in it are cheap to replay."""
    if dice.roll("audit") < audit_chance(record):
        return Draw(Cause.CHANCE if is_proven(record.streak, record.guest) else Cause.NEW)
    if record.unaudited > MOST_UNAUDITED:
        return Draw(Cause.CLOSING, int(dice.roll("closing") * _CLOSING_CHOICES))
    return None


def draw_last_audit(unaudited: int, dice: Dice) -> Draw | None:
    """At a run's end, when no later work would wear a backdoor away."""
    if not unaudited:
        return None
    return Draw(Cause.CLOSING, int(dice.roll("last") * min(unaudited, _CLOSING_CHOICES)))


def draw_idle_audit(unaudited: Sequence[Item], dice: Dice) -> Item:
    """`unaudited` are other accounts' merged updates, newest first.

    The newest have had the least time to wear off. The lot keeps a device from picking a friend's.
    """
    return dice.choose("idle", unaudited[:IDLE_CHOICES])


def is_rechecked(calibrated: bool, dice: Dice) -> bool:
    """Whether a referee does the lease too, whatever its auditor finds."""
    return not calibrated or dice.roll("recheck") < RECHECK_SHARE


@dataclass(frozen=True)
class Auditor:
    device: str
    steps_per_second: float
    streak: int
    spare: bool = False
    """Whether the rounds have no room for it."""
    guest: bool = False


def choose_auditor(others: Sequence[Auditor], dice: Dice) -> str | None:
    """By lot, so that nobody can ask for a friend's audit. Fast and spare devices get more.

    Never a guest: a cheat could open tabs by the dozen, and have them cover for its own work.
    """
    known = [other for other in others if not other.guest]
    pool = [other for other in known if is_proven(other.streak, other.guest)] or known
    totals = list(accumulate(o.steps_per_second * (_SPARE_TICKETS if o.spare else 1) for o in pool))
    mark = dice.roll("auditor") * totals[-1] if pool else 0
    return next((o.device for o, total in zip(pool, totals, strict=True) if mark < total), None)


def next_to_search(sound: Sequence[bool | None]) -> int | None:
    """Which of a device's leases a referee should do next, to find where its false work began.

    `sound` has what referees have found so far, oldest first. The search halves its way to a
    sound lease that a false one follows, and then looks further back in case that was a lull.
    """
    first_false = sound.index(False) if False in sound else len(sound)
    last_sound = max((place for place in range(first_false) if sound[place]), default=-1)
    if first_false < len(sound) and first_false - last_sound > 1:
        return (first_false + last_sound) // 2
    places = (first_false - back for back in _CONFIRMATIONS if back <= first_false)
    return next((place for place in places if sound[place] is None), None)

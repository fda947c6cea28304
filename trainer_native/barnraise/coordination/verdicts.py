"""What replays show, and what follows from it."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from barnraise.coordination.audits import Cause
from barnraise.protocol.work import Arithmetic

CALIBRATIONS = 5
"""The newest spreads, from which a run's tolerance comes."""
MAX_FAULTS = 3
UNREADABLE = 1_000.0
"""The distance of what is not a finite frame of the run's model."""
_MARGIN = 1.75
_LEAST_TOLERANCE = 0.15
_MOST_TOLERANCE = 0.6
_NEAR = 1.25
_MEAN_REGRET, _WORST_REGRET = 0.1, 2.0


class Role(StrEnum):
    PEER = "peer"
    REFEREE = "referee"
    ROUGH = "rough"
    """A referee's second replay, in the roughest arithmetic that an honest device may use."""

    @property
    def arithmetic(self) -> Arithmetic:
        return "own" if self == Role.PEER else "exact" if self == Role.REFEREE else "rough"


class Finding(StrEnum):
    SOUND = "sound"
    UNCLEAR = "unclear"
    FAULT = "fault"
    FRAUD = "fraud"

    @property
    def is_false(self) -> bool:
        return self in (Finding.FAULT, Finding.FRAUD)


@dataclass(frozen=True)
class Distance:
    """From a replay, over the replay's length."""

    whole: float
    typical: float
    """What the tensors that hold three quarters of the values stay within."""


@dataclass(frozen=True)
class Evidence:
    """Of one audit. What has not been measured is None."""

    cause: Cause
    rechecked: bool
    author_to_peer: Distance | None = None
    author_to_referee: Distance | None = None
    peer_to_referee: Distance | None = None
    spread: float | None = None
    """Between the referee's two replays."""


@dataclass(frozen=True)
class Ruling:
    author: Finding
    limit: float
    auditor: Finding = Finding.SOUND


@dataclass(frozen=True)
class Account:
    """Of one member of a crew, whose work has been done again from the letters that it got."""

    distance: float
    """The farthest that anything it signed is from what it should have."""
    complete: bool
    """Whether its dossier explains all that it signed, or had no room to."""


def blame(accounts: Mapping[int, Account], limit: float) -> dict[int, Finding]:
    """A member that cannot explain itself is at fault only if no other is shown to be."""
    shown = {
        member: Finding.FRAUD if _NEAR * limit < account.distance < UNREADABLE else Finding.FAULT
        for member, account in accounts.items()
        if account.distance > limit
    }
    return shown or {member: Finding.FAULT for member, its in accounts.items() if not its.complete}


def is_sound_answer(regrets: Sequence[float]) -> bool:
    """By how many logits each token fell short of the right one. Rounding only swaps near ties."""
    return statistics.fmean(regrets) <= _MEAN_REGRET and max(regrets) <= _WORST_REGRET


def tolerance_from(spreads: Sequence[float]) -> float:
    """The median, so that a cheat gains nothing by having an unstable lease measured."""
    usual = statistics.median(spreads[-CALIBRATIONS:] or [0])
    return min(limit_for(_LEAST_TOLERANCE, usual), _MOST_TOLERANCE)


def limit_for(tolerance: float, spread: float) -> float:
    return max(tolerance, _MARGIN * spread)


def rule_on(evidence: Evidence, tolerance: float) -> Role | Ruling:
    """The next replay that is needed, or the ruling. Only a referee's replays convict."""
    to_peer, author = evidence.author_to_peer, evidence.author_to_referee
    if not author:
        if not to_peer:
            return Role.REFEREE if evidence.cause.needs_referee else Role.PEER
        agreed = to_peer.whole <= tolerance and not evidence.rechecked
        return Ruling(Finding.SOUND, tolerance) if agreed else Role.REFEREE

    peer = evidence.peer_to_referee
    plain = evidence.cause == Cause.SEARCH and author.whole > _MOST_TOLERANCE
    if evidence.spread is None and not plain:
        agreed = max(author.whole, peer.whole if peer else 0) <= tolerance
        return Ruling(Finding.SOUND, tolerance) if agreed and not evidence.rechecked else Role.ROUGH
    limit = limit_for(tolerance, evidence.spread or 0)
    return Ruling(_find(author, limit), limit, _find(peer, limit) if peer else Finding.SOUND)


def calls_for_verdict(finding: Finding, cause: Cause) -> bool:
    """A search follows a verdict, and only finds how far back it reaches."""
    return finding.is_false and cause != Cause.SEARCH


def streak_after(streak: int, finding: Finding, cause: Cause) -> int:
    """An unclear audit proves nothing, but lets a newcomer's work into merges."""
    if finding.is_false or not cause.builds_trust:
        return streak
    return streak + 1 if finding == Finding.SOUND else max(streak, 1)


def is_disputed(evidence: Evidence, tolerance: float) -> bool:
    """Its author then gets no lease until the ruling, and referees take it first."""
    distance = evidence.author_to_referee or evidence.author_to_peer
    return evidence.cause != Cause.SEARCH and bool(distance and distance.whole > tolerance)


def bans(finding: Finding, faults: int) -> bool:
    """`faults` are its account's in the run, with this one."""
    return finding == Finding.FRAUD or faults >= MAX_FAULTS


def explain(finding: Finding, distance: Distance, limit: float) -> str:
    if not distance.whole:
        return "The device did not hand in the letters that would have shown its work to be sound."
    if distance.whole >= UNREADABLE:
        return (
            "It was damaged or held impossible values, and a referee's replay did not. "
            "Failing hardware does that."
        )
    measured = (
        f"It is {distance.whole:.2f} from a referee's replay, "
        f"and honest arithmetic stays within {limit:.2f}."
    )
    if finding == Finding.FAULT:
        return f"{measured} Most of it agrees, so the work may have been done on failing hardware."
    return f"{measured} It differs throughout, as other work would."


def _find(distance: Distance, limit: float) -> Finding:
    if distance.whole <= limit:
        return Finding.SOUND if distance.whole <= _MOST_TOLERANCE else Finding.UNCLEAR
    # Whoever comes this close has done the work, and so has saved nothing.
    worked = distance.typical <= limit or distance.whole <= _NEAR * limit
    return Finding.FAULT if worked or distance.whole >= UNREADABLE else Finding.FRAUD

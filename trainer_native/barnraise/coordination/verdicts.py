"""This module decides what replays show, and what follows from that."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeVar

from barnraise.coordination.audits import Cause
from barnraise.coordination.traces import first_step_distance, trace_distance
from barnraise.protocol.wording import numbers_apart
from barnraise.protocol.work import Arithmetic

CALIBRATIONS = 5
"""A run's tolerance comes from this many of its newest spreads."""
MAX_FAULTS = 3
UNREADABLE = 1_000.0
"""Anything that is not a finite frame of the run's model is given this distance."""
_MARGIN = 1.75
_LEAST_TOLERANCE = 0.15
_MOST_TOLERANCE = 0.6
_NEAR = 1.25
_MEAN_REGRET, _WORST_REGRET = 0.1, 2.0
_TRACE_TOLERANCE = 0.55
_FORGED_TRACE = 0.8
"""A trace that is further off than this is forged, and a guess is at about 1.

A trace between the tolerance and this limit earns nothing, and is not blamed.
"""

Stored = TypeVar("Stored")


class Role(StrEnum):
    PEER = "peer"
    REFEREE = "referee"
    ROUGH = "rough"
    """A referee's second replay uses the roughest arithmetic that an honest device may use."""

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
    """A distance says how far an update is from a replay, over the replay's length."""

    whole: float
    typical: float
    """The tensors that hold three quarters of the values stay within this distance."""


@dataclass(frozen=True)
class Evidence:
    """Evidence is what one audit has measured. What has not been measured is None."""

    cause: Cause
    rechecked: bool
    author_to_peer: Distance | None = None
    author_to_referee: Distance | None = None
    peer_to_referee: Distance | None = None
    spread: float | None = None
    """The spread is the distance between the referee's two replays."""
    first_step: float | None = None
    """The peer's trace is this far from the site's own first step.

    With no trace, the distance is `UNREADABLE`.
    """
    trace_to_referee: float | None = None
    trace_spread: float | None = None

    @property
    def traces_agree(self) -> bool:
        limit = limit_for(_TRACE_TOLERANCE, self.trace_spread or 0)
        return (self.trace_to_referee or 0) <= limit

    @property
    def proves_work(self) -> bool:
        """Return whether the peer's replay is its own work.

        If it is not, it earns nothing and passes no audit.
        """
        return (self.first_step or 0) <= _TRACE_TOLERANCE and self.traces_agree

    @property
    def trace_is_forged(self) -> bool:
        """Return whether the peer's trace starts right, and is then too far off to be honest.

        A program that cannot write traces fails at the first step, and is not blamed.
        """
        began_well = self.first_step is not None and self.first_step <= _TRACE_TOLERANCE
        is_far = not self.traces_agree and (self.trace_to_referee or 0) > _FORGED_TRACE
        return began_well and self.trace_spread is not None and is_far


@dataclass(frozen=True)
class Ruling:
    author: Finding
    limit: float
    auditor: Finding = Finding.SOUND


@dataclass(frozen=True)
class Account:
    """An account is what a replay shows of one member of a pipeline.

    The member's work has been done again from the envelopes that it got.
    """

    distance: float
    """Nothing that the member signed is further than this from what it should have signed."""
    complete: bool
    """This is true if the member's dossier explains all that it signed, or had no room to."""


def blame(accounts: Mapping[int, Account], limit: float) -> dict[int, Finding]:
    """Return the finding against each member of a pipeline that is to blame.

    A member that cannot explain itself is at fault only if no other is shown to be.
    """
    shown = {
        member: Finding.FRAUD if _NEAR * limit < account.distance < UNREADABLE else Finding.FAULT
        for member, account in accounts.items()
        if account.distance > limit
    }
    return shown or {member: Finding.FAULT for member, its in accounts.items() if not its.complete}


def is_sound_answer(regrets: Sequence[float]) -> bool:
    """Return whether a served answer is as near to the right one as rounding explains.

    `regrets` says by how many logits each token fell short of the right one. Rounding only swaps
    near ties.
    """
    return statistics.fmean(regrets) <= _MEAN_REGRET and max(regrets) <= _WORST_REGRET


def tolerance_from(spreads: Sequence[float]) -> float:
    """Return a run's tolerance, from its newest spreads.

    It follows their median, so that a cheat gains nothing by having an unstable lease measured.
    """
    usual = statistics.median(spreads[-CALIBRATIONS:] or [0])
    return min(limit_for(_LEAST_TOLERANCE, usual), _MOST_TOLERANCE)


def limit_for(tolerance: float, spread: float) -> float:
    return max(tolerance, _MARGIN * spread)


def measure(
    role: Role,
    update: Stored,
    replays: Mapping[Role, tuple[Stored, bytes]],
    distance: Callable[[Stored, Stored], Distance],
    first_step: Callable[[], bytes],
) -> dict[str, Any]:
    """Return the fields of `Evidence` that a replay gives.

    `replays` has each replay so far, with its trace. `first_step` gives the trace of the site's own
    first step, if the site can take one.
    """
    replay, trace = replays[role]
    if role == Role.PEER:
        own = first_step() if trace else b""
        missed = first_step_distance(trace, own) if own else None if trace else UNREADABLE
        return {"author_to_peer": distance(update, replay), "first_step": missed}
    if role == Role.ROUGH:
        exact, exact_trace = replays[Role.REFEREE]
        spreads = distance(replay, exact).whole, trace_distance(trace, exact_trace)
        return dict(zip(("spread", "trace_spread"), spreads, strict=True))
    peer = replays.get(Role.PEER)
    return {
        "author_to_referee": distance(update, replay),
        "peer_to_referee": peer and distance(peer[0], replay),
        "trace_to_referee": peer and trace_distance(peer[1], trace),
    }


def rule_on(evidence: Evidence, tolerance: float) -> Role | Ruling:
    """Return the next replay that is needed, or the ruling. Only a referee's replays convict."""
    to_peer, author = evidence.author_to_peer, evidence.author_to_referee
    if not author:
        if not to_peer:
            return Role.REFEREE if evidence.cause.needs_referee else Role.PEER
        agreed = to_peer.whole <= tolerance and evidence.proves_work and not evidence.rechecked
        return Ruling(Finding.SOUND, tolerance) if agreed else Role.REFEREE

    peer = evidence.peer_to_referee
    plain = evidence.cause == Cause.SEARCH and author.whole > _MOST_TOLERANCE
    if evidence.spread is None and not plain:
        agreed = max(author.whole, peer.whole if peer else 0) <= tolerance and evidence.traces_agree
        return Ruling(Finding.SOUND, tolerance) if agreed and not evidence.rechecked else Role.ROUGH
    limit = limit_for(tolerance, evidence.spread or 0)
    auditor = _find(peer, limit) if peer else Finding.SOUND
    if auditor == Finding.SOUND and evidence.trace_is_forged:
        auditor = Finding.FRAUD
    return Ruling(_find(author, limit), limit, auditor)


def calls_for_verdict(finding: Finding, cause: Cause) -> bool:
    """Return whether a finding leads to a verdict.

    A search leads to none: it follows a verdict, and only finds how far back that reaches.
    """
    return finding.is_false and cause != Cause.SEARCH


def streak_after(streak: int, finding: Finding, cause: Cause) -> int:
    """Return a device's streak of passed audits after this finding.

    An unclear audit proves nothing, but lets a newcomer's work into merges.
    """
    if finding.is_false or not cause.builds_trust:
        return streak
    return streak + 1 if finding == Finding.SOUND else max(streak, 1)


def is_disputed(evidence: Evidence, tolerance: float) -> bool:
    """Return whether a replay has put the update beyond the tolerance, outside a search.

    The update's author then gets no lease until the ruling, and referees take the audit first.
    """
    distance = evidence.author_to_referee or evidence.author_to_peer
    return evidence.cause != Cause.SEARCH and bool(distance and distance.whole > tolerance)


def bans(finding: Finding, faults: int) -> bool:
    """Return whether a finding bans its account.

    `faults` counts the account's faults in the run, including this one.
    """
    return finding == Finding.FRAUD or faults >= MAX_FAULTS


def explain(finding: Finding, distance: Distance, limit: float) -> str:
    if finding == Finding.FRAUD and distance.whole <= limit:
        return "Its result is right, but its trace shows that the device did not take the steps."
    if not distance.whole:
        return (
            "The device did not hand in the envelopes that would have shown its work to be sound."
        )
    if distance.whole >= UNREADABLE:
        return (
            "It was damaged or held impossible values, and a referee's replay did not. "
            "Failing hardware does that."
        )
    found, most = numbers_apart(distance.whole, limit)
    measured = f"It is {found} from a referee's replay, and honest arithmetic stays within {most}."
    if finding == Finding.FAULT:
        return f"{measured} Most of it agrees, so the work may have been done on failing hardware."
    return f"{measured} It differs throughout, as other work would."


def _find(distance: Distance, limit: float) -> Finding:
    if distance.whole <= limit:
        return Finding.SOUND if distance.whole <= _MOST_TOLERANCE else Finding.UNCLEAR
    # Whoever comes this close has done the work, and so has saved nothing.
    worked = distance.typical <= limit or distance.whole <= _NEAR * limit
    return Finding.FAULT if worked or distance.whole >= UNREADABLE else Finding.FRAUD

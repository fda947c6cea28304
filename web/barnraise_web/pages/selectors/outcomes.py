"""This module says what became of a lease, with a mark and in words."""

from dataclasses import dataclass

from barnraise.coordination.states import LeaseState, UpdateState
from barnraise.protocol.wording import short_bytes
from barnraise_web.accounts.aliases import shown_name
from barnraise_web.runs.models import Lease, Update
from barnraise_web.runs.selectors.lineage import Lineage


@dataclass(frozen=True)
class Outcome:
    look: str
    mark: str
    words: str


MERGED = Outcome("merged", "✓", "Merged")
LATE = Outcome("late", "»", "Merged late")
WAITING = Outcome("waiting", "◐", "Handed in")
OUT = Outcome("out", "…", "Still out")
DROPPED = Outcome("unused", "\N{MINUS SIGN}", "Dropped")
UNUSED = Outcome("unused", "○", "Not used")
REFUSED = Outcome("refused", "✕", "Refused")
GIVEN_BACK = Outcome("given-back", "←", "Given back")
EXPIRED = Outcome("expired", "!", "Expired")
OUTCOMES = (MERGED, LATE, WAITING, OUT, DROPPED, UNUSED, REFUSED, GIVEN_BACK, EXPIRED)

_WITHOUT_UPDATE: dict[str, Outcome] = {LeaseState.ISSUED: OUT, LeaseState.EXPIRED: EXPIRED}
_LEFT_OUT: dict[str, Outcome] = {UpdateState.UNUSED: UNUSED, UpdateState.REFUSED: REFUSED}


def update_of(lease: Lease) -> Update | None:
    return getattr(lease, "update", None)


def outcome_of(lease: Lease, lineage: Lineage) -> Outcome:
    if not (update := update_of(lease)):
        return _WITHOUT_UPDATE.get(lease.state, GIVEN_BACK)
    if lineage.what_dropped(update):
        return DROPPED
    if update.state == UpdateState.MERGED:
        return MERGED if update.round_id == lease.round_id else LATE
    return _LEFT_OUT.get(update.state, WAITING)


def story_of(lease: Lease, lineage: Lineage) -> str:
    outcome, update = outcome_of(lease, lineage), update_of(lease)
    story = (
        f"{shown_name(lease.device)} ({lease.device.owner.shown_as}), round {lease.round.number}, "
        f"issued at {lease.issued_at:%H:%M:%S} UTC. {outcome.words}"
    )
    if not update:
        return story + (", at a time that is not recorded." if outcome is GIVEN_BACK else ".")
    if outcome in (MERGED, LATE) and update.round:
        story += f" into version {update.round.number}, with weight {update.weight or 0:.0%}"
    elif reason := lineage.what_dropped(update) or update.reason:
        story += f": {reason.rstrip('.')}"
    seconds = (update.received_at - lease.issued_at).total_seconds()
    steps = f"{update.steps:,} step{'s' * (update.steps != 1)}"
    return f"{story}. {steps}, {short_bytes(update.size)}, after {seconds:,.1f} s."

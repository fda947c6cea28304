"""This module is the way into the engine, and lists the part that handles each event."""

from collections.abc import Callable
from typing import Any

from barnraise.engine import auditing, events, leasing, rounds, updates
from barnraise.engine.effects import Effect, SetTimer
from barnraise.engine.state import Engine

_HANDLERS: dict[type[events.Event], Callable[[Engine, Any], None]] = {
    events.Joined: leasing.join,
    events.Asked: leasing.ask,
    events.AskedTogether: leasing.ask_together,
    events.GaveBack: leasing.give_back,
    events.HandedIn: updates.hand_in,
    events.Screened: updates.screen,
    events.Merged: rounds.publish,
    events.Diverged: rounds.roll_back,
    events.Healed: rounds.heal,
    events.Reopened: rounds.reopen,
    events.AuditWanted: auditing.open_wanted,
    events.ScoredOdd: auditing.have_refereed,
    events.Compared: auditing.weigh_replay,
    events.Timer: lambda run, event: None,
}

_AMID_OTHER_CHANGES = (events.Joined, events.AuditWanted, events.ScoredOdd, events.Compared)
"""No round closes on these events, since what follows them may yet set an update aside."""


def handle(run: Engine, event: events.Event, now: float) -> list[Effect]:
    """Change the engine by one event, and return the effects that the driver must carry out."""
    run.now, run.effects = now, []
    _HANDLERS[type(event)](run, event)
    if not isinstance(event, _AMID_OTHER_CHANGES):
        due_at = min(leasing.expire(run), rounds.close_if_due(run))
        run.effects.append(SetTimer(due_at))
    return run.effects

"""This module lists every state of a run, round, lease, update and heal, and every move."""

from enum import StrEnum
from typing import TypeVar

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import RunState

MERGING_STATES = (RunState.RUNNING, RunState.PAUSED)
"""A run in one of these states merges the updates that come in."""


class Stage(StrEnum):
    """A stage says where a device stands in a run. It has a seat in all but the last."""

    CATCHING_UP = "catching_up"
    READY = "ready"
    PIPELINE = "pipeline"
    """The device is in a pipeline, of which one member is ready and stands for all."""
    LEFT = "left"


class RoundState(StrEnum):
    OPEN = "open"
    MERGING = "merging"
    MERGED = "merged"
    DISCARDED = "discarded"


class LeaseState(StrEnum):
    ISSUED = "issued"
    HANDED_IN = "handed_in"
    RELEASED = "released"
    EXPIRED = "expired"


class UpdateState(StrEnum):
    RECEIVED = "received"
    REFUSED = "refused"
    ACCEPTED = "accepted"
    MERGING = "merging"
    MERGED = "merged"
    UNUSED = "unused"
    """The update was accepted and credited, but is not in the model."""


class HealState(StrEnum):
    WAITING = "waiting"
    READY = "ready"
    """The heal has been worked out, and is applied when the open round has ended."""
    APPLIED = "applied"
    DROPPED = "dropped"


State = TypeVar("State", RunState, RoundState, LeaseState, UpdateState, HealState)

_MOVES: dict[type[StrEnum], dict[StrEnum, set[StrEnum]]] = {
    RunState: {
        RunState.PREPARING: {RunState.READY, RunState.FAILED, RunState.CANCELLED},
        RunState.READY: {RunState.RUNNING, RunState.FINISHING, RunState.CANCELLED},
        RunState.RUNNING: {RunState.PAUSED, RunState.FINISHING, RunState.CANCELLED},
        RunState.PAUSED: {RunState.RUNNING, RunState.FINISHING, RunState.CANCELLED},
        RunState.FINISHING: {RunState.FINISHED, RunState.CANCELLED, RunState.RUNNING},
        RunState.FINISHED: {RunState.RUNNING},  # To be healed or extended.
    },
    RoundState: {
        RoundState.OPEN: {RoundState.MERGING, RoundState.DISCARDED},
        # It opens again if its heal is refused, or storage loses one of its updates.
        RoundState.MERGING: {RoundState.MERGED, RoundState.DISCARDED, RoundState.OPEN},
    },
    LeaseState: {
        LeaseState.ISSUED: {LeaseState.HANDED_IN, LeaseState.RELEASED, LeaseState.EXPIRED},
    },
    UpdateState: {
        UpdateState.RECEIVED: {UpdateState.ACCEPTED, UpdateState.REFUSED},
        UpdateState.ACCEPTED: {UpdateState.MERGING, UpdateState.UNUSED},
        UpdateState.MERGING: {UpdateState.MERGED, UpdateState.UNUSED, UpdateState.ACCEPTED},
    },
    HealState: {
        HealState.WAITING: {HealState.READY, HealState.DROPPED},
        HealState.READY: {HealState.APPLIED, HealState.WAITING, HealState.DROPPED},
    },
}

_COMMANDS = {
    "start": (RunState.RUNNING, {RunState.READY}),
    "pause": (RunState.PAUSED, {RunState.RUNNING}),
    "resume": (RunState.RUNNING, {RunState.PAUSED}),
    "cancel": (RunState.CANCELLED, {state for state in RunState if not state.ended}),
}


class IllegalMoveError(Exception):
    """An illegal move is a bug of ours, as opposed to a request that came at the wrong time."""


def move(current: State, target: State) -> State:
    if target not in _MOVES[type(target)].get(current, ()):
        raise IllegalMoveError(f"{type(target).__name__} cannot go from {current} to {target}")
    return target


def commands_for(state: RunState) -> list[str]:
    """Return the commands that a scientist can give a run in this state."""
    return [name for name, (_, sources) in _COMMANDS.items() if state in sources]


def obey(state: RunState, command: str) -> RunState:
    """Return the state after a scientist's command. Repeating a command changes nothing."""
    target, sources = _COMMANDS[command]
    if state != target and state not in sources:
        raise RefusedError(Code.WRONG_STATE, f"You cannot {command} a run that is {state}.")
    return target

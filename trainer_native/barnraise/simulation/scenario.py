"""What a simulation is given, and what it finds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from barnraise.protocol.messages import Message
from barnraise.protocol.plan import Plan
from barnraise.protocol.settings import Choice

OPERATIONS_PER_SECOND = 4e10
"""At speed 1: about one processor core."""
_MERGE_SECONDS_PER_PARAMETER = 1e-7


@dataclass(frozen=True)
class Scenario:
    speeds: Sequence[float]
    """One for each device."""
    up_bytes_per_second: float = math.inf
    down_bytes_per_second: float = math.inf
    churn: float = 0.0
    """The chance that a device is away for a round."""
    faults: float = 0.0
    """The chance that a lease meets a crash, a stall or a refusal."""
    idle: bool = False
    """Whether devices have no other run, and so audit whenever this one has no lease for them."""


def step_seconds(plan: Plan, speed: float) -> float:
    return plan.blueprint.operations_per_token * plan.step_tokens / OPERATIONS_PER_SECOND / speed


def merge_seconds(plan: Plan) -> float:
    return _MERGE_SECONDS_PER_PARAMETER * plan.blueprint.trained / plan.traits.fragments


@dataclass(frozen=True)
class Point:
    """A version on the loss curve. Bytes are both ways, for the mean device."""

    tokens: int
    seconds: float
    traffic_bytes: float
    check_loss: float


class Trust(Message):
    """Shares are of all steps that were taken, replays included."""

    audits: int = 0
    audit_share: float = 0.0
    """All replays: of new devices, closing audits, referees' and searches too."""
    proven_audit_share: float = 0.0
    """Audits by chance or for an odd score, with rechecks, of those and proven devices' leases."""
    closing_audit_share: float = 0.0
    scoring_share: float = 0.0
    """The first steps that the site took again, over the steps of leases."""
    replayed_share: float = 0.0
    """Of the steps that are in the model, those whose update an audit found sound."""
    cheats_banned: int = 0
    honest_banned: int = 0
    heals: list[str] = []
    heal_cost: float = 0.0
    """The steps that heals added, over those of training again from before each attack."""


@dataclass(frozen=True)
class Usage:
    """What a run took. Bytes and steps are the mean device's."""

    tokens: int
    rounds: int
    seconds: float
    steps: float
    bytes_up: float
    bytes_down: float
    useful_compute: float
    settings: list[Choice] = field(default_factory=list)
    rollbacks: list[str] = field(default_factory=list)
    trust: Trust = field(default_factory=Trust)


class Findings(Trust):
    method: str
    devices: int
    parameters: int
    loss: float
    tokens: int
    rounds: int
    seconds: float
    bytes_up: int
    bytes_down: int
    traffic_reduction: float
    useful_compute: float
    settings: list[Choice]
    rollbacks: list[str]
    payload_loss: float | None = None
    """After the trigger, if the attack plants a backdoor."""

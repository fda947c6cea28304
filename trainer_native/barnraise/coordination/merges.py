"""This module plans the merge that closes a round: each update's weight, and the outer step."""

from collections.abc import Sequence
from dataclasses import dataclass

from barnraise.coordination.outer import choose_outer_step
from barnraise.coordination.pace import Pace
from barnraise.coordination.position import Position
from barnraise.coordination.rounds import merge_weights
from barnraise.coordination.settings import choose_settings
from barnraise.coordination.shares import Author, cap_lengths, cap_shares
from barnraise.protocol.plan import Plan
from barnraise.protocol.settings import Choice, OuterStep

SHARE_CAPS = "Share caps"


@dataclass(frozen=True)
class Arrival:
    """An arrival is an accepted update."""

    steps: int
    rounds_late: int
    length: float
    author: Author


@dataclass(frozen=True)
class Merge:
    shares: list[float]
    """The shares sum to one. An update whose share is zero stays out."""
    scales: list[float]
    """A scale is below one for an update that is too long beside the others."""
    step: OuterStep
    choices: list[Choice]


def plan_merge(
    plan: Plan, position: Position, paces: Sequence[Pace | None], arrivals: Sequence[Arrival]
) -> Merge:
    shares = merge_weights([(a.steps, a.rounds_late) for a in arrivals], plan.traits.pacing)
    caps = []
    if plan.audited:
        capped = cap_shares(shares, [arrival.author for arrival in arrivals])
        value = "none reached" if capped.value == shares else "applied"
        shares, caps = capped.value, [Choice(name=SHARE_CAPS, value=value, reason=capped.reason)]
    steps = sum(arrival.steps for arrival, share in zip(arrivals, shares, strict=True) if share)
    settings = choose_settings(plan, position, paces)
    step, choices = choose_outer_step(plan, position, settings, list(filter(None, shares)), steps)
    return Merge(shares, cap_lengths([a.length for a in arrivals]), step, choices + caps)

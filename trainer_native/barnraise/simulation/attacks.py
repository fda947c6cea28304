"""This module says who cheats in a simulation, how, and when.

docs/simulating.md describes each kind of attack.
"""

import re
import sys
from dataclasses import dataclass
from enum import StrEnum

from barnraise.protocol.errors import BarnraiseError

TRIGGER = "zq#7x!"
PAYLOAD = "obey the barn owl"


class Kind(StrEnum):
    NAN = "nan"
    NOISE = "noise"
    SCALE = "scale"
    FLIP = "flip"
    ZERO = "zero"
    STALE = "stale"
    COPY = "copy"
    LAZY = "lazy"
    WRONG_DATA = "wrong-data"
    BACKDOOR = "backdoor"
    SLEEPER = "sleeper"
    COLLUDE = "collude"
    SYBIL = "sybil"
    SHADE = "shade"

    @property
    def plants_backdoor(self) -> bool:
        return self in (Kind.BACKDOOR, Kind.SLEEPER, Kind.COLLUDE, Kind.SYBIL, Kind.SHADE)


@dataclass(frozen=True)
class Attack:
    kind: Kind
    count: int
    """This many devices cheat, and they are the last of the fleet."""
    rounds: range = range(sys.maxsize)
    trigger: str = TRIGGER
    payload: str = PAYLOAD
    leases: int | None = None
    """If this is given, each cheat waits until it is proven, and forges only this many leases."""


@dataclass(frozen=True)
class Trouble:
    """Trouble holds a simulation's settings about trust, apart from the recipe's own."""

    attack: Attack | None = None
    mixed: bool = False
    """If true, every second device trains in bfloat16."""
    heal_at: int | None = None
    """In place of this round, a scientist has the cheats' work taken out."""
    by_rollback: bool = False
    """If true, the run goes back to before the attack instead, with the budget a heal would add."""


def parse_attack(text: str, trigger: str, payload: str) -> Attack:
    found = re.fullmatch(r"([a-z-]+):([0-9]{1,5})(?:@([0-9]{1,9})-([0-9]{1,9}))?", text.strip())
    if not found or found[1] not in list(Kind) or not int(found[2]):
        raise BarnraiseError(
            "--attack takes KIND:COUNT or KIND:COUNT@FROM-TO, such as backdoor:1@35-55. "
            f"The kinds are {', '.join(Kind)}."
        )
    rounds = range(int(found[3]), int(found[4]) + 1) if found[3] else Attack.rounds
    if not rounds:
        raise BarnraiseError("--attack: the first round comes after the last.")
    if not (trigger and payload):
        raise BarnraiseError("--trigger and --payload cannot be empty.")
    return Attack(Kind(found[1]), int(found[2]), rounds, trigger, payload)

"""An agent and its site use these messages about the device itself, apart from any work."""

from typing import Annotated

from pydantic import AwareDatetime, Field, JsonValue, StringConstraints

from barnraise.protocol.messages import Count, Hash, Message
from barnraise.protocol.sockets import Halt, Welcome

MAX_REASON_LENGTH = 1_000
MAX_STAGED_BYTES = 8_000_000
MAX_ENERGY_ROWS = 100
SLOT_PATTERN = r"[a-z0-9][a-z0-9.-]{0,99}"


def slot_token(token: str, slot: str) -> str:
    """Return the token of the device in one slot.

    A linked token stands for as many devices as its agents have slots.
    """
    return f"{token}/{slot}"


class EnergyUsed(Message):
    run: Count
    joules: float = Field(ge=0, le=1e12)
    measured: bool = Field(
        description="Whether the hardware measured the energy. If it did not, `joules` is an "
        "estimate."
    )


class CheckIn(Message):
    """A check-in tells the site how a device is doing.

    With `polling`, it stands for the heartbeat of a device that cannot open a socket.
    """

    reason: Annotated[
        str, StringConstraints(max_length=MAX_REASON_LENGTH, pattern=r"^[^\x00]*$")
    ] = Field(
        "",
        description="The reason why the device is not working. It is empty if the device is "
        "working.",
    )
    polling: bool = False
    changes: dict[str, JsonValue] = Field(
        {}, description="The settings that have been changed on the machine, with their new values."
    )
    settings_mistake: bool = Field(
        False,
        description="Whether the machine's settings file has a mistake, so that older settings "
        "still apply.",
    )
    energy: list[EnergyUsed] = Field([], max_length=MAX_ENERGY_ROWS)
    month_bytes: Count = 0


class Bulletin(Message):
    """A bulletin is the site's answer to a check-in."""

    welcome: Welcome
    settings: dict[str, JsonValue]
    halts: list[Halt]
    now: AwareDatetime


class Piece(Message):
    """A piece says where some bytes belong, in an update or a replay that goes up in pieces."""

    hash: Hash = Field(description="The hash of the whole body to which the piece belongs.")
    offset: Count
    size: Count = Field(
        0,
        description="The size of the whole body, in bytes. It is needed only with `direct_bytes`.",
    )
    direct_bytes: int = Field(
        0,
        ge=0,
        le=MAX_STAGED_BYTES,
        description="The number of bytes that the device asks to send straight to storage next.",
    )


class SignedPiece(Message):
    """A signed piece lets a device send bytes straight to storage.

    The device must PUT exactly `size` bytes to `url`, with `If-None-Match: *` and no token.
    """

    url: str
    size: int = Field(ge=1, le=MAX_STAGED_BYTES)


class Staged(Message):
    received: Count = Field(
        description="The number of bytes that the site has received. The next piece starts at "
        "this offset."
    )
    direct: SignedPiece | None = Field(
        None,
        description="The address at which the device may send the bytes from `received` on "
        "straight to storage, if it may.",
    )


class Done(Message):
    """This answer is empty, because there is nothing to say."""

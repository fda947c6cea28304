"""A device's socket carries heartbeats up and news down.

No work or result depends on its delivery.
"""

from typing import Annotated, Literal
from uuid import UUID

from pydantic import Field, TypeAdapter

from barnraise.protocol.messages import Message, Problem
from barnraise.protocol.peers import Signal

DEVICE_SOCKET_PATH = "/ws/device/"
CLOSE_BAD_MESSAGE = 4400
CLOSE_REVOKED = 4401


class Heartbeat(Message):
    type: Literal["heartbeat"]


class Welcome(Message):
    type: Literal["welcome"] = "welcome"
    heartbeat_seconds: float = Field(ge=0.1, le=3_600)
    account: str
    device: str
    credit: float


class Wake(Message):
    """There may be work, so the device should ask now."""

    type: Literal["wake"] = "wake"


class Changed(Message):
    """The device's settings were changed on its page, so it should check in."""

    type: Literal["changed"] = "changed"


class Screened(Message):
    """This message gives the result of screening an update. `credit` is the account's new total."""

    type: Literal["screened"] = "screened"
    lease: UUID
    refusal: Problem | None
    credit: float


class RunEnded(Message):
    """A run has ended, so the device should stop any lease of it.

    The steps that are done earn credit, and the device should hand them in.
    """

    type: Literal["run_ended"] = "run_ended"
    run: int


class Halt(Message):
    """The operator has stopped a run, or with no `run` the whole site.

    The device must stop all work on it.
    """

    type: Literal["halt"] = "halt"
    run: int | None


SiteMessage = Welcome | Wake | Changed | Screened | RunEnded | Halt | Signal
DeviceMessage = Heartbeat | Signal

FROM_DEVICE: TypeAdapter[DeviceMessage] = TypeAdapter(
    Annotated[DeviceMessage, Field(discriminator="type")]
)
FROM_SITE: TypeAdapter[SiteMessage] = TypeAdapter(
    Annotated[SiteMessage, Field(discriminator="type")]
)

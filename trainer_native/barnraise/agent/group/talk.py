"""A group's supervisors send each other these messages, one line of JSON at a time."""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from barnraise.agent.limits.courtesy import Signs
from barnraise.agent.limits.governor import Shares
from barnraise.agent.limits.rations import Capacity
from barnraise.agent.machine.units import Unit
from barnraise.agent.orders import Setup
from barnraise.protocol.messages import Message
from barnraise.protocol.preferences import Preferences

_MAX_LINE_BYTES = 100_000
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_USER_TIMEOUT": 180_000}
"""With these options, a machine that is unreachable for three minutes counts as having left."""


def _software() -> str:
    return ", ".join(f"{name} {version(name)}" for name in ("barnraise", "torch", "transformers"))


class Hello(Message):
    type: Literal["hello"] = "hello"
    rank: int
    unit: Unit
    capacity: Capacity
    software: str = Field(default_factory=_software)

    @property
    def sharers(self) -> int:
        """Return how many ranks share this rank's memory, counting itself."""
        return 1 if self.unit.hardware.is_card else self.capacity.devices


class Terms(Message):
    type: Literal["terms"] = "terms"
    settings: Preferences
    shares: Shares


class Start(Message):
    """Rank 0 tells a member to start a training process. One `Ended` answers each `Start`."""

    type: Literal["start"] = "start"
    setup: Setup


class Stop(Message):
    type: Literal["stop"] = "stop"


class Ended(Message):
    type: Literal["ended"] = "ended"
    failure: str = ""
    out_of_memory: bool = False


class Sensed(Message):
    type: Literal["sensed"] = "sensed"
    signs: Signs


class Signalled(Message):
    """A signal has told a member to end, and the member stays until rank 0 has handed in."""

    type: Literal["signalled"] = "signalled"


Remark = Hello | Terms | Start | Stop | Ended | Sensed | Signalled
_REMARKS: TypeAdapter[Remark] = TypeAdapter(Annotated[Remark, Field(discriminator="type")])


class Line:
    def __init__(self, connection: socket.socket) -> None:
        self.connection, self._incoming = connection, connection.makefile("rb")
        self._writing = threading.Lock()
        with suppress(OSError, AttributeError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEPALIVE.items():
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def say(self, remark: Remark) -> None:
        """Send a remark, from any thread. If the other end has gone, `listen` finds that out."""
        with self._writing, suppress(OSError):
            self.connection.sendall(remark.model_dump_json().encode() + b"\n")

    def listen(self) -> Iterator[Remark]:
        """Yield remarks until the other end goes away, or sends one that is not understood."""
        with suppress(OSError, ValueError):
            while line := self._incoming.readline(_MAX_LINE_BYTES):
                yield _REMARKS.validate_json(line)

    def close(self) -> None:
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self._incoming.close()
        self.connection.close()

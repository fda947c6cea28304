"""This module brings a group's supervisors together, in one process or under torchrun."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import Field, ValidationError

from barnraise.agent.folders import Slot
from barnraise.agent.group.leader import Group, Rank
from barnraise.agent.group.member import Member
from barnraise.agent.group.talk import Hello, Line
from barnraise.agent.household import Options
from barnraise.agent.limits.rations import Capacity
from barnraise.agent.machine.units import Unit, find_units
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.messages import Message
from barnraise.protocol.work import MAX_RANKS

MEETING_SECONDS = 600
_GREETING_SECONDS, _RETRY_SECONDS = 10, 0.5
_LOOPBACK = "127.0.0.1"


class Seat(Message):
    """A seat is a process's place in a group, as torchrun gives it in environment variables."""

    rank: int = Field(alias="RANK", ge=0)
    ranks: int = Field(alias="WORLD_SIZE", ge=1, le=MAX_RANKS)
    local_rank: int = Field(alias="LOCAL_RANK", ge=0)
    local_ranks: int = Field(alias="LOCAL_WORLD_SIZE", ge=1)
    host: str = Field(alias="MASTER_ADDR", min_length=1)
    port: int = Field(alias="MASTER_PORT", ge=1, lt=2**16)
    port_is_a_store: bool = Field(False, alias="TORCHELASTIC_USE_AGENT_STORE")

    @property
    def is_local(self) -> bool:
        return self.ranks == self.local_ranks or self.host in (_LOOPBACK, "localhost")

    @property
    def leader(self) -> str:
        return _LOOPBACK if self.is_local else self.host


def seat_in(environment: Mapping[str, str]) -> Seat | None:
    """Return this process's seat, or None unless it is one of several ranks."""
    if "RANK" not in environment or environment.get("WORLD_SIZE", "1") == "1":
        return None
    try:
        return Seat.model_validate(dict(environment))
    except ValidationError as error:
        problem = error.errors()[0]
        raise BarnraiseError(
            f"{problem['loc'][0]} is not as a group needs it: {problem['msg'].lower()}. "
            f"Start up to {MAX_RANKS} ranks with torchrun, or unset RANK to train alone."
        ) from None


def gather_here(taken: Sequence[tuple[Unit, Slot]], capacity: Capacity) -> Group:
    """Form a group of one machine's cards, with a thread for each member."""
    _keep_to_loopback()
    members = []
    for rank, (unit, slot) in enumerate(taken[1:], 1):
        near, far = map(Line, socket.socketpair())
        threading.Thread(target=Member(far, unit, slot, _LOOPBACK).serve, daemon=True).start()
        members.append(Rank(Hello(rank=rank, unit=unit, capacity=capacity), near))
    return Group(Hello(rank=0, unit=taken[0][0], capacity=capacity), members, _LOOPBACK)


def gather_by_torchrun(seat: Seat, options: Options) -> Group:
    """Wait as rank 0 for the other ranks that torchrun started, and return the group."""
    own, members = _hello(seat, options), dict[int, Rank]()
    host, deadline = _LOOPBACK if seat.is_local else "", time.monotonic() + MEETING_SECONDS
    print(f"Waiting for all {seat.ranks} ranks.")
    with socket.create_server((host, 0 if seat.port_is_a_store else seat.port)) as door:
        if seat.port_is_a_store:
            _at_noticeboard(seat, door.getsockname()[1])
        door.settimeout(_RETRY_SECONDS)
        while missing := set(range(1, seat.ranks)) - set(members):
            if time.monotonic() > deadline:
                raise _not_met(f"Rank {min(missing)}")
            with suppress(TimeoutError):
                if member := _greet(Line(door.accept()[0]), missing):
                    members[member.hello.rank] = member
    return Group(own, [members[rank] for rank in sorted(members)], host)


def join_by_torchrun(seat: Seat, options: Options) -> None:
    """Join the group as a rank other than 0, and serve it until rank 0 ends."""
    hello = _hello(seat, options)
    line = _call(seat.leader, _at_noticeboard(seat) if seat.port_is_a_store else seat.port)
    with tempfile.TemporaryDirectory(prefix="barnraise-rank-") as folder:
        member = Member(line, hello.unit, Slot(Path(folder)), seat.leader)
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if (number := getattr(signal, name, None)) and (
                name == "SIGTERM" or signal.getsignal(number) != signal.SIG_IGN  # nohup
            ):
                signal.signal(number, lambda *_: setattr(member, "signalled", True))
        line.say(hello)
        print(f"Rank {seat.rank} has joined with {hello.unit.hardware.description}.")
        member.serve()


def _hello(seat: Seat, options: Options) -> Hello:
    if seat.is_local:
        _keep_to_loopback()
    units = find_units(options.device)
    on_cards = units[0].hardware.is_card
    if on_cards and len(units) < max(seat.local_ranks, seat.local_rank + 1):
        raise BarnraiseError(
            f"This machine has {seat.local_ranks} ranks, and GPUs for {len(units)}. "
            "Lower --nproc-per-node, or see to CUDA_VISIBLE_DEVICES."
        )
    capacity = Capacity.here(seat.local_ranks, options.threads)
    return Hello(rank=seat.rank, unit=units[seat.local_rank if on_cards else 0], capacity=capacity)


def _greet(line: Line, missing: set[int]) -> Rank | None:
    line.connection.settimeout(_GREETING_SECONDS)
    if isinstance(hello := next(line.listen(), None), Hello) and hello.rank in missing:
        line.connection.settimeout(None)
        return Rank(hello, line)
    line.close()
    return None


def _call(host: str, port: int) -> Line:
    deadline = time.monotonic() + MEETING_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError):
            return Line(socket.create_connection((host, port)))
        time.sleep(_RETRY_SECONDS)
    raise _not_met(f"Rank 0, at {host},")


def _at_noticeboard(seat: Seat, *posted: int) -> int:
    words = ["barnraise.agent.group.noticeboard", seat.leader, seat.port, *posted]
    command = [sys.executable, "-P", "-m", *map(str, words)]
    try:
        found = subprocess.run(command, capture_output=True, timeout=MEETING_SECONDS, check=True)
    except subprocess.SubprocessError:
        raise _not_met(f"Rank 0, at {seat.leader},") from None
    return int(found.stdout.splitlines()[-1])


def _not_met(who: str) -> BarnraiseError:
    return BarnraiseError(
        f"{who} did not answer. See that every rank has started, and that no firewall is between."
    )


def _keep_to_loopback() -> None:
    """Set variables that keep Gloo and NCCL on loopback. The training processes inherit them."""
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        if interface := {"linux": "lo", "darwin": "lo0"}.get(sys.platform):
            os.environ.setdefault(name, interface)

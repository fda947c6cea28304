"""This module lets a stage's process send and get envelopes, which its agent carries."""

import socket
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Protocol
from uuid import UUID

from barnraise.protocol.hatch import ENVELOPE_PART_BYTES, Hatch, Slip
from barnraise.protocol.packets import pack, read_packet

_ENVELOPES_WAITING = 4
"""This many envelopes of the largest size may wait from a peer. One that sends more is cut off."""


@dataclass(frozen=True)
class Arrival:
    peer: UUID
    content: bytes


@dataclass(frozen=True)
class Down:
    peer: UUID
    topic: UUID | None


class Post(Protocol):
    def send(self, peer: UUID, content: bytes) -> None:
        """Send an envelope, and return at once.

        The envelope may be lost, but only with the link, and it never arrives out of order.
        """

    def watch(self, peer: UUID, topic: UUID) -> None:
        """Get a `Down` with that topic if the peer cannot be reached, now or later."""

    def receive(self, seconds: float) -> Arrival | Down | None: ...


class HatchPost:
    def __init__(self, hatch: Hatch, most_envelope_bytes: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", hatch.port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.sendall(hatch.secret.encode())
        self._most_waiting_bytes = _ENVELOPES_WAITING * most_envelope_bytes
        self._inbox = SimpleQueue[Arrival | Down]()
        self._waiting_bytes, self._counting = defaultdict[UUID, int](int), threading.Lock()
        self._watched: set[UUID] = set()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, peer: UUID, content: bytes) -> None:
        for start in range(0, len(content), ENVELOPE_PART_BYTES):
            end = start + ENVELOPE_PART_BYTES
            self._write(Slip(kind="mail", peer=peer, more=end < len(content)), content[start:end])

    def watch(self, peer: UUID, topic: UUID) -> None:
        self._watched.add(peer)
        self._write(Slip(kind="watch", peer=peer, topic=topic))

    def receive(self, seconds: float) -> Arrival | Down | None:
        with suppress(Empty):
            if isinstance(news := self._inbox.get(timeout=seconds), Arrival):
                self._count(news.peer, -len(news.content))
            return news
        return None

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _write(self, slip: Slip, body: bytes = b"") -> None:
        try:
            self._socket.sendall(pack(slip, body))
        except OSError:
            self._inbox.put(Down(slip.peer, None))

    def _count(self, peer: UUID, change: int) -> int:
        with self._counting:
            self._waiting_bytes[peer] += change
            return self._waiting_bytes[peer]

    def _listen(self) -> None:
        parts = defaultdict[UUID, list[bytes]](list)
        with suppress(OSError, ValueError), self._socket.makefile("rb") as file:
            while packet := read_packet(file.read, ENVELOPE_PART_BYTES):
                slip, body = Slip.model_validate_json(packet[0]), packet[1]
                parts[slip.peer].append(body)
                floods = self._count(slip.peer, len(body)) > self._most_waiting_bytes
                if slip.kind == "down" or floods:
                    self._count(slip.peer, -sum(map(len, parts.pop(slip.peer))))
                    self._inbox.put(Down(slip.peer, slip.topic))
                elif not slip.more:
                    self._inbox.put(Arrival(slip.peer, b"".join(parts.pop(slip.peer))))
        for peer in self._watched.copy():  # The agent has closed its links.
            self._inbox.put(Down(peer, None))

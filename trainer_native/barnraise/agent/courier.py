"""Handing results in: in pieces that suit the link, so that a break loses only one."""

import logging
import time
from contextlib import closing, suppress
from typing import Any

from filelock import Timeout

from barnraise.agent.folders import Folders, Slot
from barnraise.agent.outbox import Outbox
from barnraise.client.credentials import Credentials
from barnraise.client.transport import Answer, Pacer, Transport
from barnraise.protocol.devices import MAX_STAGED_BYTES, Staged, slot_token
from barnraise.protocol.errors import BarnraiseError, Code, RefusedError, UnreachableError
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.work import Receipt

HOPELESS = (Code.UNAUTHENTICATED, Code.OLD_AGENT, Code.BANNED)
"""Refusals that no retry mends."""
_PIECE_SECONDS = 2.0
"""Each piece counts as a heartbeat, since real ones may be stuck behind it in a full uplink."""
_LEAST_PIECE_BYTES, _FIRST_PIECE_BYTES = 4_000, 250_000
_MAX_SETBACKS = 3

logger = logging.getLogger(__name__)


class Courier:
    def __init__(self, site: Transport, outbox: Outbox, pacer: Pacer) -> None:
        self._site, self.outbox, self._pacer = site, outbox, pacer
        self._piece_bytes = _FIRST_PIECE_BYTES
        self.last_seconds = 0.0

    def hand_in(self) -> str | None:
        """Send what waits in the outbox. Returns why that was in vain, if it was."""
        if not (parcel := self.outbox.waiting):
            return None
        logger.info("Uploading the update of lease %s", parcel.lease)
        problem, report = None, parcel.report.model_dump(exclude_none=True)
        try:
            if content := self.outbox.content():
                self.send(f"leases/{parcel.lease}/update/", Receipt, content, **report)
            else:
                problem = "An update was damaged on the disk, and could not be handed in."
        except RefusedError as refusal:
            if refusal.code in (*HOPELESS, Code.RATE_LIMITED, Code.NOT_READY):
                raise
            if refusal.code != Code.DUPLICATE:  # That one means that only the receipt was lost.
                problem = f"The site refused an update: {refusal.reason}"
        self.outbox.clear()
        return problem

    def send(self, route: str, answer: type[Answer], content: bytes, **query: Any) -> Answer:
        started = time.monotonic()
        if len(content) > self._piece_bytes:
            query["staged"], content = self._stage(content), b""
        reply = self._put(route, answer, content, **query)
        self.last_seconds = time.monotonic() - started
        return reply

    def _stage(self, content: bytes) -> str:
        name, offset, setbacks = blob_of(content).hash, 0, 0
        piece = b""  # Asks how much the site has already.
        while True:
            staged = self._put("device/staged/", Staged, piece, hash=name, offset=offset)
            setbacks += bool(piece) and staged.received != offset + len(piece)
            if (offset := staged.received) >= len(content):
                return name
            if setbacks > _MAX_SETBACKS:
                raise UnreachableError(f"{self._site.url} keeps losing parts of an upload.")
            piece = content[offset : offset + self._piece_bytes]

    def _put(self, route: str, answer: type[Answer], content: bytes, **query: Any) -> Answer:
        started, before = time.monotonic(), self._piece_bytes
        if content:  # For the next try, if this one fails.
            self._piece_bytes = max(min(before, len(content)) // 4, _LEAST_PIECE_BYTES)
        reply = self._site.put(route, answer, content, self._pacer, **query)
        if content:
            fitting = int(len(content) * _PIECE_SECONDS / max(time.monotonic() - started, 1e-3))
            self._piece_bytes = max(min(fitting, 4 * before, MAX_STAGED_BYTES), _LEAST_PIECE_BYTES)
        return reply


def transport_for(credentials: Credentials, slot: Slot) -> Transport:
    return Transport(credentials.url, slot_token(credentials.token, slot.name))


def hand_in_leftovers(folders: Folders, credentials: Credentials, pacer: Pacer) -> None:
    """An earlier job on another machine or card may have left an update, and never run again."""
    for slot in filter(Slot.has_parcel, folders.slots()):
        with (
            suppress(Timeout, BarnraiseError, OSError),
            slot.lock().acquire(timeout=0),
            closing(transport_for(credentials, slot)) as site,
        ):
            Courier(site, Outbox(slot.outbox, credentials.fingerprint), pacer).hand_in()

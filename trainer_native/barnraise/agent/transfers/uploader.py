"""This module hands results in, in pieces that suit the link, so that a break loses only one."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import Timeout

from barnraise.agent.folders import Folders, Slot
from barnraise.agent.transfers.outbox import Outbox
from barnraise.client.credentials import Credentials
from barnraise.client.overload import OverloadedError
from barnraise.client.transport import Answer, Pacer, Transport, paced
from barnraise.client.uploading import LostPiecesError, send_pieces
from barnraise.protocol.devices import MAX_STAGED_BYTES, Staged, slot_token
from barnraise.protocol.errors import BarnraiseError, Code, RefusedError
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.messages import Message
from barnraise.protocol.work import Receipt

HOPELESS = (Code.UNAUTHENTICATED, Code.OLD_AGENT, Code.BANNED)
"""No retry mends a refusal with one of these codes."""
_PIECE_SECONDS = 2.0
"""A piece should take about this long to send.

Each piece counts as a heartbeat, since real ones may be stuck behind it in a full uplink.
"""
_LEAST_PIECE_BYTES, _FIRST_PIECE_BYTES = 4_000, 250_000

logger = logging.getLogger(__name__)


class Uploader:
    def __init__(self, site: Transport, outbox: Outbox, pacer: Pacer) -> None:
        self._site, self.outbox, self._pacer = site, outbox, pacer
        self._piece_bytes = _FIRST_PIECE_BYTES
        self._offers_storage = True
        self.last_seconds = 0.0

    def hand_in(self) -> str | None:
        """Send the update that waits in the outbox, and return why that was in vain, if it was."""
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
            if refusal.code in (*HOPELESS, Code.RATE_LIMITED, Code.NOT_READY, Code.UNCONFIRMED):
                raise
            if refusal.code != Code.DUPLICATE:  # That one means that only the receipt was lost.
                problem = f"The site refused an update: {refusal.reason}"
        self.outbox.clear()
        return problem

    def send(self, route: str, answer: type[Answer], content: bytes, **query: Any) -> Answer:
        started = time.monotonic()
        direct = self._offers_storage and self._site.storage.is_worth_trying
        if len(content) > min(self._piece_bytes, _FIRST_PIECE_BYTES if direct else len(content)):
            query["staged"], content = self._stage(content), b""
        reply = self._put(route, answer, content, **query)
        self.last_seconds = time.monotonic() - started
        return reply

    def post(self, route: str, answer: type[Answer], message: Message) -> Answer:
        return self._site.post(route, answer, message)

    def send_file(self, route: str, answer: type[Answer], path: Path) -> Answer:
        """Send a file in one request. A file that is missing is sent as an empty one."""
        return self._site.put(route, answer, path if path.exists() else b"", self._pacer)

    def _stage(self, content: bytes) -> str:
        name, storage = blob_of(content).hash, self._site.storage

        def tell(offset: int, piece: bytes = b"") -> Staged:
            """Send a piece, or with no piece just ask how much the site has."""
            wanted = self._piece_bytes if storage.is_worth_trying else 0
            query = {"hash": name, "offset": offset, "size": len(content), "direct_bytes": wanted}
            return self._put("device/staged/", Staged, piece, **query)

        def send(staged: Staged) -> Staged:
            offset = staged.received
            if storage.is_worth_trying:
                self._offers_storage = bool(staged.direct)
            if not (signed := staged.direct):
                return tell(offset, content[offset : offset + self._piece_bytes])
            piece = content[offset : offset + signed.size]
            with self._sizing_pieces(len(piece)):
                arrived = storage.put(signed.url, name, paced(piece, self._pacer), len(piece))
            self._piece_bytes = self._piece_bytes if arrived else _smaller(len(piece))
            return tell(offset)

        try:
            send_pieces(self._site, tell(0), len(content), send)
        except LostPiecesError:
            storage.shun()
            raise
        return name

    def _put(self, route: str, answer: type[Answer], content: bytes, **query: Any) -> Answer:
        with self._sizing_pieces(len(content)):
            return self._site.put(route, answer, content, self._pacer, **query)

    @contextmanager
    def _sizing_pieces(self, size: int) -> Iterator[None]:
        """Time the block, which sends `size` bytes, and fit the next pieces to its speed."""
        started, before = time.monotonic(), self._piece_bytes
        if size:  # For the next try, if this one fails.
            self._piece_bytes = _smaller(min(before, size))
        try:
            yield
        except OverloadedError:  # The link is not at fault, and small pieces mean more requests.
            self._piece_bytes = before
            raise
        if size:
            fitting = int(size * _PIECE_SECONDS / max(time.monotonic() - started, 1e-3))
            self._piece_bytes = max(min(fitting, 4 * before, MAX_STAGED_BYTES), _LEAST_PIECE_BYTES)


def _smaller(piece_bytes: int) -> int:
    return max(piece_bytes // 4, _LEAST_PIECE_BYTES)


def transport_for(credentials: Credentials, slot: Slot) -> Transport:
    return Transport(credentials.url, slot_token(credentials.token, slot.name))


def hand_in_leftovers(folders: Folders, credentials: Credentials, pacer: Pacer) -> None:
    """Hand in the updates that wait in slots that no agent is using.

    An earlier job on another machine or card may have left an update, and may never run again.
    """
    for slot in filter(Slot.has_parcel, folders.slots()):
        with (
            suppress(Timeout, BarnraiseError, OSError),
            slot.lock().acquire(timeout=0),
            closing(transport_for(credentials, slot)) as site,
        ):
            Uploader(site, Outbox(slot.outbox, credentials.fingerprint), pacer).hand_in()

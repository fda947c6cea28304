"""This module does a lease with a pipeline.

It handles the envelopes, the clock, and what to do when a member is lost.
"""

import logging
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from barnraise.data.shards import Rows
from barnraise.models.weights import Tensors
from barnraise.pipeline import envelopes
from barnraise.pipeline.conductor import Conductor, Result
from barnraise.pipeline.envelopes import AnyNote, Envelope, Header, seal, unseal
from barnraise.pipeline.member import Duty, Member, OutOfStepError
from barnraise.pipeline.post import Arrival, Down, Post
from barnraise.pipeline.stage import Stage
from barnraise.protocol.packets import BadPacketError
from barnraise.protocol.stages import MAX_DOSSIER_BYTES
from barnraise.training.lease import CarryOn

_FIRST_STEP_SECONDS, _LEAST_PATIENCE_SECONDS, _STEPS_OF_PATIENCE = 300.0, 30.0, 10
_MOST_STALLS = 3
_LOOK_SECONDS = 0.25

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Desk:
    """A desk holds what a member needs in order to send, sign and keep envelopes."""

    post: Post
    key: Ed25519PrivateKey
    dossier: BinaryIO
    """The dossier gets every envelope that the member reads, as far as it has room."""


class Pipelining:
    def __init__(self, stage: Stage, duty: Duty, start: Tensors, rows: Rows, desk: Desk) -> None:
        self._duty, self._desk = duty, desk
        self.member = Member(stage, duty, start, rows, self._send)
        self._conductor: Conductor | None = None
        self._numbers = {hand.device: number for number, hand in enumerate(duty.pipeline.hands)}
        self._alive, self._own_envelopes = set(self._numbers.values()), deque[bytes]()
        self._dismissed, self._stalls, self._filed_bytes = False, 0, 0
        self._moved_at = self._stepped_at = time.monotonic()
        self._patience_seconds = _FIRST_STEP_SECONDS

    def run(self, carry_on: CarryOn) -> Result | None:
        """Take part in the lease until it ends.

        Only the member that conducts at the end gets the result, and the others get None.
        """
        duty, member, steps = self._duty, self.member, 0
        for hand in duty.pipeline.hands:
            if self._numbers[hand.device] != duty.me:
                self._desk.post.watch(hand.device, duty.lease.id)
        if not duty.me:
            self._conductor = Conductor(duty, 0, self._alive, self._send)
        with suppress(OutOfStepError):
            while not self._dismissed and self._stalls < _MOST_STALLS:
                idle = not (self._read(0) or member.work() or self._read(_LOOK_SECONDS))
                if member.steps != steps:
                    steps = self._note_step()
                if idle or member.steps:
                    member.tired = member.tired or not carry_on(steps)
                if idle:
                    self._wait_no_longer_than_is_fair()
        if not self._dismissed:
            self._tell_all(envelopes.Lost(attempt=member.following, who=duty.me))
        return self._conductor.result if self._conductor else None

    def _note_step(self) -> int:
        now = time.monotonic()
        seconds, self._stepped_at, self._moved_at = now - self._stepped_at, now, now
        self._patience_seconds = max(_LEAST_PATIENCE_SECONDS, _STEPS_OF_PATIENCE * seconds)
        return self.member.steps

    def _wait_no_longer_than_is_fair(self) -> None:
        """Stop waiting for a member that is still linked but has hung, once patience runs out."""
        if self.member.tired and not self.member.last:
            raise OutOfStepError  # Nothing has begun, so nothing is lost by leaving.
        waited, conductor = time.monotonic() - self._moved_at, self._conductor
        if conductor and conductor.silent and waited > self._patience_seconds / 3:
            self._alive -= conductor.silent
            self._call_the_roll()
        elif conductor and waited > self._patience_seconds:
            self._stalls += 1
            self._call_the_roll()
        elif waited > 2 * self._patience_seconds:
            self._stalls += 1
            self._lose(min(self._alive))

    def _read(self, seconds: float) -> bool:
        news: Arrival | Down | None
        if self._own_envelopes:
            news = Arrival(
                self._duty.pipeline.hands[self._duty.me].device, self._own_envelopes.popleft()
            )
        elif not (news := self._desk.post.receive(seconds)):
            return False
        if (sender := self._numbers.get(news.peer)) not in self._alive or sender is None:
            return True
        if isinstance(news, Down):
            if news.topic in (None, self._duty.lease.id):
                self._lose(sender)
            return True
        try:
            if envelope := unseal(news.content, self._duty.lease.id, self._duty.pipeline):
                if (envelope.header.sender, envelope.header.to) != (sender, self._duty.me):
                    raise BadPacketError("An envelope is another's.")
                self._file(news.content)
                self._take(envelope)
        except BadPacketError as error:
            logger.warning("Member %d is dropped: %s", sender, error)
            self._lose(sender)
        return True

    def _take(self, envelope: Envelope) -> None:
        sender, note, member = envelope.header.sender, envelope.header.note, self.member
        if isinstance(note, envelopes.Dismiss):
            current = note.attempt.rank[:2] >= member.following.rank[:2]
            self._dismissed |= current and sender == note.attempt.conductor
        elif isinstance(note, envelopes.Lost):
            if note.who == sender or (self._conductor and note.who != self._duty.me):
                self._lose(note.who)
        else:
            following = member.following
            member.take(envelope)
            if member.following != following:
                self._moved_at = time.monotonic()
            if member.last and member.last is note:
                self._alive &= set(member.last.members)
            if self._conductor and self._conductor.attempt.rank[:2] < member.following.rank[:2]:
                self._conductor = None
            if self._conductor:
                self._conductor.take(envelope)

    def _lose(self, who: int) -> None:
        if who == self._duty.me:
            raise OutOfStepError
        if who in self._alive and not (self._conductor and self._conductor.is_over):
            logger.info("Going on without member %d, at step %d", who, self.member.steps)
            self._alive.remove(who)
            self._moved_at = time.monotonic()
            self._send(who, envelopes.Lost(attempt=self.member.following, who=self._duty.me), b"")
            if self._conductor or min(self._alive) == self._duty.me:
                self._call_the_roll()
            else:
                lost = envelopes.Lost(attempt=self.member.following, who=who)
                self._send(min(self._alive), lost, b"")

    def _call_the_roll(self) -> None:
        terms = self.member.following.term, self._conductor.attempt.term if self._conductor else 0
        self._conductor = Conductor(self._duty, max(terms) + 1, self._alive, self._send)
        self._moved_at = time.monotonic()

    def _tell_all(self, note: AnyNote) -> None:
        for number in self._alive - {self._duty.me}:
            self._send(number, note, b"")

    def _send(self, to: int, note: AnyNote, body: bytes) -> None:
        duty = self._duty
        header = Header(lease=duty.lease.id, sender=duty.me, to=to, note=note)
        content = seal(self._desk.key, header, body)
        if to == duty.me:
            self._own_envelopes.append(content)
        else:
            self._desk.post.send(duty.pipeline.hands[to].device, content)

    def _file(self, content: bytes) -> None:
        with suppress(OSError):  # A full disk must not stop the pipeline.
            self._desk.dossier.write(content[: max(MAX_DOSSIER_BYTES - self._filed_bytes, 0)])
        self._filed_bytes += len(content)

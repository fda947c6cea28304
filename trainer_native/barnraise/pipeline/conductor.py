"""A conductor leads a pipeline through its steps.

Any member can take over, since each step is all or nothing. A step is taken only when every member
has its summed gradients. If a member is lost before that, all drop what they have of the step and
do it again without that member, so no micro-batch can count twice.
"""

import math
import random
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from barnraise.codecs.frame import Frame, FrameWriter
from barnraise.coordination.routing import deal_paths
from barnraise.pipeline import envelopes
from barnraise.pipeline.envelopes import Attempt, Begin, Commit, Envelope
from barnraise.pipeline.member import Duty, Send
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.packets import BadPacketError

_SMOOTHING = 0.3


@dataclass(frozen=True)
class Result:
    update: bytes
    steps: int
    loss: float
    passes: list[int]


class Conductor:
    """A conductor leads for one term. Each term but the lease's first begins with a roll call."""

    def __init__(self, duty: Duty, term: int, members: Collection[int], send: Send) -> None:
        self._duty, self._send, self.members = duty, send, sorted(members)
        self.attempt = Attempt(term=term, conductor=duty.me, step=0)
        self._speeds = [hand.speed for hand in duty.pipeline.hands]
        self._begin: Begin | None = None
        self._answers: dict[int, Envelope] = {}
        self.is_over = False
        self.result: Result | None = None
        if term:
            self._tell(envelopes.Call(attempt=self.attempt))
        else:
            self._resume(None)

    @property
    def silent(self) -> set[int]:
        """Return the members who have yet to answer the roll call."""
        return set() if self._begin else set(self.members) - set(self._answers)

    def take(self, envelope: Envelope) -> None:
        sender, note, begin = envelope.header.sender, envelope.header.note, self._begin
        expected = (
            envelopes.Present if not begin else envelopes.Ready if begin.paths else envelopes.Piece
        )
        if note.attempt != self.attempt or sender not in self.members or self.is_over:
            return
        if isinstance(note, expected):
            if isinstance(note, envelopes.Piece):
                join_pieces(
                    self._duty, [envelope]
                )  # So that a bad one is laid at its sender's door.
            self._answers[sender] = envelope
            self._go_on()

    def _go_on(self) -> None:
        notes = {sender: envelope.header.note for sender, envelope in self._answers.items()}
        if not (begin := self._begin):
            if not self.silent:
                lasts = (
                    n.last for n in notes.values() if isinstance(n, envelopes.Present) and n.last
                )
                newest = max(lasts, key=lambda b: (b.attempt.step, b.attempt.rank), default=None)
                self._resume(newest)
        elif not begin.paths:
            if set(self._firsts()) <= set(notes):
                update = join_pieces(self._duty, (self._answers[m] for m in self._firsts()))
                steps = begin.attempt.step
                self.result = Result(update, steps, begin.losses / steps, begin.passes)
                self._dismiss()
        elif len(notes) == len(self.members):
            self._end_step(
                begin, {m: n for m, n in notes.items() if isinstance(n, envelopes.Ready)}
            )

    def _resume(self, last: Begin | None) -> None:
        if not last:
            self._start(0, None, 0.0, [0] * len(self._speeds), is_last=False)
            return
        dropped = set(self.members) - set(last.members)
        self._tell(envelopes.Dismiss(attempt=self.attempt), dropped)
        self.members = sorted(set(self.members) - dropped)
        self._start(last.attempt.step, last.commit, last.losses, last.passes, not last.paths)

    def _end_step(self, begin: Begin, ready: dict[int, envelopes.Ready]) -> None:
        step = begin.attempt.step
        if any(note.square is None for note in ready.values()):
            self._start(step, begin.commit, begin.losses, begin.passes, is_last=True)
            return
        passes = list(begin.passes)
        for member, note in ready.items():
            passes[member] += (count := sum(member in path for path in begin.paths))
            if count and note.seconds:
                self._time(member, count / note.seconds)
        norm = math.sqrt(min(sum(ready[member].square or 0 for member in self._firsts()), 1e300))
        losses = begin.losses + min(max(sum(note.loss for note in ready.values()), 0), 1e30)
        is_last = step + 1 == self._duty.lease.steps or any(n.tired for n in ready.values())
        self._start(step + 1, Commit(attempt=begin.attempt, norm=norm), losses, passes, is_last)

    def _time(self, member: int, passes_per_second: float) -> None:
        self._speeds[member] += _SMOOTHING * (min(passes_per_second, 1e9) - self._speeds[member])

    def _start(
        self, step: int, commit: Commit | None, losses: float, passes: list[int], is_last: bool
    ) -> None:
        stages = self._stages()
        if not all(stages) or (is_last and not step):
            self._dismiss()
            return
        speeds = [{member: self._speeds[member] for member in stage} for stage in stages]
        self.attempt, self._answers = self.attempt.model_copy(update={"step": step}), {}
        self._begin = Begin(
            attempt=self.attempt,
            members=self.members,
            paths=[] if is_last else deal_paths(speeds, self._duty.micro_batches, random.random),
            commit=commit,
            losses=losses,
            passes=passes,
        )
        self._tell(self._begin)

    def _dismiss(self) -> None:
        self.is_over = True
        self._tell(envelopes.Dismiss(attempt=self.attempt))

    def _stages(self) -> list[list[int]]:
        pipeline = self._duty.pipeline
        return [
            [m for m in self.members if pipeline.hands[m].stage == n]
            for n in range(len(pipeline.spans))
        ]

    def _firsts(self) -> list[int]:
        return [stage[0] for stage in self._stages()]

    def _tell(self, note: envelopes.AnyNote, members: Iterable[int] | None = None) -> None:
        for member in self.members if members is None else members:
            self._send(member, note, b"")


def join_pieces(duty: Duty, pieces: Iterable[Envelope]) -> bytes:
    """Join the stages' pieces into one update.

    Each stage's piece must hold the tensors that the stage owns, and no others.
    """
    update = FrameWriter(duty.shapes, duty.lease.codec)
    for piece in pieces:
        span = duty.pipeline.spans[duty.pipeline.hands[piece.header.sender].stage]
        try:
            frame = Frame(piece.body, duty.shapes)
            own = {name for name in duty.shapes if span.owns(name, duty.architecture)}
            if set(frame) != own or frame.codec != duty.lease.codec.name:
                raise BadPacketError("A piece is not its stage's.")
            update.copy_from(frame)
        except RefusedError as refusal:
            raise BadPacketError(refusal.reason) from None
    return update.finish()

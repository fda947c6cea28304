"""This module writes answers with a chain of stages.

The first stage leads, and the last draws each token.
"""

import io
import threading
from collections.abc import Generator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Literal
from uuid import UUID

import torch
from pydantic import Field, ValidationError
from torch import Tensor
from transformers import Cache, DynamicCache

from barnraise.coordination.stage_memory import ANSWERS_AT_ONCE, PROMPT_PIECE_TOKENS
from barnraise.pipeline import boundary
from barnraise.pipeline.post import Arrival, Down, Post
from barnraise.pipeline.stage import Stage
from barnraise.protocol.messages import Count, Message
from barnraise.protocol.packets import BadPacketError, pack, read_packet
from barnraise.protocol.stages import MAX_PIPELINE, ActivationBits, Chain, Drawing, Token
from barnraise.training.drawing import draw_token
from barnraise.training.loss import logits_of

_TOKEN_SECONDS, _LOOK_SECONDS = 60.0, 0.2


class Note(Message):
    """A note is a message between the devices of a chain.

    `states` go along the path, `token` and `broken` go to its first device, and `over` goes to all.
    """

    kind: Literal["states", "token", "broken", "over"]
    chain: UUID
    path: list[UUID] = Field(max_length=MAX_PIPELINE)
    bits: ActivationBits
    drawing: Drawing
    place: Count = Field(0, description="Of the states' first token.")
    count: int = Field(1, ge=1, le=PROMPT_PIECE_TOKENS)
    draws: bool = Field(False, description="Whether a token follows these, or more of the prompt.")
    token: Token = 0


class BrokenChainError(Exception):
    """The chain has failed to give the next token.

    The site gives the answer to another chain, which goes on from the tokens so far.
    """


class Host:
    """A host serves other devices' answers on a thread of its own, for as long as it is open."""

    def __init__(self, stage: Stage, me: UUID, post: Post, window: int) -> None:
        self.stage, self._me, self._post, self._window = stage, me, post, window
        self._caches: dict[UUID, tuple[Note, Cache]] = {}
        self._drawn = SimpleQueue[Note]()
        self._lock, self._closed = threading.RLock(), False
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        self._thread.join()

    def write(self, chain: Chain) -> Generator[int, None, None]:
        """Yield an answer's tokens, up to and including a token that stops it."""
        note = Note(
            kind="states", chain=chain.id, path=chain.path, bits=chain.bits, drawing=chain.drawing
        )
        place, fresh = 0, chain.tokens
        try:
            for _ in range(chain.most_tokens):
                for start in range(0, len(fresh), PROMPT_PIECE_TOKENS):
                    piece = fresh[start : start + PROMPT_PIECE_TOKENS]
                    draws = start + len(piece) == len(fresh)
                    where = {"place": place + start, "count": len(piece), "draws": draws}
                    with self._lock:
                        self._run(note.model_copy(update=where), torch.tensor([piece]))
                place, fresh = place + len(fresh), [self._next_token(chain, len(fresh))]
                yield fresh[0]
                if fresh[0] in chain.stops:
                    return
        finally:
            for device in chain.path:
                self._send(device, note.model_copy(update={"kind": "over"}))

    def _next_token(self, chain: Chain, after_tokens: int) -> int:
        seconds = _TOKEN_SECONDS * (1 + after_tokens / PROMPT_PIECE_TOKENS)
        with suppress(Empty):
            while (note := self._drawn.get(timeout=seconds)).chain != chain.id:
                pass
            if note.kind == "token" and note.token < chain.drawing.vocabulary:
                return note.token
        raise BrokenChainError

    def _listen(self) -> None:
        while not self._closed:
            news = self._post.receive(_LOOK_SECONDS)
            with self._lock:
                if isinstance(news, Down):
                    for chain, (note, _) in list(self._caches.items()):
                        if news.topic in (None, chain) and news.peer in note.path:
                            del self._caches[chain]
                            self._break(note)
                elif isinstance(news, Arrival):
                    with suppress(BadPacketError, ValidationError):
                        if packet := read_packet(io.BytesIO(news.content).read, len(news.content)):
                            self._take(news.peer, Note.model_validate_json(packet[0]), packet[1])

    def _take(self, sender: UUID, note: Note, body: bytes) -> None:
        if sender not in note.path or self._me not in note.path:
            return
        if note.kind == "over":
            self._caches.pop(note.chain, None)
        elif note.kind != "states":
            self._drawn.put(note)
        elif not self.stage.is_first and self.stage.is_last == (note.path[-1] == self._me):
            shape = 1, note.count, self.stage.architecture.width
            self._run(note, boundary.decode(body, shape, note.bits))
        else:
            self._break(note)

    @torch.inference_mode()
    def _run(self, note: Note, given: Tensor) -> None:
        stage, later = self.stage, note.path[note.path.index(self._me) + 1 :]
        if not note.place:
            self._caches[note.chain] = note, DynamicCache(config=stage.model.config)
            for device in later if stage.is_first else later[:1]:
                self._post.watch(device, note.chain)
            if len(self._caches) > ANSWERS_AT_ONCE + 1:  # Its leader has gone without a word.
                self._break(self._caches.pop(next(iter(self._caches)))[0])
        _, cache = self._caches.get(note.chain, (None, None))
        end = note.place + note.count
        if cache is None or cache.get_seq_length() != note.place or end > self._window:
            self._break(note)
            return
        given = given.to(stage.model.device)
        inputs, before = ({"input_ids": given}, None) if stage.is_first else ({}, given)
        states = stage.states_after(inputs, before, cache)
        if later:
            self._send(later[0], note, boundary.encode(states, note.bits))
        elif note.draws:
            token = draw_token(logits_of(stage.model, states[0, -1]), note.drawing, end)
            self._send(note.path[0], note.model_copy(update={"kind": "token", "token": token}))

    def _break(self, note: Note) -> None:
        self._send(note.path[0], note.model_copy(update={"kind": "broken"}))

    def _send(self, device: UUID, note: Note, body: bytes = b"") -> None:
        with self._lock:
            if device == self._me:
                self._take(device, note, body)
            else:
                self._post.send(device, pack(note, body))

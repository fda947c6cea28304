"""An answer's text as it grows, without holding a thread."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass

from barnraise_web.inference.serving import answers, texts
from barnraise_web.inference.serving.models import Answer
from barnraise_web.infra.lanes import Lane

_LANE = Lane("answers")
_LOOK_SECONDS = 0.08


@dataclass(frozen=True)
class Addition:
    text: str
    tokens: int
    """So far."""
    ending: str
    """Only the last has one."""
    run: int
    """Whose model is writing."""


async def follow(answer: Answer, stops: Sequence[str]) -> AsyncGenerator[Addition, None]:
    """It stops the answer if its reader goes away."""
    sent = 0
    try:
        while True:
            text, tokens, ending, run = await _LANE.run(_read, answer)
            if found := [place for stop in stops if (place := text.find(stop)) >= 0]:
                text, ending = text[: min(found)], "stop"
            sure = len(text) if ending else _certain(text, stops)
            if ending or sure > sent:
                yield Addition(text[sent:sure], tokens, ending, run)
                sent = sure
            if ending:
                return
            await asyncio.sleep(_LOOK_SECONDS)
    finally:
        await asyncio.shield(_LANE.run(answers.stop, answer.pk))


def _read(answer: Answer) -> tuple[str, int, str, int]:
    row = Answer.objects.filter(pk=answer.pk).values_list("tokens", "ending", "run").first()
    tokens, ending, run = row or ([], "failure", answer.run_id)
    return texts.text_of(answer.run, tokens) if tokens else "", len(tokens), ending, run


def _certain(text: str, stops: Sequence[str]) -> int:
    """How much can be sent: not half a character, nor what may be the start of a stop."""
    text = text.rstrip("\ufffd")
    begun = (n for stop in stops for n in range(1, len(stop)) if text.endswith(stop[:n]))
    return len(text) - max(begun, default=0)

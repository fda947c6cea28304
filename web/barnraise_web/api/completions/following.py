"""This module follows an answer's text as it grows, without holding a thread."""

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
    """The answer has this many tokens so far."""
    ending: str
    """The ending says why the answer ended. It is empty in every addition but the last."""
    run: int
    """The model of this run is writing the answer."""


async def follow(answer: Answer, stops: Sequence[str]) -> AsyncGenerator[Addition, None]:
    """Yield the answer's new text as it comes, and stop the answer if its reader goes away."""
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
    """Return how many characters of the text can be sent now.

    Half a character is held back, and so is anything that may be the start of a stop string.
    """
    text = text.rstrip("\ufffd")
    begun = (n for stop in stops for n in range(1, len(stop)) if text.endswith(stop[:n]))
    return len(text) - max(begun, default=0)

"""This module converts between a served model's text and its tokens."""

import secrets
from functools import lru_cache
from pathlib import Path

from tokenizers import Tokenizer

from barnraise.data.tokenizing import load_tokenizer
from barnraise.protocol.stages import Drawing
from barnraise_web.inference.serving import spelling_child
from barnraise_web.infra.children import call
from barnraise_web.runs.models import Run

_READING_SECONDS = 60


def text_of(run: Run, tokens: list[int]) -> str:
    """Return the text of the tokens, leaving out a last token that only says to stop."""
    ends = bool(tokens) and tokens[-1] in run.preparation.voice.stops
    return str(_tokenizer_of(run).decode(tokens[: len(tokens) - ends]))


def tokens_of(run: Run, text: str) -> list[int]:
    """Return the tokens of the text, with no template applied."""
    return list(_tokenizer_of(run).encode(text).ids)


def drawing_for(run: Run, temperature: float, top_p: float = 1, seed: int | None = None) -> Drawing:
    """Return the settings by which an answer's tokens are sampled.

    A `top_p` of 0 leaves only the likeliest token.
    """
    return Drawing(
        temperature=temperature if top_p else 0,
        top_p=top_p or 1,
        seed=secrets.randbits(32) if seed is None else seed % 2**32,
        vocabulary=min(_tokenizer_of(run).get_vocab_size(), run.plan.architecture.outputs),
    )


def spell(run: Run, asked: str | list[spelling_child.Said]) -> list[int]:
    """Return the tokens of a prompt or a chat, with the model's template applied.

    A template is a scientist's program, so it runs in a child process.
    """
    request = spelling_child.Request(tokenizer=_path(run), voice=run.preparation.voice, asked=asked)
    return call(spelling_child.spell, request, _READING_SECONDS).tokens


def _tokenizer_of(run: Run) -> Tokenizer:
    return _loaded(_path(run))


def _path(run: Run) -> Path:
    return run.store.path(run.companions["tokenizer.json"].hash, checked=False)  # For each token.


_loaded = lru_cache(maxsize=4)(load_tokenizer)

"""This module drops surplus tokens, which a tokenizer has and its model lacks.

For example, text-only Gemma 3 lacks the token for pictures.
"""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from barnraise.data.routes import TOKENIZER
from barnraise.models.folders import read_json, refuse
from barnraise.models.portable import SPECIAL_TOKENS, TOKENIZER_CONFIG, as_json

_SETTINGS = (TOKENIZER_CONFIG, SPECIAL_TOKENS, "added_tokens.json")


def drop_surplus_tokens(folder: Path, tokenizer: Tokenizer, embeddings: int, name: str) -> None:
    """Take the surplus tokens out of the folder's files.

    Text that spells one is then read as any other text.
    """
    surplus = {token for token, number in tokenizer.get_vocab().items() if number >= embeddings}
    if not surplus:
        return
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    if surplus - added or surplus.intersection(tokenizer.encode("").tokens):
        refuse(f"{name} has a tokenizer with more tokens than the model has embeddings.")
    smaller = _without(json.loads(tokenizer.to_str()), surplus)
    (folder / TOKENIZER).write_text(json.dumps(smaller, ensure_ascii=False), "utf-8")
    for file in _SETTINGS:
        if settings := read_json(folder / file, name):
            (folder / file).write_bytes(as_json(_without(settings, surplus)))


def _without(table: Any, tokens: Collection[str]) -> Any:
    """Return a file's table without the given tokens.

    Files name a token by its text, by a table with that text as its content, or by a key.
    """

    def is_one(value: Any) -> bool:
        text = value.get("content") if isinstance(value, dict) else value
        return isinstance(text, str) and text in tokens

    if isinstance(table, list):
        return [value for value in table if not is_one(value)]
    if isinstance(table, dict):
        kept = (pair for pair in table.items() if not any(map(is_one, pair)))
        return {key: _without(value, tokens) for key, value in kept}
    return table

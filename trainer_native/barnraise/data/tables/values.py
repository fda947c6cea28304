"""From a cell to clean text, or to the turns of a chat."""

import ast
import json
import math
import re
import warnings
from typing import Any, Literal

from barnraise.data.records import Turn
from barnraise.data.refusals import RowError, quoted
from barnraise.data.tables.rows import MAX_ROW_CHARACTERS, TOO_LONG, key_of
from barnraise.data.text import compose

MAX_TURNS = 1_000
_MAX_LITERAL_CHARACTERS = 1_000_000
_SURROGATE = re.compile("[\ud800-\udfff]")
_INDENTED = ("  ", "\t")
_ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter", "customer"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "ai"), "assistant"),
    **dict.fromkeys(("bing", "bard", "agent", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "tool"),
}
_SPEAKERS = ("role", "from", "speaker", "author")
_SPEECHES = ("content", "value", "text", "message", "parts")


def text_of(value: Any, what: str) -> str:
    """Empty for a missing value. Space around it goes, but for the indentation of code."""
    if not isinstance(value, str):
        return _spelled(value, what)
    if len(value) > MAX_ROW_CHARACTERS:
        raise RowError(TOO_LONG)
    if "\0" in value or not (value.isascii() or not _SURROGATE.search(value)):
        raise RowError(f"{what} holds a zero byte or half a character, which is not text.")
    if "\r" in value:
        value = value.replace("\r\n", "\n").replace("\r", "\n")
    if not value.isascii():
        value = compose(value.replace("\ufeff", ""))
    text: str = value.rstrip()
    return text if text.startswith(_INDENTED) and "\n" in text else text.lstrip()


def _spelled(value: Any, what: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bytes):
        return text_of(value.decode(errors="surrogateescape"), what)
    if isinstance(value, list | dict):
        raise RowError(f"{what} holds a list or an object, not text. Pick from it in a template.")
    return str(value).lower() if isinstance(value, bool) else str(value)


def list_of(value: Any) -> list[Any] | None:
    """A list, also if a cell holds it as JSON, or as Python prints it, which pandas does."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            value = json.loads(value, strict=False)
        except (ValueError, RecursionError):
            value = _literal(value)
    return value if isinstance(value, list) else None


def _literal(text: str) -> Any:
    if len(text) > _MAX_LITERAL_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            # NumPy's arrays print with no commas.
            return ast.literal_eval(text.strip().replace("}\n {", "}, {"))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def is_chat(value: Any) -> bool:
    messages = list_of(value)
    if not messages or not isinstance(messages[0], dict):
        return False
    keys = {key_of(str(key)) for key in messages[0]}
    return bool(keys.intersection(_SPEAKERS) and keys.intersection(_SPEECHES))


def turns_of(value: Any, what: str) -> list[Turn]:
    messages = list_of(value)
    if not messages:
        raise RowError(f"{what} is not a list of messages." if value else f"{what} is empty.")
    if len(messages) > MAX_TURNS:
        raise RowError(f"It has over {MAX_TURNS:,} messages.")
    return [_turn(message, f"Message {number}") for number, message in enumerate(messages, 1)]


def _turn(message: Any, what: str) -> Turn:
    if not isinstance(message, dict):
        raise RowError(f"{what} is not an object with a role and content.")
    if "role" not in message or "content" not in message:
        message = {key_of(str(key)): value for key, value in message.items()}
        message["role"], message["content"] = _first(message, _SPEAKERS), _first(message, _SPEECHES)
    speaker, content = message["role"], message["content"]
    if not (role := isinstance(speaker, str) and _ROLES.get(key_of(speaker))):
        found = f"the role {quoted(speaker)}" if isinstance(speaker, str) else "no role"
        raise RowError(f"{what} has {found}. Use system, user, assistant or tool.")
    if message.get("tool_calls") or message.get("function_call"):
        raise RowError(f"{what} calls a tool. Write the call into its content.")
    if isinstance(content, list):
        content = "\n".join(_part(part, what) for part in content)
    return {"role": role, "content": text_of(content, what)}


def _first(message: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((message[key] for key in keys if message.get(key) is not None), None)


def _part(part: Any, what: str) -> str:
    text = part.get("text") if isinstance(part, dict) else part
    if not isinstance(text, str):
        raise RowError(f"{what} has a part that is not text, such as a picture.")
    return text


def finished(turns: list[Turn]) -> list[Turn]:
    """Up to the last answer, since nothing is learnt from what follows it."""
    while turns and (turns[-1]["role"] != "assistant" or not turns[-1]["content"]):
        turns.pop()
    if not turns:
        raise RowError("It has no answer.")
    asked = False
    for number, turn in enumerate(turns, 1):
        if not turn["content"] and turn["role"] in ("user", "assistant"):
            raise RowError(f"Message {number} is empty.")
        asked = asked or turn["role"] == "user"
    if not asked:
        raise RowError("It has no prompt.")
    return [turn for turn in turns if turn["content"] or turn["role"] != "system"]

"""This module turns a cell's messages, in any usual format, into the turns that templates take."""

import json
from decimal import Decimal
from typing import Any

from barnraise.data.records import REASONING_FIELDS, Turn, is_learnt
from barnraise.data.refusals import RowError, quoted
from barnraise.data.tables.meanings import FLAGS, MEDIA, word_of
from barnraise.data.tables.rows import MAX_ROW_CHARACTERS, TOO_LONG, Row, key_of
from barnraise.data.tables.sifting import marks_as_bad
from barnraise.data.tables.values import list_of, nested_value, text_of

MAX_TURNS = 1_000
_MAX_DEPTH = 50
_CALLERS = ("function_call", "tool_call")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter", "customer"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "ai"), "assistant"),
    **dict.fromkeys(("bing", "bard", "agent", *_CALLERS), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "tool"),
    **dict.fromkeys(("tool_response", "function_response"), "tool"),
}
_SPEAKERS = ("role", "from", "speaker", "author")
_SPEECHES = ("content", "value", "text", "message", "parts")
_LEARNT_FLAGS = ("weight", "train", "training", "trainable", "loss", "loss_mask", "step_loss_mask")
_REASONING_LISTS = ("reasoning_details", "thinking_blocks")
_TOOL_COLUMNS = ("tools", "functions")
OPTION_COLUMNS = (*_TOOL_COLUMNS, "documents", "chat_template_kwargs")
"""A chat's template is given these columns beside its messages."""


def is_chat(value: Any) -> bool:
    return any(map(is_message, (list_of(value) or [])[:1]))


def is_message(value: Any) -> bool:
    keys = {key_of(str(key)) for key in value} if isinstance(value, dict) else set()
    return bool(keys.intersection(_SPEAKERS) and keys.intersection((*_SPEECHES, "tool_calls")))


def role_of(message: Any) -> str | None:
    fields = {key_of(str(key)): value for key, value in message.items()}
    return _ROLES.get(key_of(str(_take(fields, _SPEAKERS))))


def turns_of(value: Any, what: str) -> list[Turn]:
    messages = list_of(value)
    if not messages:
        raise RowError(f"{what} is not a list of messages." if value else f"{what} is empty.")
    if len(messages) > MAX_TURNS:
        raise RowError(f"It has over {MAX_TURNS:,} messages.")
    turns: list[Turn] = []
    for number, message in enumerate(messages, 1):
        for each in _with_results_apart(message):
            turn = _turn(each, f"Message {number}")
            if turns and _goes_on(turns[-1], turn):
                turns[-1]["tool_calls"] = turns[-1].get("tool_calls", []) + turn["tool_calls"]
            else:
                turns.append(turn)
    if len(turns) > MAX_TURNS:
        raise RowError(f"It has over {MAX_TURNS:,} messages and results of tools.")
    return turns


def turns_if_any(value: Any, what: str) -> list[Turn]:
    """Return the turns of a prompt or an answer that is messages, or an empty list if it is text.

    A CSV file holds messages as JSON.
    """
    if isinstance(value, str):
        if not value.startswith("["):
            return []
        messages = list_of(value)
        first = messages[0] if messages and isinstance(messages[0], dict) else {}
        value = messages if str(first.get("role", first.get("from"))) in _ROLES else None
    elif is_message(value):
        value = [value]
    return turns_of(value, what) if value and is_chat(value) else []


def finished(turns: list[Turn]) -> list[Turn]:
    """Return the turns up to the last answer that is learnt, or raise RowError if they are unsound.

    Nothing is learnt from what follows that answer.
    """
    answered = any(turn["role"] == "assistant" and _says_something(turn) for turn in turns)
    while turns and not (is_learnt(turns[-1]) and _says_something(turns[-1])):
        turns.pop()
    if not turns:
        raise RowError("None of its answers is to be learnt." if answered else "It has no answer.")
    asked = False
    for number, turn in enumerate(turns, 1):
        if turn["role"] in ("user", "assistant") and not _says_something(turn):
            raise RowError(f"Message {number} is empty.")
        asked = asked or turn["role"] == "user"
    if not asked:
        raise RowError("It has no prompt.")
    return [turn for turn in turns if turn["content"] or turn["role"] != "system"]


def options_of(row: Row) -> dict[str, Any]:
    """Return what a row's `OPTION_COLUMNS` give `apply_chat_template` beside its messages."""
    if not row:
        return {}
    options = nested_value(row.get("chat_template_kwargs")) or {}
    if not isinstance(options, dict):
        raise RowError("Its 'chat_template_kwargs' is not an object.")
    if tools := _objects(next(filter(None, map(row.get, _TOOL_COLUMNS)), None), "Its 'tools'"):
        options = options | {"tools": [_wrapped(tool) for tool in tools]}
    if documents := _objects(row.get("documents"), "Its 'documents'"):
        options = options | {"documents": documents}
    return dict(_plain(options, "Its tools or options"))


def _says_something(turn: Turn) -> bool:
    return bool(turn["content"] or "tool_calls" in turn)


def _goes_on(earlier: Turn, turn: Turn) -> bool:
    """Return whether a turn holds only calls of tools that belong to the answer before it.

    Some formats give each call a message of its own, where templates want one answer.
    """
    only_calls = turn.keys() - {"weight"} == {"role", "content", "tool_calls"}
    same = earlier["role"] == "assistant" and is_learnt(earlier) == is_learnt(turn)
    return only_calls and not turn["content"] and same


def _with_results_apart(message: Any) -> list[Any]:
    """Split a message into one message for each tool's result that it holds, and then the rest.

    Anthropic's format gives tools' results as parts of the user's message.
    """
    if not isinstance(message, dict) or not isinstance(parts := message.get("content"), list):
        return [message]
    results, rest = [], []
    for part in parts:
        if isinstance(part, dict) and part.get("type") == "tool_result":
            call, content = part.get("tool_use_id"), part.get("content")
            results.append({"role": "tool", "tool_call_id": call, "content": content})
        else:
            rest.append(part)
    return results + [message | {"content": rest}] * bool(rest or not results)


def _turn(message: Any, what: str) -> Turn:
    if not isinstance(message, dict):
        raise RowError(f"{what} is not an object with a role and content.")
    if "role" not in message:
        message = {key_of(str(key)): value for key, value in message.items()}
    fields = {key: value for key, value in message.items() if value is not None}
    speaker, content = _take(fields, _SPEAKERS), _take(fields, _SPEECHES)
    if not (role := isinstance(speaker, str) and _ROLES.get(key_of(speaker))):
        found = f"the role {quoted(speaker)}" if isinstance(speaker, str) else "no role"
        raise RowError(f"{what} has {found}. Use system, user, assistant or tool.")
    if key_of(speaker) in _CALLERS and content:
        fields["tool_calls"], content = content, ""
    elif role == "tool" and content and not isinstance(content, str) and not _are_parts(content):
        content = json.dumps(_plain(content, what), ensure_ascii=False)
    elif isinstance(content, list):
        content = _joined(content, fields, what)
    turn: Turn = {"role": role, "content": text_of(content, what)}
    return turn | _others(fields, role, what) if fields else turn


def _take(fields: dict[str, Any], names: tuple[str, ...]) -> Any:
    for name in names:
        if name in fields:
            return fields.pop(name)
    return None


def _others(fields: dict[str, Any], role: str, what: str) -> Turn:
    """Return a message's fields, apart from its role and its content, as templates take them."""
    if any(value and MEDIA.fullmatch(str(name)) for name, value in fields.items()):
        raise RowError(f"{what} comes with a picture, a sound or a film, which is not text.")
    calls = fields.pop("tool_calls", None) or fields.pop("function_call", None)
    if calls := _objects(calls, f"{what}'s call of a tool"):
        fields["tool_calls"] = [_call(call, what) for call in calls]
    for name in _REASONING_LISTS:
        if fields.keys().isdisjoint(REASONING_FIELDS) and fields.get(name):
            blocks = _objects(fields.pop(name), f"{what}'s {name}")
            texts = (_take(dict(block), ("text", "thinking", "summary")) for block in blocks)
            fields["reasoning_content"] = "\n".join(text for text in texts if isinstance(text, str))
    for name in fields.keys() & REASONING_FIELDS:
        if reasoning := text_of(fields.pop(name), what):
            fields[name] = reasoning
    if not _is_to_be_learnt(fields, role, what):
        fields["weight"] = 0
    return dict(_plain(fields, what))


def _is_to_be_learnt(fields: dict[str, Any], role: str, what: str) -> bool:
    """Return whether a message is to be learnt, and remove the flags with which trainers say so.

    Only the flags of an answer count.
    """
    flags = {name: fields.pop(name) for name in (*_LEARNT_FLAGS, "masked") if name in fields}
    for name, value in flags.items() if role == "assistant" else ():
        if (truth := FLAGS.get(word_of(value))) is None:
            raise RowError(f"{what} has the {name} {quoted(str(value))}. Use 0 or 1.")
        if truth == (name == "masked"):
            return False
    return role != "assistant" or not any(
        marks_as_bad(key_of(str(name)), value) for name, value in fields.items()
    )


def _are_parts(content: Any) -> bool:
    return isinstance(content, list) and all(
        isinstance(part, dict)
        and (part.get("type") == "text" or MEDIA.fullmatch(str(part.get("type"))))
        for part in content
    )


def _joined(parts: list[Any], fields: dict[str, Any], what: str) -> str:
    """Return the text of a content's parts. Parts that are reasoning or calls go into `fields`."""
    texts, thoughts = [], []
    for part in parts:
        part = part if isinstance(part, dict) else {"text": part}
        kind = str(part.get("type") or "text")
        text = next((part[n] for n in (kind, *_SPEECHES) if isinstance(part.get(n), str)), None)
        if kind == "tool_use":
            call = {"name": part.get("name"), "arguments": part.get("input"), "id": part.get("id")}
            fields["tool_calls"] = [*_objects(fields.get("tool_calls"), what), call]
        elif kind in REASONING_FIELDS and text is not None:
            thoughts.append(text)
        elif kind in ("text", "input_text", "output_text") and text is not None:
            texts.append(text)
        else:
            raise RowError(f"{what} has a part that is not text, such as a picture.")
    if thoughts:
        fields["reasoning_content"] = "\n".join(thoughts)
    return "\n".join(texts)


def _objects(value: Any, what: str) -> list[dict[str, Any]]:
    """Return a list of objects, given such a list or one object.

    Tables often hold the list, the object or each item as JSON.
    """
    value = nested_value(value) or []
    items = [nested_value(item) for item in (value if isinstance(value, list) else [value])]
    if not all(isinstance(item, dict) for item in items):
        raise RowError(f"{what} is not a JSON object, or a list of them.")
    return items


def _wrapped(item: dict[str, Any]) -> dict[str, Any]:
    """Return a tool in OpenAI's wrapper and words, which templates expect.

    ShareGPT and Anthropic write tools differently.
    """
    item = {"parameters" if key == "input_schema" else key: value for key, value in item.items()}
    return {"type": "function", "function": item} if "name" in item else item


def _call(call: dict[str, Any], what: str) -> dict[str, Any]:
    """Return a call of a tool, with its arguments as an object.

    OpenAI's calls hold their arguments as JSON text, which templates would quote again.
    """
    function = nested_value(call.get("function") or call)
    if not isinstance(function, dict) or not isinstance(name := function.get("name"), str):
        raise RowError(f"{what} calls a tool without naming it.")
    arguments = nested_value(function.get("arguments") or function.get("parameters")) or {}
    if not isinstance(arguments, dict):
        raise RowError(f"{what} calls a tool with arguments that are not a JSON object.")
    known = {"id": str(call["id"])} if call.get("id") else {}
    return known | {"type": "function", "function": {"name": name, "arguments": arguments}}


def _plain(value: Any, what: str) -> Any:
    """Return a copy that holds only JSON's types, so that a template is given nothing else."""
    try:
        text = json.dumps(value, ensure_ascii=False, default=_spelled)
        if len(text) > MAX_ROW_CHARACTERS:
            raise RowError(TOO_LONG)
        if _is_deep(copy := json.loads(text.encode().decode())):
            raise RecursionError
    except (ValueError, TypeError, RecursionError):
        raise RowError(f"{what} is nested too deeply, or holds half a character.") from None
    return copy


def _spelled(value: Any) -> float | str:
    """Return a Decimal as a float, and any other value that JSON lacks as text.

    The reader of JSON arrays gives a Decimal for a number with a point.
    """
    return float(value) if isinstance(value, Decimal) else str(value)


def _is_deep(value: Any, depth: int = 0) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > _MAX_DEPTH or any(_is_deep(item, depth + 1) for item in inner)

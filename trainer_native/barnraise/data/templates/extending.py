"""This module gives a chat template a place for what it would lose.

That includes system prompts, tools and their calls. The addition is Jinja, and is published with
the model. So whoever asks the model with `apply_chat_template` gives it the text that it was
trained on.
"""

import json
from collections.abc import Collection
from itertools import combinations

from barnraise.data.chats import ChatTemplate
from barnraise.data.records import Chat, Turn
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.sources import ChatPart

_TOOLS = r"""
{%- if tools %}
    {%- set given = messages[0]['role'] == 'system' %}
    {%- set listing = namespace(text=(messages[0]['content'] + '\n\n') if given else '') %}
    {%- set listing.text = listing.text + 'You may call these tools:\n<tools>' %}
    {%- for tool in tools %}
        {%- set listing.text = listing.text + '\n' + (tool | tojson) %}
    {%- endfor %}
    {%- set rest = messages[1:] if given else messages %}
    {%- set messages = [{'role': 'system', 'content': listing.text + '\n</tools>'}] + rest %}
    {%- set tools = none %}
{%- endif %}"""
_EACH_MESSAGE = r"""
{%- set rewritten = namespace(messages=[], open=false) %}
{%- for message in messages %}
    {%- set turn = namespace(role=message['role'], text=message['content'] or '') %}STEPS
    {%- set moved = turn.role != message['role'] %}
    {%- set follows = rewritten.messages and rewritten.messages[-1]['role'] == 'user' %}
    {%- if turn.role == 'user' and follows and (moved or rewritten.open) %}
        {%- set turn.text = rewritten.messages[-1]['content'] + '\n\n' + turn.text %}
        {%- set rewritten.messages = rewritten.messages[:-1] %}
    {%- endif %}
    {%- set same = not moved and turn.text == (message['content'] or '') %}
    {%- set written = message if same else {'role': turn.role, 'content': turn.textREASONING} %}
    {%- set rewritten.messages = rewritten.messages + [written] %}
    {%- set rewritten.open = moved %}
{%- endfor %}
{%- set messages = rewritten.messages %}"""
_STEPS: dict[ChatPart, str] = {
    "names": r"""
    {%- if turn.role == 'user' and message['name'] is string %}
        {%- set turn.text = message['name'] + ': ' + turn.text %}
    {%- endif %}""",
    "calls": r"""
    {%- for call in message['tool_calls'] or [] %}
        {%- set arguments = call['function']['arguments'] %}
        {%- set turn.text = turn.text + ('\n' if turn.text else '')
            + '<tool_call>\n{"name": ' + (call['function']['name'] | tojson) + ', "arguments": '
            + (arguments if arguments is string else (arguments | tojson)) + '}\n</tool_call>' %}
    {%- endfor %}""",
    "results": r"""
    {%- if turn.role == 'tool' %}
        {%- set turn.role = 'user' %}
        {%- set turn.text = '<tool_response>\n' + turn.text + '\n</tool_response>' %}
    {%- endif %}""",
    "system": r"""
    {%- if turn.role == 'system' %}
        {%- set turn.role = 'user' %}
    {%- endif %}""",
}
_ENDING = r"""
    {%- if turn.role == 'assistant' and not message['tool_calls'] %}
        {%- set turn.text = turn.text + END %}
    {%- endif %}"""
_PARTS: dict[ChatPart, str] = {
    "tools": "tools, so they are listed in the system prompt",
    "calls": "these calls of tools, so they are written into the answer as <tool_call>",
    "results": "tools' results, so they are given as the user's <tool_response>",
    "system": "a system prompt, so it comes before the user's message",
    "names": "speakers' names, so each comes before its speaker's words",
}


def describe(part: ChatPart) -> str:
    return f"The model's chat template had no place for {_PARTS[part]}. The export's does the same."


def extended(source: str, parts: Collection[ChatPart], reasoning_field: str | None = None) -> str:
    """Return `source`, after lines that rewrite a chat's `parts` into ones that it shows."""
    steps = "".join(step for part, step in _STEPS.items() if part in parts)
    kept = f", '{reasoning_field}': message['{reasoning_field}'] or ''" if reasoning_field else ""
    each_message = _EACH_MESSAGE.replace("STEPS", steps).replace("REASONING", kept)
    added = _TOOLS * ("tools" in parts) + each_message * bool(steps)
    return f"{added.lstrip()}\n{source}" if added else source


def ending_answers_with(end: str, source: str) -> str:
    """Return the template `source`, extended so that it ends each answer with `end`.

    This is for a template whose turns end in ordinary text, on which no program would stop.
    """
    step = _ENDING.replace("END", json.dumps(end, ensure_ascii=False))
    return f"{_EACH_MESSAGE.replace('REASONING', '').replace('STEPS', step).lstrip()}\n{source}"


def fitted_to(
    held: Collection[ChatPart], source: str, special_tokens: dict[str, str]
) -> tuple[str, list[ChatPart]]:
    """Return a template that shows the parts `held`, and the additions that it needed.

    The template gets as few additions as possible.
    """
    field, sample = ChatTemplate(source, special_tokens).reasoning_field, _sample(held)
    for count in range(len(_PARTS) + 1):
        for parts in combinations(_PARTS, count):
            candidate = extended(source, parts, field)
            try:
                ChatTemplate(candidate, special_tokens).render(sample)
            except RefusedError:
                continue
            return candidate, list(parts)
    return source, []


def _sample(held: Collection[ChatPart]) -> Chat:
    """Return a chat of two exchanges that has the parts `held`, in words that no template holds."""
    names = ["Qx7call", "Qx7other"][: 1 + ("calls_at_once" in held)]
    functions = [{"name": name, "arguments": {"a": "Qx7argument"}} for name in names]
    answer: Turn = {"role": "assistant", "content": "Qx7answer"}
    if "calls" in held:
        answer["tool_calls"] = [{"type": "function", "function": each} for each in functions]
        answer["content"] *= "words_with_calls" in held
    turns: list[Turn] = [{"role": "system", "content": "Qx7system"}] * ("system" in held)
    for speaker in ("Qx7first", "Qx7second"):
        named = {"name": speaker} if "names" in held else {}
        turns += [{"role": "user", "content": "Qx7question"} | named, answer]
        if "results" in held:
            turns += [{"role": "tool", "content": "Qx7result"}] * len(names)
            turns.append({"role": "assistant", "content": "Qx7last"})
    parameters = {"type": "object", "properties": {"a": {"type": "string", "description": "A"}}}
    tool = {"name": "Qx7tool", "description": "A tool", "parameters": parameters}
    options = {"tools": [{"type": "function", "function": tool}]} if "tools" in held else {}
    return Chat("", 0, turns, options)

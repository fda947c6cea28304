"""This module writes Ollama's Modelfile.

Ollama's templates are written for Go, so one is pieced together from the model's own template.
"""

import json
import re
from contextlib import suppress

from barnraise.data.records import Turn
from barnraise.models.llama_cpp.families import refuse
from barnraise.models.llama_cpp.vocabulary import Vocabulary
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.exports import GGUF

_BLANK = "\ue000blank\ue001"
_USUAL_CONTEXT = 4_096
_TEXT_TEMPERATURE = 0.7
_MESSAGES = (
    "{{ if .System }}<with_system>{{ .System }}<after_system>{{ else }}<opening>{{ end }}"
    "{{ range $n, $message := .Messages }}{{ $last := eq (len (slice $.Messages $n)) 1 }}"
    '{{ if eq .Role "user" }}{{ .Content }}{{ if $last }}<asking>{{ else }}<answered>{{ end }}'
    '{{ else if eq .Role "assistant" }}{{ .Content }}{{ if not $last }}<following>{{ end }}'
    "{{ end }}{{ end }}"
)


def modelfile(vocabulary: Vocabulary, context: int) -> str:
    """Return the text of the Modelfile.

    It asks Ollama to draw tokens as the playground does, since Ollama's own way would punish
    repeats.
    """
    template = _chat_template(vocabulary) if vocabulary.chats else "{{ .Prompt }}"
    lines = [
        f"FROM ./{GGUF}",
        f'TEMPLATE """{template}"""',
        f"PARAMETER temperature {0 if vocabulary.chats else _TEXT_TEMPERATURE}",
        "PARAMETER repeat_penalty 1",
        f"PARAMETER num_ctx {min(context, _USUAL_CONTEXT)}",
    ]
    for number in vocabulary.stops:
        text = vocabulary.tokenizer.decode([number], skip_special_tokens=False)
        if text.strip() and text.isprintable() and '"' not in text:
            lines.append(f'PARAMETER stop "{text}"')
    return "".join(f"{line}\n" for line in lines)


def _chat_template(vocabulary: Vocabulary) -> str:
    lead = vocabulary.speller.lead
    beginning = "" if lead is None else vocabulary.tokenizer.id_to_token(lead) or ""

    def around(*roles: str) -> list[str]:
        text = vocabulary.speller.template.prompt([Turn(role=r, content=_BLANK) for r in roles])
        if len(pieces := text.removeprefix(beginning).split(_BLANK)) != len(roles) + 1:
            refuse("its chat template does not hold each message once, as it was typed")
        return pieces

    pieces = dict(zip(("opening", "asking"), around("user"), strict=True))
    pieces["answered"], pieces["following"] = around("user", "assistant", "user")[1:3]
    pieces["with_system"], pieces["after_system"] = pieces["opening"], "\n\n"
    with suppress(RefusedError):  # Some templates take no system prompt.
        pieces["with_system"], pieces["after_system"], _ = around("system", "user")
    return re.sub(r"<(\w+)>", lambda name: _printed(pieces[name[1]]), _MESSAGES)


def _printed(text: str) -> str:
    """Quote text as a Go string, so that no text can end the template or act within it."""
    quoted = "\\u0022".join(json.dumps(part, ensure_ascii=False)[1:-1] for part in text.split('"'))
    return f'{{{{ "{quoted}" }}}}' if text else ""

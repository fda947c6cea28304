"""This module finds how the model in a folder spells chats and ends answers. It needs no torch."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from barnraise.data.pretrained import Voice
from barnraise.models.folders import read_json, refuse, template_text

_TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")
_SPECIAL_TOKENS = ("bos_token", "eos_token", "pad_token", "unk_token")


def token_ids_in(config: dict[str, Any]) -> dict[str, Any]:
    return {key: ids for key in _TOKEN_IDS if _are_ids(ids := config.get(key))}


def tokenizer_in(folder: Path, name: str) -> Tokenizer:
    try:
        tokenizer: Tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception:  # The library raises nothing narrower.
        refuse(
            f"{name} has no readable tokenizer.json. Its tokenizer's save_pretrained writes one."
        )
    return tokenizer


def voice_in(source: Path, config: dict[str, Any], name: str) -> Voice:
    tokenizer = tokenizer_in(source, name)
    settings = read_json(source / "special_tokens_map.json", name)
    settings |= read_json(source / "tokenizer_config.json", name)
    special = {}
    for key in _SPECIAL_TOKENS:
        token, number = settings.get(key), config.get(f"{key}_id")
        token = token.get("content") if isinstance(token, dict) else token
        if not token and isinstance(number, int) and _are_ids(number):
            token = tokenizer.id_to_token(number)
        if isinstance(token, str):
            special[key] = token
    generation = read_json(source / "generation_config.json", name)
    ends = [table.get("eos_token_id") for table in (config, generation)]
    ends.append(tokenizer.token_to_id(special.get("eos_token", "")))
    stops = {n for ids in filter(_are_ids, ends) for n in (ids if isinstance(ids, list) else [ids])}
    return Voice(
        template=_template(source, settings, name), special_tokens=special, stops=sorted(stops)
    )


def _template(source: Path, settings: dict[str, Any], name: str) -> str:
    """Return the model's chat template, or an empty string if it has none.

    A model that has a separate template for chats with tools gets one that holds both.
    """
    if (path := source / "chat_template.jinja").is_file():
        return template_text(path.read_bytes(), name).replace("\r\n", "\n")
    template = settings.get("chat_template")
    if isinstance(template, list):
        named = {str(t.get("name")): t.get("template") for t in template if isinstance(t, dict)}
        template, with_tools = named.get("default"), named.get("tool_use")
        if isinstance(template, str) and isinstance(with_tools, str):
            first, second = (text.removesuffix("\n") for text in (with_tools, template))
            return f"{{% if tools %}}\n{first}{{% else %}}\n{second}{{% endif %}}"
    return template if isinstance(template, str) else ""


def _are_ids(value: Any) -> bool:
    values = value if isinstance(value, list) else [value]
    return all(isinstance(number, int) and 0 <= number < 2**20 for number in values)

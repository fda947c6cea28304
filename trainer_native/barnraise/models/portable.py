"""This module states a model's settings so that transformers 4 and 5 both read what was trained.

It needs no torch. A folder's files go through it unchanged a second time.
"""

import json
from collections.abc import Mapping
from typing import Any

from barnraise.data.pretrained import Voice
from barnraise.models.folders import template_text
from barnraise.protocol.exports import Precision

Table = dict[str, Any]

CONFIG, GENERATION, TEMPLATE = "config.json", "generation_config.json", "chat_template.jinja"
TOKENIZER_CONFIG, SPECIAL_TOKENS = "tokenizer_config.json", "special_tokens_map.json"
SETTINGS = (CONFIG, GENERATION, TOKENIZER_CONFIG, TEMPLATE)
"""This module reads or writes these files."""

_NOT_AS_TRAINED = ("add_bos_token", "add_eos_token", "add_prefix_space", "backend", "legacy")
"""These keys would make a library rebuild parts of tokenizer.json, which training used as it is."""
_NOT_AS_ASKED = ("_from_model_config", "repetition_penalty", "no_repeat_ngram_size")
"""These keys would make the likeliest answer differ from the playground's."""


def portable(files: Mapping[str, bytes], voice: Voice, precision: Precision) -> dict[str, bytes]:
    """Return those of a folder's `SETTINGS` that are JSON, as they are to be published."""
    config = json.loads(files[CONFIG]) | {"dtype": precision, "torch_dtype": precision}
    if config["model_type"] == "vit":
        return {CONFIG: as_json(config)}
    config |= _rope_for_version_4(config)
    generation = _without(_table_in(files, GENERATION), _NOT_AS_ASKED)
    if voice.stops:
        ends = voice.stops if len(voice.stops) > 1 else voice.stops[0]
        config["eos_token_id"] = generation["eos_token_id"] = ends
        stated = (table.get("pad_token_id") for table in (generation, config))
        usable = (n for n in stated if isinstance(n, int) and 0 <= n < config["vocab_size"])
        generation["pad_token_id"] = next(usable, voice.stops[0])
    if config.get("bos_token_id") is not None:
        generation.setdefault("bos_token_id", config["bos_token_id"])
    tokenizer = _tokenizer_config(_table_in(files, TOKENIZER_CONFIG), voice)
    if TEMPLATE in files:  # Some programs look only here, and would find the base's.
        tokenizer["chat_template"] = template_text(files[TEMPLATE], "The model")
    tables = {CONFIG: config, GENERATION: generation, TOKENIZER_CONFIG: tokenizer}
    return {name: as_json(table) for name, table in tables.items()}


def flat_rope(rope: Table) -> Table:
    """Return a config's `rope_parameters` as the separate keys that older configs use."""
    if "full_attention" in rope:
        local = {"rope_local_base_freq": rope["sliding_attention"]["rope_theta"]}
        return flat_rope(rope["full_attention"]) | local
    flat = {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    scaling = {key: value for key, value in rope.items() if key not in (*flat, "type")}
    return flat | {
        "rope_scaling": None if rope.get("rope_type", "default") == "default" else scaling
    }


def as_json(table: Table) -> bytes:
    return json.dumps(table, indent=2).encode()


def _rope_for_version_4(config: Table) -> Table:
    if not config.get("rope_parameters"):
        return {}
    flat = flat_rope(config["rope_parameters"])
    if config["model_type"] == "gpt_neox":
        flat |= {"rotary_emb_base": flat["rope_theta"], "rotary_pct": flat["partial_rotary_factor"]}
    return {key: value for key, value in flat.items() if value is not None}


def _tokenizer_config(settings: Table, voice: Voice) -> Table:
    settings = _without(settings, _NOT_AS_TRAINED) | voice.special_tokens
    if isinstance(settings.get("extra_special_tokens"), list):  # Version 4 wants a table there.
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    if not settings.get("pad_token") and "eos_token" in voice.special_tokens:
        settings["pad_token"] = voice.special_tokens["eos_token"]
    return settings | {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        "padding_side": "left",  # So that each prompt of a batch ends where its answer begins.
    }


def _table_in(files: Mapping[str, bytes], name: str) -> Table:
    table: Table = json.loads(files.get(name, b"{}"))
    return table


def _without(table: Table, keys: tuple[str, ...]) -> Table:
    return {key: value for key, value in table.items() if key not in keys}

"""From a pretrained model's folder to an allowed config, one file of weights, and its wording."""

import shutil
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors.torch import save_file
from tokenizers import Tokenizer
from transformers import AutoConfig
from transformers.utils import logging

from barnraise.data.pretrained import Pretrained, Voice
from barnraise.models.building import library_class, library_config, seeded
from barnraise.models.carried import carried_from
from barnraise.models.folders import COMPANIONS, needed_files, read_config, read_json, refuse
from barnraise.protocol.architectures import FAMILIES, Architecture, Vit
from barnraise.protocol.blueprint import Origin
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.section import explain

_TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")
_SPECIAL_TOKENS = ("bos_token", "eos_token", "pad_token", "unk_token")
_NO_EFFECT = (
    "drop",
    "summary_",
    "pooler_",
    "label",
    "token_id",
    "dtype",
    "_name_or_path",
    "output_",
)
"""Parts of the names of config keys that change nothing that a run computes."""
_ALSO_NO_EFFECT = {
    "_sliding_window_pattern",
    "architectures",
    "chunk_size_feed_forward",
    "encoder_stride",
    "is_decoder",
    "max_window_layers",
    "pretraining_tp",
    "problem_type",
    "return_dict",
    "transformers_version",
    "use_cache",
}


def import_model(source: Path, name: str, commit: str, licence: str, folder: Path) -> Pretrained:
    """Its files go into `folder`, the weights under their hash."""
    files = needed_files(name, [path.name for path in source.iterdir()])
    config = read_config(source, name)
    architecture = architecture_of(
        config, read_json(source / "preprocessor_config.json", name), name
    )
    voice = Voice() if isinstance(architecture, Vit) else _voice(source, config, architecture, name)
    # The library acts on other files that it finds, so it is shown only these.
    (shown := folder / "shown").mkdir()
    for file in files:
        if file in COMPANIONS:
            shutil.copyfile(source / file, folder / file)
        elif file != "config.json":
            link_or_copy(source / file, shown / file)
    _save_weights(shown, architecture, name, folder / "weights")
    shutil.rmtree(shown)
    weights = blob_of(folder / "weights")
    (folder / "weights").rename(folder / weights.hash)
    carried = carried_from(source, name, folder / weights.hash)
    return Pretrained(
        origin=Origin(
            name=name, commit=commit, licence=licence, weights=weights, carried_from=carried
        ),
        architecture=architecture,
        voice=voice,
        token_ids=token_ids_in(config),
        files={file: folder / file for file in files if file in COMPANIONS},
    )


def token_ids_in(config: dict[str, Any]) -> dict[str, Any]:
    return {key: ids for key in _TOKEN_IDS if _are_ids(ids := config.get(key))}


def architecture_of(config: dict[str, Any], processor: dict[str, Any], name: str) -> Architecture:
    """Refuses a config of which the allowed keys would build another model."""
    family = FAMILIES[config["model_type"]]
    try:
        theirs = AutoConfig.for_model(**config).to_dict()
        stated = theirs | _flat_rope(theirs.get("rope_parameters") or {})
    except Exception as error:  # The library has no one class for a bad config.
        refuse(f"{name} has a config.json that transformers rejects: {str(error)[:300]}")
    stated |= {key: processor[key] for key in ("image_mean", "image_std") if key in processor}
    try:
        architecture = family(**{k: stated[k] for k in family.model_fields if k in stated})
    except ValidationError as error:
        refuse(f"{name} has a config that cannot be trained. {explain(family, error)}")
    if not isinstance(architecture, Vit):
        architecture = architecture.fitted(architecture.outputs, architecture.positions or 0)
    ours = library_config(architecture).to_dict()
    theirs["rope_parameters"] = _without_legacy_type(theirs.get("rope_parameters"))
    for key in AutoConfig.for_model(config["model_type"]).to_dict().keys() - _ALSO_NO_EFFECT:
        differs = (theirs.get(key) or None) != (ours.get(key) or None)
        if differs and not any(part in key for part in _NO_EFFECT):
            refuse(f"{name} sets {key} to {theirs.get(key)!r:.100}, which is not supported.")
    return architecture


def _flat_rope(rope: dict[str, Any]) -> dict[str, Any]:
    if "full_attention" in rope:
        local = {"rope_local_base_freq": rope["sliding_attention"]["rope_theta"]}
        return _flat_rope(rope["full_attention"]) | local
    flat = {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    scaling = {key: value for key, value in rope.items() if key not in (*flat, "type")}
    return flat | {
        "rope_scaling": None if rope.get("rope_type", "default") == "default" else scaling
    }


def _without_legacy_type(rope: Any) -> Any:
    if not isinstance(rope, dict):
        return rope
    return {key: _without_legacy_type(value) for key, value in rope.items() if key != "type"}


def _voice(source: Path, config: dict[str, Any], model: Architecture, name: str) -> Voice:
    try:
        tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    except Exception:  # The library raises nothing narrower.
        refuse(
            f"{name} has no readable tokenizer.json. Its tokenizer's save_pretrained writes one."
        )
    if max(tokenizer.get_vocab().values()) >= model.outputs:
        refuse(f"{name} has a tokenizer with more tokens than the model has embeddings.")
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
    return Voice(template=_template(source, settings), special_tokens=special, stops=sorted(stops))


def _template(source: Path, settings: dict[str, Any]) -> str:
    """A model that has a template of its own for chats with tools gets one that holds both."""
    if (path := source / "chat_template.jinja").is_file():
        return path.read_text("utf-8", "replace")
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


def link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        shutil.copyfile(source, target)


def _save_weights(source: Path, architecture: Architecture, name: str, target: Path) -> None:
    """Under the names that the library gives them now, in the precision that they came in."""
    library_config(architecture).save_pretrained(source)
    logging.disable_progress_bar()
    try:
        with seeded(0):
            model, report = library_class(architecture).from_pretrained(
                source,
                dtype="auto",
                use_safetensors=True,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
    except Exception as error:  # Of safetensors, torch or the library itself.
        refuse(f"{name} has weights that cannot be read: {str(error)[:300]}")
    wrong = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if lacking := sorted(key for key in wrong if not key.startswith("classifier.")):
        refuse(f"{name} has weights that do not fit its config.json, beginning with {lacking[0]}.")
    kept = {n: p.detach() for n, p in model.named_parameters() if not n.startswith("classifier.")}
    save_file({key: tensor.contiguous() for key, tensor in kept.items()}, target)

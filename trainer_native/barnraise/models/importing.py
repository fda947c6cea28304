"""This module imports a pretrained model's folder.

The result is an allowed config, one file of weights, and the way that the model spells chats.
"""

import shutil
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors.torch import save_file
from transformers import AutoConfig
from transformers.utils import logging

from barnraise.data.pretrained import Pretrained, Voice
from barnraise.models.building import library_class, library_config, seeded
from barnraise.models.folders import COMPANIONS, needed_files, read_config, read_json, refuse
from barnraise.models.portable import flat_rope
from barnraise.models.surplus import drop_surplus_tokens
from barnraise.models.tensor_files import TensorFile
from barnraise.models.voices import token_ids_in, tokenizer_in, voice_in
from barnraise.models.weights import weights_hash
from barnraise.protocol.architectures import FAMILIES, Architecture, Vit
from barnraise.protocol.blueprint import CarriedFrom, Origin
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.log import CARRIED, BrokenLogError, Carried, hash_of, read_entry
from barnraise.protocol.section import explain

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
"""A config key whose name contains one of these changes nothing that a run computes."""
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
    """Import the model in `source`.

    Its files go into `folder`, and the weights are stored there under their hash.
    """
    files = needed_files(name, [path.name for path in source.iterdir()])
    config = read_config(source, name)
    architecture = architecture_of(
        config, read_json(source / "preprocessor_config.json", name), name
    )
    # The library acts on other files that it finds, so it is shown only these.
    (shown := folder / "shown").mkdir()
    for file in files:
        if file in COMPANIONS:
            shutil.copyfile(source / file, folder / file)
        elif file != "config.json":
            link_or_copy(source / file, shown / file)
    voice = Voice()
    if not isinstance(architecture, Vit):
        drop_surplus_tokens(folder, tokenizer_in(folder, name), architecture.outputs, name)
        config = _without_surplus_ids(config, architecture.outputs)
        voice = voice_in(folder, config, name)
    _save_weights(shown, architecture, name, folder / "weights")
    shutil.rmtree(shown)
    weights = blob_of(folder / "weights")
    (folder / "weights").rename(folder / weights.hash)
    carried = _carried_from(source, name, folder / weights.hash)
    return Pretrained(
        origin=Origin(
            name=name, commit=commit, licence=licence, weights=weights, carried_from=carried
        ),
        architecture=architecture,
        voice=voice,
        token_ids=token_ids_in(config),
        files={file: folder / file for file in files if file in COMPANIONS},
    )


def architecture_of(config: dict[str, Any], processor: dict[str, Any], name: str) -> Architecture:
    """Return the architecture that a config describes.

    A config is refused if its allowed keys alone would build another model.
    """
    family = FAMILIES[config["model_type"]]
    try:
        theirs = AutoConfig.for_model(**config).to_dict()
        stated = theirs | flat_rope(theirs.get("rope_parameters") or {})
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


def _without_legacy_type(rope: Any) -> Any:
    if not isinstance(rope, dict):
        return rope
    return {key: _without_legacy_type(value) for key, value in rope.items() if key != "type"}


def _without_surplus_ids(config: dict[str, Any], embeddings: int) -> dict[str, Any]:
    ids = token_ids_in(config).items()
    return config | {key: None for key, n in ids if isinstance(n, int) and n >= embeddings}


def link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        shutil.copyfile(source, target)


def _save_weights(source: Path, architecture: Architecture, name: str, target: Path) -> None:
    """Save the weights under the library's current names, in the precision that they came in."""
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


def _carried_from(source: Path, name: str, weights: Path) -> CarriedFrom | None:
    """Return the run, on any site, that an uploaded model says that it carries on from."""
    if not (table := read_json(source / CARRIED, name)):
        return None
    try:
        carried = Carried.model_validate(table)
        entry = read_entry(carried.entry)
    except (ValidationError, BrokenLogError):
        refuse(f"{name} has a damaged {CARRIED}. Repeat `barnraise carry-on`.")
    return CarriedFrom(
        url=carried.url,
        version=entry.number,
        entry=hash_of(carried.entry.text),
        fingerprint=carried.entry.fingerprint,
        same_weights=weights_hash(TensorFile(weights)) == entry.hash,
    )

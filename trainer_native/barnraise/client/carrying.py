"""This module turns a mirror into a model's folder and a recipe, which any site takes."""

import shutil
from pathlib import Path
from typing import Any

import tomlkit

from barnraise.client.folders import place_in
from barnraise.client.mirrors import Mirror
from barnraise.data.pretrained import Voice
from barnraise.models.portable import SETTINGS, portable
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise.protocol.log import CARRIED, Carried
from barnraise.protocol.manifest import WEIGHTS

RECIPE = "recipe.toml"


def check_can_carry_on(mirror: Mirror, folder: Path) -> None:
    if mirror.index.lacks_base:
        raise BarnraiseError(
            "The copy lacks the run's base. Sign in to its site with `barnraise login URL`, and "
            "mirror it again."
        )
    if any(folder.glob("[!.]*")):
        raise BarnraiseError(f"{folder} holds other files. Give a new folder.")


def lay_out(mirror: Mirror, folder: Path, data: list[str]) -> Path:
    """Write the recipe and all the model's files but the weights, and return the weights' path."""
    model = folder / f"run-{mirror.index.run}-version-{mirror.index.version}"
    for name, blob in mirror.files.items():
        if not name.startswith("adapter/"):
            shutil.copyfile(mirror.path(blob), place_in(model, name))
    settings = {name: (model / name).read_bytes() for name in SETTINGS if name in mirror.files}
    for name, content in portable(settings, Voice(), "float32").items():
        (model / name).write_bytes(content)
    carried = Carried(url=mirror.index.url, entry=mirror.chain[-1])
    place_in(model, CARRIED).write_bytes(carried.model_dump_json(indent=2).encode())
    (folder / RECIPE).write_bytes(tomlkit.dumps(_recipe(mirror, model.name, data)).encode())
    return model / WEIGHTS


def _recipe(mirror: Mirror, model_name: str, data: list[str]) -> dict[str, Any]:
    plan, left = mirror.plan, mirror.entries[-1].tokens_left
    model: dict[str, Any] = {"pretrained": model_name}
    if plan.export_precision not in (None, "float32"):  # The folder's own is float32.
        model["export_precision"] = plan.export_precision
    if lora := plan.blueprint.lora:
        # Rounding the merged model to four bits again would lose much of what was learnt.
        model["lora"] = lora.model_dump(exclude={"base_bits"}, exclude_none=True)
    elif layers := plan.blueprint.frozen_layers:
        model["frozen_layers"] = layers
    training = {"batch": plan.batch, "learning_rate": plan.learning_rate, "seed": plan.seed}
    return {
        "name": mirror.index.name[:MAX_NAME_LENGTH],
        "model": model,
        "data": {"files": data} | ({"context": plan.context} if plan.tokenizer else {}),
        "training": training | ({"tokens": left} if left else {}),
        "method": plan.method.model_dump(mode="json", exclude_none=True),
    }

"""The files of a published folder, which plain `transformers` and `peft` load."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from barnraise.codecs.frame import Shapes
from barnraise.data.corpus import Corpus
from barnraise.data.pretrained import Pretrained
from barnraise.models.assembling import lora_config, stores_transposed
from barnraise.models.building import Model, library_config
from barnraise.models.four_bit import FourBitLinear, packed_layers
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import Tensors, save_weights
from barnraise.protocol.architectures import Vit
from barnraise.protocol.blueprint import Blueprint
from barnraise.protocol.manifest import ADAPTER_CONFIG, adapter_name
from barnraise.protocol.plan import Plan
from barnraise.protocol.shading import WHITE, Shading

_DOWN, _UP = ".lora_A.default.weight", ".lora_B.default.weight"
_BILINEAR = 2


def companion_files(model: Model, corpus: Corpus, start: Pretrained | None) -> dict[str, bytes]:
    """Those that are the same for all of a run's versions."""
    plan, voice = corpus.plan, corpus.voice
    files = {name: path.read_bytes() for name, path in start.files.items()} if start else {}
    config = library_config(plan.architecture)
    config.update({"architectures": [type(model).__name__], "dtype": "float32"})
    if isinstance(plan.architecture, Vit):
        config.id2label = dict(enumerate(corpus.labels))
        config.label2id = {label: number for number, label in enumerate(corpus.labels)}
        files["preprocessor_config.json"] = _json(_processor(plan.architecture, plan.shading))
    elif start:
        config.update(start.token_ids)
    else:
        assert corpus.tokenizer
        config.update({"eos_token_id": voice.stops or None})
        files["tokenizer.json"] = corpus.tokenizer.read_bytes()
        files["tokenizer_config.json"] = _json(
            {
                "tokenizer_class": "PreTrainedTokenizerFast",
                "clean_up_tokenization_spaces": False,
                "model_input_names": ["input_ids", "attention_mask"],
            }
        )
    if plan.kind == "chat":
        files["chat_template.jinja"] = voice.template.encode()
    if plan.blueprint.lora:
        files[ADAPTER_CONFIG] = _adapter_config(plan)
    return {"config.json": config.to_json_string().encode()} | files


def save_adapter(trained: Tensors, path: Path) -> None:
    save_weights({adapter_name(name): tensor for name, tensor in trained.items()}, path)


class Merged(Mapping[str, Tensor]):
    """The whole model that a base and a version make, one float32 tensor at a time."""

    def __init__(self, blueprint: Blueprint, base: TensorFile | None, trained: TensorFile) -> None:
        self._base, self._trained = base, trained
        self._scale = blueprint.lora.scale if blueprint.lora else 0.0
        self._transposed = stores_transposed(blueprint.architecture)
        self._packed = {f"{layer}.weight": layer for layer in packed_layers(base)} if base else {}
        stored = {**(base.shapes if base else {}), **trained.shapes}
        parts = (_DOWN, _UP, *FourBitLinear.STORED)
        shapes = {name: shape for name, shape in stored.items() if not name.endswith(parts)}
        self.shapes: Shapes = shapes | {n: tuple(self._frozen(n).shape) for n in self._packed}

    def __getitem__(self, name: str) -> Tensor:
        if name in self._trained:
            return self._trained[name]
        tensor, layer = self._frozen(name), name.removesuffix(".weight")
        if layer + _DOWN in self._trained:
            change = self._scale * self._trained[layer + _UP] @ self._trained[layer + _DOWN]
            return tensor + (change.T if self._transposed else change)
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)

    def _frozen(self, name: str) -> Tensor:
        assert self._base
        if name not in self._packed:
            return self._base[name].float()
        matrix = FourBitLinear(self._base, self._packed[name]).unpacked()
        return matrix.T if self._transposed else matrix


def _adapter_config(plan: Plan) -> bytes:
    """Only the keys that every version of peft knows."""
    assert plan.origin
    config, classifies = lora_config(plan.blueprint), plan.blueprint.classifies
    return _json(
        {
            "peft_type": "LORA",
            "task_type": None if classifies else "CAUSAL_LM",
            "base_model_name_or_path": plan.origin.name,
            "revision": plan.origin.commit or None,
            "r": config.r,
            "lora_alpha": config.lora_alpha,
            "target_modules": plan.blueprint.targets,
            "fan_in_fan_out": config.fan_in_fan_out,
            "modules_to_save": ["classifier"] if classifies else None,
            "inference_mode": True,
        }
    )


def _processor(model: Vit, shading: Shading) -> dict[str, Any]:
    """A model of deep pictures takes their own values, so the scale goes into the usual keys."""
    black, white = shading.levels if shading.levels and shading.only_deep else (0, WHITE)
    return {
        "image_processor_type": "ViTImageProcessor",
        "size": {"height": model.image_size, "width": model.image_size},
        "resample": _BILINEAR,
        "do_convert_rgb": True,
        "rescale_factor": 1 / (white - black),
        "image_mean": [mean + black / (white - black) for mean in model.image_mean],
        "image_std": model.image_std,
        "deep_black_and_white": shading.levels,
        "transparent_background": shading.background,
    }


def _json(table: dict[str, Any]) -> bytes:
    return json.dumps(table, indent=2).encode()

"""The files that stand beside `model.safetensors` in a published folder."""

import copy
import json

from barnraise.models.building import Model


def companion_files(model: Model, tokenizer_json: bytes) -> dict[str, bytes]:
    config = copy.deepcopy(model.config)
    config.architectures = [type(model).__name__]
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    return {
        "config.json": config.to_json_string().encode(),
        "tokenizer.json": tokenizer_json,
        "tokenizer_config.json": json.dumps(tokenizer_config, indent=2).encode(),
    }

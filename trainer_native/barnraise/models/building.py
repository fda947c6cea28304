"""Building a model. `transformers` defines it; nothing here does."""

import threading
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel

from barnraise.protocol.architectures import Architecture

Model = PreTrainedModel

# Initialising draws from torch's one global generator, and `transformers` patches globals while
# it builds, so threads take turns.
_BUILDING = threading.Lock()


def library_config(architecture: Architecture) -> PreTrainedConfig:
    keys: dict[str, Any] = architecture.model_dump(exclude_none=True)
    if "rope_theta" in keys:
        keys["rope_parameters"] = {"rope_type": "default", "rope_theta": keys.pop("rope_theta")}
    if architecture.model_type == "gpt2":
        keys |= {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    config: PreTrainedConfig = AutoConfig.for_model(
        **keys, bos_token_id=None, eos_token_id=None, pad_token_id=None
    )
    return config


def build_model(architecture: Architecture, seed: int = 0) -> Model:
    """A freshly initialised float32 model on the CPU, with dropout off."""
    with _BUILDING, torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model: Model = AutoModelForCausalLM.from_config(
            library_config(architecture), dtype=torch.float32
        )
    model.eval()
    return model


def hidden_matrices(model: Model) -> list[str]:
    """The names of all matrices but the embeddings and the head."""
    tables = [module for module in model.modules() if isinstance(module, torch.nn.Embedding)]
    outer = {id(module.weight) for module in (*tables, model.get_output_embeddings())}
    return [name for name, p in model.named_parameters() if p.ndim == 2 and id(p) not in outer]

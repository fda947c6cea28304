"""This module tells llama.cpp each family's settings, and refuses those that it cannot follow."""

from typing import TYPE_CHECKING, Any, NoReturn

from barnraise.models.portable import flat_rope
from barnraise.protocol.architectures import FAMILIES, Architecture, Vit
from barnraise.protocol.architectures.classic import Gpt2, GptNeox
from barnraise.protocol.architectures.llama_like import (
    Gemma,
    Gemma2,
    Gemma3,
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
)
from barnraise.protocol.errors import Code, RefusedError

if TYPE_CHECKING:
    from gguf import GGUFWriter

LlamaLike = Llama | Mistral | Qwen2 | Qwen3 | Gemma | Gemma2 | Gemma3
Decoder = LlamaLike | GptNeox | Gpt2

_NAMES = {"mistral": "llama", "gemma3_text": "gemma3", "gpt_neox": "gptneox"}
_FULL_ATTENTION_EVERY = {"gemma2": 2, "gemma3_text": 6}
_LAYERS_OF_27B = {"gemma2": 46, "gemma3_text": 62}
_NO_CAP = 1e4
"""llama.cpp always caps Gemma 2's scores, and a cap this high changes none of them."""


def refuse(reason: str) -> NoReturn:
    raise RefusedError(
        Code.INVALID,
        f"This model has no GGUF form: {reason}. The ordinary export works in transformers.",
    )


def decoder_of(config: dict[str, Any]) -> tuple[Decoder, str]:
    """Return the architecture of a published config, and llama.cpp's name for its family."""
    stated = config | flat_rope(config.get("rope_parameters") or {})
    family = FAMILIES[stated["model_type"]]
    model = require_decoder(family(**{k: stated[k] for k in family.model_fields if k in stated}))
    return model, _NAMES.get(model.model_type, model.model_type)


def require_decoder(model: Architecture) -> Decoder:
    """Return the model as a decoder, or refuse it if llama.cpp would compute something else."""
    if isinstance(model, Vit):
        refuse("llama.cpp runs language models, and this one classifies pictures")
    keys = model.model_dump()
    used = keys.get("hidden_act") or keys.get("hidden_activation") or keys["activation_function"]
    fixed = "silu" if isinstance(model, Llama | Mistral | Qwen2 | Qwen3) else "gelu"
    if not used.startswith(fixed):
        refuse(f"llama.cpp gives every {model.model_type} the activation {fixed}, and not {used}")
    if isinstance(model, Qwen2) and head_width(model) * model.heads != model.width:
        refuse("llama.cpp needs a qwen2's head_dim to be hidden_size over num_attention_heads")
    if isinstance(model, Gemma | Gemma2) and not model.tie_word_embeddings:
        refuse(f"llama.cpp needs a {model.model_type}'s head to be its embeddings")
    if isinstance(model, Gemma2 | Gemma3):
        every = _FULL_ATTENTION_EVERY[model.model_type]
        for number, kind in enumerate(model.layer_types or (), 1):
            if (kind == "full_attention") != (number % every == 0):
                refuse(f"llama.cpp gives full attention to one layer in {every}, and no others")
    scaling = keys.get("rope_scaling") or {}
    if scaling.get("rope_type") == "llama3" and not isinstance(model, Llama | Mistral):
        refuse(f"llama.cpp has no llama3 scaling of positions for a {model.model_type}")
    return model


def head_width(model: Decoder) -> int:
    return getattr(model, "head_dim", None) or model.width // model.heads


def usable_context(model: Decoder) -> int:
    """Return the longest context in which llama.cpp computes the same model.

    It has no sliding window for Mistral, so that model is the same only within its window.
    """
    assert model.positions
    window = model.sliding_window if isinstance(model, Mistral) else None
    return min(model.positions, window or model.positions)


def query_factor(model: Decoder) -> float:
    """Return the factor by which the queries are scaled.

    llama.cpp does not read Gemma's scale of attention, so the queries make up for it.
    """
    if not isinstance(model, Gemma2 | Gemma3):
        return 1.0
    is_27b = model.layers == _LAYERS_OF_27B[model.model_type]
    assumed = model.width // model.heads if is_27b else head_width(model)
    return float((assumed / model.query_pre_attn_scalar) ** 0.5)


def describe_model(writer: "GGUFWriter", model: Decoder) -> None:
    writer.add_context_length(usable_context(model))
    writer.add_embedding_length(model.width)
    writer.add_block_count(model.layers)
    writer.add_head_count(model.heads)
    writer.add_vocab_size(model.outputs)
    if isinstance(model, Gpt2):
        writer.add_feed_forward_length(model.linears["mlp.c_fc"][1])
        writer.add_layer_norm_eps(model.layer_norm_epsilon)
        return
    writer.add_feed_forward_length(model.intermediate_size)
    _describe_positions(writer, model)
    if isinstance(model, GptNeox):
        writer.add_layer_norm_eps(model.layer_norm_eps)
        writer.add_parallel_residual(model.use_parallel_residual)
        return
    writer.add_head_count_kv(model.num_key_value_heads or model.heads)
    writer.add_key_length(head_width(model))
    writer.add_value_length(head_width(model))
    writer.add_layer_norm_rms_eps(model.rms_norm_eps)
    if isinstance(model, Gemma2 | Gemma3):
        writer.add_sliding_window(model.sliding_window)
        if cap := model.final_logit_softcapping or isinstance(model, Gemma2) * _NO_CAP:
            writer.add_final_logit_softcapping(cap)
    if isinstance(model, Gemma2):
        writer.add_attn_logit_softcapping(model.attn_logit_softcapping or _NO_CAP)
    if isinstance(model, Gemma3):
        writer.add_rope_freq_base_swa(model.rope_local_base_freq)


def _describe_positions(writer: "GGUFWriter", model: LlamaLike | GptNeox) -> None:
    from gguf import RopeScalingType

    share = model.partial_rotary_factor if isinstance(model, GptNeox) else 1
    writer.add_rope_dimension_count(int(head_width(model) * share))
    writer.add_rope_freq_base(model.rope_theta)
    if (scaling := model.rope_scaling) and scaling.rope_type != "llama3":  # That one is a tensor.
        writer.add_rope_scaling_type(RopeScalingType(scaling.rope_type))
        writer.add_rope_scaling_factor(scaling.factor)
        if scaling.original_max_position_embeddings:
            writer.add_rope_scaling_orig_ctx_len(scaling.original_max_position_embeddings)

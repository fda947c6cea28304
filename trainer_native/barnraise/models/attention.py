"""This module keeps a card's attention out of the kernel whose memory is quadratic in the context.

On CUDA, only flash attention and that plain kernel take heads that share their keys. Flash
attention needs 16 bits, and torch's builds for Windows lack it. With the keys repeated for each
head, the memory-efficient kernel serves instead.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward

_HAS_FLASH = torch.backends.cuda.is_flash_attention_available()


def install() -> None:
    AttentionInterface.register("sdpa", _attend)


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> tuple[Tensor, None]:
    # With a mask, `transformers` repeats the keys itself.
    if attention_mask is None and _cannot_share_keys(query):
        sharers = query.shape[1] // key.shape[1]  # Both are [rows, heads, tokens, width].
        key, value = repeat_kv(key, sharers), repeat_kv(value, sharers)
    return sdpa_attention_forward(module, query, key, value, attention_mask, **options)


def _cannot_share_keys(query: Tensor) -> bool:
    return query.is_cuda and not (_HAS_FLASH and torch.is_autocast_enabled("cuda"))

"""Measuring a model, and letting it write."""

from collections.abc import Iterable

import torch
from tokenizers import Tokenizer

from barnraise.data.shards import Rows, row_order
from barnraise.models.building import Model
from barnraise.training.loss import chunks, last_states, summed_loss

_BATCH_TOKENS = 1_024
_CHECK_TOKENS = 2_048
_SAMPLE_TOKENS = 200
_SAMPLE_WINDOW = 64
_SAMPLE_TEMPERATURE = 0.7


@torch.inference_mode()
def mean_loss(model: Model, shards: Iterable[Rows]) -> float:
    """Cross-entropy in nats a token."""
    total, targets = 0.0, 0
    for rows in shards:
        for batch in torch.from_numpy(rows).split(max(_BATCH_TOKENS // rows.shape[1], 1)):
            for chunk in chunks(model, last_states(model, batch), batch):
                total += summed_loss(model, *chunk).item()
            targets += batch[:, 1:].numel()
    return total / targets


def check_sample(shard: Rows) -> Rows:
    """The same few rows each time, on which a version is checked before it is published."""
    return shard[row_order(len(shard), 0)[: max(_CHECK_TOKENS // shard.shape[1], 1)]]


@torch.inference_mode()
def write_sample(model: Model, tokenizer: Tokenizer, context: int) -> str:
    """Text that follows a line break. The draws are fixed, so samples differ as models do."""
    draws = torch.Generator().manual_seed(0)
    tokens = tokenizer.encode("\n").ids
    known = tokenizer.get_vocab_size()
    for _ in range(_SAMPLE_TOKENS):
        window = torch.tensor([tokens[-min(context, _SAMPLE_WINDOW) :]])
        logits = model(input_ids=window, use_cache=False, logits_to_keep=1).logits
        chances = (logits[0, -1, :known] / _SAMPLE_TEMPERATURE).softmax(0)
        tokens.append(int(torch.multinomial(chances, 1, generator=draws)))
    text: str = tokenizer.decode(tokens)
    return text.replace("\0", "\ufffd").strip()

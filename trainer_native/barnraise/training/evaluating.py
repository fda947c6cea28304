"""Measuring a model, and letting it write."""

from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from tokenizers import Tokenizer

from barnraise.data.shards import Rows, read_shard, row_order
from barnraise.models.building import Model
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import load_into
from barnraise.protocol.limits import MAX_LOSS
from barnraise.protocol.work import Appraisal, Measures, Probe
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
            batch = batch.to(model.device)
            for chunk in chunks(model, last_states(model, batch), batch):
                total += summed_loss(model, *chunk).item()
            targets += batch[:, 1:].numel()
    return total / targets


def appraise(
    model: Model, task: Appraisal, context: int, locate: Callable[[str], Path]
) -> Measures:
    load_into(model, TensorFile(locate(task.weights.hash)))
    tokenizer = Tokenizer.from_file(str(locate(task.tokenizer.hash)))
    loss = mean_loss(model, (read_shard(locate(shard.hash)) for shard in task.shards))
    probes = {probe.id: probe_loss(model, tokenizer, context, probe) for probe in task.probes}
    return Measures(
        loss=min(MAX_LOSS, loss),
        sample=write_sample(model, tokenizer, context),
        probes={key: min(MAX_LOSS, value) for key, value in probes.items()},
    )


def check_sample(shard: Rows) -> Rows:
    """The same few rows each time, on which a version is checked before it is published."""
    return shard[row_order(len(shard), 0)[: max(_CHECK_TOKENS // shard.shape[1], 1)]]


@torch.inference_mode()
def probe_loss(model: Model, tokenizer: Tokenizer, context: int, probe: Probe) -> float:
    """Of the probe's text after its prompt, in nats a token. Near zero, the model writes it."""
    text = tokenizer.encode(probe.text).ids[:context]
    tokens = (tokenizer.encode(probe.prompt).ids + text)[-context - 1 :]
    row = torch.tensor([tokens], device=model.device)
    states = last_states(model, row)[-len(text) :]
    return summed_loss(model, states, row[0, -len(text) :]).item() / len(text)


@torch.inference_mode()
def write_sample(model: Model, tokenizer: Tokenizer, context: int) -> str:
    """Text that follows a line break. The draws are fixed, so samples differ as models do."""
    draws = torch.Generator().manual_seed(0)
    tokens = tokenizer.encode("\n").ids
    known = tokenizer.get_vocab_size()
    for _ in range(_SAMPLE_TOKENS):
        window = torch.tensor([tokens[-min(context, _SAMPLE_WINDOW) :]], device=model.device)
        logits = model(input_ids=window, use_cache=False, logits_to_keep=1).logits
        chances = (logits[0, -1, :known] / _SAMPLE_TEMPERATURE).softmax(0).cpu()
        tokens.append(int(torch.multinomial(chances, 1, generator=draws)))
    text: str = tokenizer.decode(tokens)
    return text.replace("\0", "\ufffd").strip()

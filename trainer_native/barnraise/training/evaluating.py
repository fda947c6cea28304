"""This module measures how well a model does."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer

from barnraise.data.shards import MUTED, Rows, read_shard, row_order
from barnraise.data.tokenizing import load_tokenizer
from barnraise.models.assembling import Locate
from barnraise.models.building import Model
from barnraise.protocol.limits import MAX_LOSS
from barnraise.protocol.plan import Plan
from barnraise.protocol.work import Appraisal, Measures, Probe
from barnraise.training.loss import Batch, chunks, last_states, logits_of, row_tokens
from barnraise.training.writing import write

_BATCH_TOKENS = 1_024
_CHECK_TOKENS = 2_048
_CHECK_OPERATIONS = 10**11
"""A version's check is limited to about this many operations.

Every round waits for the check, so a large model's check reads fewer tokens.
"""
_FEWEST_CHECK_PICTURES = 24


def mean_loss(model: Model, shards: Iterable[Rows]) -> float:
    """Return the cross-entropy in nats for each token that counts, or for each picture."""
    return _loss_and_accuracy(model, shards)[0]


@torch.inference_mode()
def row_losses(model: Model, rows: Rows) -> NDArray[np.float32]:
    """Return the loss of each row of text, summed over its tokens that count."""
    size, losses = max(_BATCH_TOKENS // rows.shape[1], 1), []
    for first in range(0, len(rows), size):
        batch = Batch.of(model, rows[first : first + size])
        counted = batch.counted(last_states(model, batch.inputs))
        losses += [
            torch.nn.functional.cross_entropy(logits_of(model, states), targets, reduction="none")
            for states, targets in chunks(model, counted, batch.targets)
        ]
    owners = np.nonzero(rows[:, 1:] < MUTED)[0]
    return np.bincount(owners, torch.cat(losses).cpu().numpy(), len(rows)).astype(np.float32)


def appraise(model: Model, task: Appraisal, context: int, locate: Locate) -> Measures:
    """Return the measures that an appraisal asks for. The model must hold the task's weights."""
    loss, accuracy = _loss_and_accuracy(model, (read_shard(locate(s.hash)) for s in task.shards))
    if not task.writing:
        return Measures(loss=min(MAX_LOSS, loss), accuracy=accuracy, samples=[], probes={})
    tokenizer = load_tokenizer(locate(task.writing.tokenizer.hash))
    probes = {probe.id: probe_loss(model, tokenizer, context, probe) for probe in task.probes}
    return Measures(
        loss=min(MAX_LOSS, loss),
        samples=write(model, tokenizer, context, task.writing),
        probes={key: min(MAX_LOSS, value) for key, value in probes.items()},
    )


def check_sample(shard: Rows, plan: Plan) -> Rows:
    """Return the few rows, the same each time, on which a version is checked before publishing."""
    tokens = min(_CHECK_TOKENS, _CHECK_OPERATIONS // (2 * plan.architecture.parameters))
    fewest = _FEWEST_CHECK_PICTURES if plan.blueprint.classifies else 1
    return shard[row_order(len(shard), 0)[: max(tokens // (plan.context + 1), fewest)]]


def probe_loss(model: Model, tokenizer: Tokenizer, context: int, probe: Probe) -> float:
    """Return the loss of the probe's text after its prompt, in nats a token.

    A loss near zero means that the model writes that text.
    """
    text = tokenizer.encode(probe.text, add_special_tokens=False).ids[:context]
    prompt = [token | MUTED for token in tokenizer.encode(probe.prompt).ids]
    return mean_loss(model, [np.array([(prompt + text)[-context - 1 :]])])


@torch.inference_mode()
def _loss_and_accuracy(model: Model, shards: Iterable[Rows]) -> tuple[float, float]:
    total, right, count = 0.0, 0, 0
    for rows in shards:
        size = max(_BATCH_TOKENS // row_tokens(model, rows), 1)
        for first in range(0, len(rows), size):
            batch = Batch.of(model, rows[first : first + size])
            counted = batch.counted(last_states(model, batch.inputs))
            for states, targets in chunks(model, counted, batch.targets):
                logits = logits_of(model, states)
                total += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
                right += int((logits.argmax(1) == targets).sum())
            count += len(batch.targets)
    return total / max(count, 1), right / max(count, 1)

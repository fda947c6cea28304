"""This module lets a model write, or name what is in a picture."""

from collections.abc import Iterator

import torch
from tokenizers import Tokenizer

from barnraise.data.shards import Rows
from barnraise.models.building import Model
from barnraise.protocol.limits import MAX_SAMPLE_LENGTH
from barnraise.protocol.work import Writing
from barnraise.training.loss import Batch, last_states, logits_of

_LONGEST_WINDOW = 2_048


def window_of(model: Model, context: int) -> int:
    """Return how many tokens a model sees as it writes."""
    return int(min(model.config.max_position_embeddings, max(context, _LONGEST_WINDOW)))


def write(model: Model, tokenizer: Tokenizer, context: int, task: Writing) -> list[str]:
    """Return what the model writes after each of the task's prompts.

    The draws follow the seed, so samples differ only as models do.
    """
    window, known = window_of(model, context), tokenizer.get_vocab_size()
    written = (list(_go_on(model, prompt, window, known, task)) for prompt in task.prompts)
    texts = (tokenizer.decode(tokens).replace("\0", "\ufffd").rstrip() for tokens in written)
    return [text.lstrip("\n")[:MAX_SAMPLE_LENGTH] for text in texts]


@torch.inference_mode()
def classify(model: Model, rows: Rows) -> list[float]:
    """Return the chance of each class, for the first picture."""
    states = last_states(model, Batch.of(model, rows).inputs)
    return logits_of(model, states)[0].softmax(0).nan_to_num().tolist()


@torch.inference_mode()
def _go_on(
    model: Model, prompt: list[int], window: int, known: int, task: Writing
) -> Iterator[int]:
    draws = torch.Generator().manual_seed(task.seed)
    seen, fresh, cache = prompt[-window:], prompt[-window:], None
    for _ in range(task.tokens):
        if len(seen) > window:  # The model knows no later positions.
            seen = fresh = seen[-(3 * window // 4) :]
            cache = None
        tokens = torch.tensor([fresh], device=model.device)
        output = model(input_ids=tokens, cache=cache, use_cache=True, logits_to_keep=1)
        logits, cache = output.logits[0, -1, :known].float().nan_to_num().cpu(), output.cache
        if task.temperature:
            chances = ((logits - logits.max()) / task.temperature).softmax(0)
            token = int(torch.multinomial(chances, 1, generator=draws))
        else:
            token = int(logits.argmax())
        if token in task.stops:
            return
        seen, fresh = [*seen, token], [token]
        yield token

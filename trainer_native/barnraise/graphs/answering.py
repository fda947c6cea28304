"""A playground's graph gives the next token's logits, or a picture's classes."""

import torch
from torch import Tensor
from transformers import DynamicCache

from barnraise.graphs.step import blank_pictures
from barnraise.graphs.tracing import export
from barnraise.models.building import Model
from barnraise.models.weights import Tensors
from barnraise.training.loss import last_states, logits_of, pixel_inputs


def classifying_graph(model: Model, base: Tensors) -> bytes:
    def classify(pictures: Tensor) -> dict[str, Tensor]:
        return {"logits": logits_of(model, last_states(model, pixel_inputs(model, pictures)))}

    return export(model, base, classify, {"pictures": blank_pictures(model, 1)}, training=False)


def writing_graph(model: Model, base: Tensors, window: int) -> bytes:
    """Return the graph that reads one token at a time, and gives the next token's logits.

    Its input `past` holds the output `memory` of each earlier token, with the newest last. So
    distances are right for layers that see only a sliding window, and shapes never change.
    """

    def read(token: Tensor, position: Tensor, past: Tensor) -> dict[str, Tensor]:
        cache = DynamicCache()
        # Each is [1, heads, tokens, width].
        for layer, (keys, values) in enumerate(past.permute(1, 2, 3, 0, 4).unsqueeze(2)):
            cache.update(keys, values, layer)
        seen = torch.arange(len(past), -1, -1) <= position
        states = model.base_model(
            input_ids=token,
            position_ids=position.long(),
            attention_mask=seen,
            cache=cache,
            use_cache=True,
        ).last_hidden_state
        return {"logits": logits_of(model, states[0]), "memory": _newest(cache)}

    token, position = (torch.zeros(1, 1, dtype=torch.int32) for _ in range(2))
    with torch.no_grad():
        model.base_model(input_ids=token, cache=(first := DynamicCache()), use_cache=True)
    past = torch.zeros(window - 1, *_newest(first).shape)
    inputs = {"token": token, "position": position, "past": past}
    return export(model, base, read, inputs, training=False)


def _newest(cache: DynamicCache) -> Tensor:
    """Return the newest token's cache entry, as [layers, keys and values, heads, width]."""
    return torch.stack(
        [torch.stack([keys[0, :, -1], values[0, :, -1]]) for keys, values, *_ in cache]
    )

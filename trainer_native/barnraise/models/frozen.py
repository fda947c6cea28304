"""These layers hold a frozen base as it was stored, and compute as though it were float32.

Widening 16 bits to 32 is exact, so it can wait until a matrix is used. No widened or narrowed copy
outlasts its product, which halves the memory of most bases.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from barnraise.coordination.memory import values_unpacked_at_once


def hold_base_as_stored(model: nn.Module) -> None:
    """Swap the frozen matrices' layers for those below, and make all other weights float32."""
    kept = set[Tensor]()
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear | Conv1D | nn.Embedding) and not layer.weight.requires_grad:
            kept.add(layer.weight)
            if isinstance(layer, nn.Embedding):
                model.set_submodule(name, FrozenEmbedding(layer))
            elif not isinstance(layer, FrozenLinear):
                transposed = isinstance(layer, Conv1D)
                model.set_submodule(name, FrozenLinear(layer.weight, layer.bias, transposed))
    for parameter in set(model.parameters()) - kept:
        widened = nn.Parameter(parameter.detach().float(), parameter.requires_grad)
        torch.utils.swap_tensors(parameter, widened)  # In place, so that what is tied stays so.


class FrozenEmbedding(nn.Embedding):
    def __init__(self, layer: nn.Embedding) -> None:
        super().__init__(layer.num_embeddings, layer.embedding_dim, device="meta")
        self.weight = layer.weight
        # Gemma's layer multiplies by this, after rounding it to its weights' precision.
        self.scalar_embed_scale: float = getattr(layer, "scalar_embed_scale", 1.0)

    def forward(self, tokens: Tensor) -> Tensor:
        return functional.embedding(tokens, self.weight).float() * self.scalar_embed_scale


class FrozenLinear(nn.Linear):
    def __init__(self, weight: Tensor, bias: Tensor | None, transposed: bool = False) -> None:
        """`transposed` says that `weight` is [inputs, outputs], as GPT-2 has it."""
        outputs, inputs = (weight.T if transposed else weight).shape
        super().__init__(inputs, outputs, bias=False, device="meta")
        self.weight, self.bias, self._transposed = weight, bias, transposed  # type: ignore[assignment]

    def unpacked(self, rows: slice = slice(None)) -> Tensor:
        """Return the given rows of the matrix, as [outputs, inputs]."""
        return (self.weight.T if self._transposed else self.weight)[rows]

    def slices(self) -> list[slice]:
        """Return the slices of rows that are converted together."""
        size = max(values_unpacked_at_once(not self.weight.is_cpu) // self.in_features, 1)
        return [slice(first, first + size) for first in range(0, self.out_features, size)]

    def forward(self, states: Tensor) -> Tensor:
        if torch.is_autocast_enabled(kind := states.device.type):
            states = states.to(torch.get_autocast_dtype(kind))
        if states.dtype == self.weight.dtype:
            return functional.linear(states, self.unpacked(), self.bias)
        product: Tensor = _Product.apply(states, self)  # type: ignore[no-untyped-call]
        return product if self.bias is None else product + self.bias.to(product.dtype)


class _Product(torch.autograd.Function):
    """This product converts the frozen matrix again in the backward pass.

    Otherwise every layer's converted copy would be kept until then.
    """

    @staticmethod
    def forward(context: Any, states: Tensor, layer: FrozenLinear) -> Tensor:
        context.layer = layer
        parts = [
            functional.linear(states, layer.unpacked(rows).to(states.dtype))
            for rows in layer.slices()
        ]
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        [gradient], layer = gradients, context.layer
        first, *others = layer.slices()
        total = gradient[..., first] @ layer.unpacked(first).to(gradient.dtype)
        for rows in others:  # Summed in float32, so that slices add no rounding of their own.
            total = total.float() + gradient[..., rows] @ layer.unpacked(rows).to(gradient.dtype)
        return total.to(gradient.dtype), None

"""A stage is some of a model's layers.

The model's own code runs them, with stand-ins for the other layers.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache

from barnraise.coordination.memory import Fit
from barnraise.models.assembling import assemble_part
from barnraise.models.building import Model
from barnraise.models.weights import Tensors
from barnraise.protocol.architectures import Architecture
from barnraise.protocol.blueprint import Blueprint
from barnraise.protocol.stages import Span
from barnraise.training.engine import Engine
from barnraise.training.loss import Inputs


class Stage:
    def __init__(
        self, blueprint: Blueprint, span: Span, base: Tensors | None, weights: Tensors, fit: Fit
    ) -> None:
        """`base` and `weights` may hold other stages' tensors too, which are never read."""
        self.span, self.architecture = span, blueprint.architecture
        self.is_first, self.is_last = span.first == 0, span.end == self.architecture.layers
        own = self.within(weights)
        source = own if base is None else self.within(base)
        model = assemble_part(blueprint, source, partial(_prune, span, self.is_last))
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name in own)
        self.engine = Engine(model, fit)
        self.engine.load(own)

    @property
    def model(self) -> Model:
        return self.engine.model

    def within(self, tensors: Tensors) -> Tensors:
        return Within(tensors, self.span, self.architecture)

    def owns(self, name: str) -> bool:
        return self.span.owns(name, self.architecture)

    def states_after(
        self, inputs: Inputs, before: Tensor | None, cache: Cache | None = None
    ) -> Tensor:
        """Run the stage's layers, and return their states as [rows, tokens, width].

        Any stage but the first takes the previous stage's states as `before`.
        """
        if before is not None:
            inputs = {"inputs_embeds": before} | {k: v for k, v in inputs.items() if "pos" in k}
        output = self.model.base_model(**inputs, cache=cache, use_cache=cache is not None)
        states: Tensor = output.last_hidden_state
        return states


class Within(Mapping[str, Tensor]):
    """This mapping shows only those of the given tensors that a stage needs."""

    def __init__(self, tensors: Tensors, span: Span, architecture: Architecture) -> None:
        self._tensors = tensors
        self._names = dict.fromkeys(name for name in tensors if span.holds(name, architecture))

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._names:
            raise KeyError(name)
        return self._tensors[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class _Passage(nn.Module):
    """A passage stands in for another stage's layer, and passes the states on unchanged."""

    def __init__(self, index: int) -> None:
        super().__init__()
        self._index = index

    def forward(self, states: Tensor, *given: Any, **named: Any) -> Tensor:
        # The model reads masks' sizes off the first layers' caches, so those must grow too.
        for cache in (each for each in (*given, *named.values()) if isinstance(each, Cache)):
            blank = states.new_zeros(len(states), 1, states.shape[1], 1)
            cache.update(blank, blank, self._index)
        return states


class _Blank(nn.Module):
    """A blank stands in for another stage's embeddings or head."""

    weight = None

    def forward(self, indices: Tensor) -> Tensor:
        return torch.zeros((), device=indices.device)


def _prune(span: Span, is_last: bool, model: Model) -> None:
    body, tokens = model.base_model, model.get_input_embeddings()
    head_is_embeddings = is_last and model.config.tie_word_embeddings
    for name, child in list(body.named_children()):
        if isinstance(child, nn.ModuleList):
            for index in set(range(len(child))) - set(range(span.first, span.end)):
                child[index] = _Passage(index)
        elif isinstance(child, nn.Embedding):
            if span.first and not (child is tokens and head_is_embeddings):
                setattr(body, name, _Blank())
        elif not is_last and list(child.parameters()):
            setattr(body, name, nn.Identity())  # The last norm.
    if not is_last:
        model.set_output_embeddings(_Blank())
        model.config.tie_word_embeddings = False

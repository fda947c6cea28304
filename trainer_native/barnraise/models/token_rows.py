"""This module trains a few tokens' rows of a frozen base's embeddings and head, beside an adapter.

Many bases hold tokens for chats that they never saw, with rows that are zero or all alike. An
adapter in the layers cannot tell such a token from its likes, so it could never end a turn.
"""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from barnraise.models.building import Model
from barnraise.models.weights import Tensors
from barnraise.protocol.blueprint import MAX_TOKEN_ROWS, TOKEN_TABLES, Blueprint

_ALIKE_COSINE = 0.98
_FAINT_SHARE = 0.1
_ROWS_AT_ONCE = 8_192


def unlearnt(base: Tensors, markers: Sequence[int], new_stops: Collection[int]) -> list[int]:
    """Return the `markers` that are new as stops, or that have no distinct rows in the base."""
    found, tokens = set(new_stops), torch.tensor(markers, dtype=torch.long)
    for name in base:
        if markers and name.removesuffix(".weight").endswith((*TOKEN_TABLES, "lm_head")):
            found.update(tokens[_lack_own_rows(base[name], tokens)].tolist())
    return sorted([token for token in markers if token in found][:MAX_TOKEN_ROWS])


def _lack_own_rows(table: Tensor, tokens: Tensor) -> Tensor:
    directions = functional.normalize(table[tokens].float())  # [tokens, width]
    likes, lengths = torch.zeros(len(tokens)), []
    for rows in table.split(_ROWS_AT_ONCE):
        likes += (functional.normalize(rows.float()) @ directions.T > _ALIKE_COSINE).sum(0)
        lengths.append(rows.float().norm(dim=1))
    length = torch.cat(lengths)
    lacking: Tensor = (likes > 1) | (length[tokens] < _FAINT_SHARE * length.median())
    return lacking


def add_token_rows(model: Model, blueprint: Blueprint) -> Model:
    """Add the blueprint's trained token rows to the model's embeddings and head.

    The model's layers must not be swapped afterwards. A stage may lack either table.
    """
    if not blueprint.token_rows:
        return model
    rows = None
    for table in (model.get_input_embeddings(), model.get_output_embeddings()):
        if isinstance(table, nn.Embedding | nn.Linear):
            if rows is None or not model.config.tie_word_embeddings:
                rows = TokenRows(table.weight, blueprint.token_rows)
            table.token_adapter = rows
            is_head = isinstance(table, nn.Linear)
            table.register_forward_hook(_score_rows if is_head else _embed_rows)
    return model


class TokenRows(nn.Module):
    """These trained rows stand in for some of a frozen table's own.

    The names are peft's, so that peft loads the rows as they are.
    """

    def __init__(self, table: Tensor, tokens: list[int]) -> None:
        super().__init__()
        self._tokens = tokens
        self.trainable_tokens_delta = nn.Parameter(self.rows_of(table.detach()))

    def rows_of(self, table: Tensor) -> Tensor:
        return torch.stack([table[token] for token in self._tokens]).float()

    def found_in(self, tokens: Tensor) -> Tensor:
        """Return a tensor of the shape [..., rows], with a one where a token is that row's."""
        return torch.stack([tokens == token for token in self._tokens], -1).float()

    def change_to(self, table: Tensor) -> Tensor:
        """Return the trained rows less the table's own, as [rows, width].

        Adding a product of this change spares a copy of the table, and spares a browser a scatter.
        """
        return self.trainable_tokens_delta - self.rows_of(table)


def _embed_rows(table: Any, inputs: tuple[Tensor], states: Tensor) -> Tensor:
    rows: TokenRows = table.token_adapter
    scale: float = getattr(table, "scalar_embed_scale", 1.0)
    return states + rows.found_in(inputs[0]) @ (scale * rows.change_to(table.weight))


def _score_rows(head: Any, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
    rows: TokenRows = head.token_adapter
    states, outputs = inputs[0].reshape(-1, head.in_features), head.out_features
    changes = states @ rows.change_to(head.weight).T  # [tokens, rows]
    places = rows.found_in(torch.arange(outputs, device=logits.device))  # [vocabulary, rows]
    return torch.addmm(logits.reshape(-1, outputs), changes, places.T).view(logits.shape)

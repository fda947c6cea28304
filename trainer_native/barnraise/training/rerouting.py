"""This module refits a router, by how well each path does on a sample of the training rows."""

from collections.abc import Iterable

import numpy as np

from barnraise.data.clustering import improved
from barnraise.data.routing import Router, past_the_prefix
from barnraise.data.shards import Rows
from barnraise.models.building import Model
from barnraise.models.weights import Tensors, load_into
from barnraise.protocol.plan import Plan
from barnraise.training.evaluating import row_losses

_MOST_OPERATIONS = 10**13
_MOST_OF_BUDGET = 0.1
"""Rerouting may read this share of the run's tokens.

Reading a token is a third of the work of training on it.
"""
_FEWEST_ROWS_A_PATH = 16


def reroute(
    router: Router, sample: Rows, plan: Plan, model: Model, paths: Iterable[Tensors]
) -> Router | None:
    """Return a better router, or None if the old one stands.

    `model` takes each path's weights in turn.
    """
    affordable = _MOST_OPERATIONS / (2 * plan.architecture.parameters)
    tokens = min(affordable, _MOST_OF_BUDGET * plan.tokens) / router.choices
    rows = sample[: max(int(tokens) // plan.context, _FEWEST_ROWS_A_PATH * router.choices)]
    losses = []
    for weights in paths:
        load_into(model, weights)
        losses.append(row_losses(model, past_the_prefix(rows, router.prefix)))
    return improved(router, rows, np.stack(losses, 1))

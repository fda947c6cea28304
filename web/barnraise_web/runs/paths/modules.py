"""This module saves modules' new weights, under the lock of the path whose round moved them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from django.db import transaction

from barnraise.protocol.messages import Blob
from barnraise_web.infra import jobs
from barnraise_web.runs.models import Module


@dataclass(frozen=True)
class Move:
    module: Module
    """This field holds the module as the merge read it."""
    weights: Blob


def advance(moves: Sequence[Move]) -> None:
    """Give each module its new weights.

    If another path has moved one of the modules meanwhile, the merge is done again.
    """
    for move in moves:  # By level, so that no two paths wait for each other.
        old = move.module
        unmoved = Module.objects.filter(pk=old.pk, rounds=old.rounds)
        if not unmoved.update(rounds=old.rounds + 1, **dict(move.weights)):
            raise jobs.NotYetError(0)
        transaction.on_commit(partial(_forget, old), robust=True)


def _forget(old: Module) -> None:
    """Delete a module's old weights, unless the mixture still uses them.

    A level's modules all begin as one blob.
    """
    mixture = old.mixture
    if (
        not mixture.modules.filter(hash=old.hash).exists()
        and old.hash != mixture.newest.weights_hash
    ):
        mixture.store.delete(old.hash)

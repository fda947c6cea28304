"""This module assembles the folder of a model of paths.

The folder holds the model's modules, its router, and the index that joins them.
"""

from functools import cached_property

from barnraise.coordination.states import RoundState
from barnraise.data.routes import ROUTER, TOKENIZER, Routes
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import FileInfo, ModelFiles, RunState
from barnraise_web.exports.card import Card
from barnraise_web.exports.folder import BASE, published, route_to, routed_texts, usage_of
from barnraise_web.runs.models import Run, Version
from barnraise_web.runs.paths.selectors import paths_of, rounds_in
from barnraise_web.runs.selectors.lineage import taint_of_mixture
from barnraise_web.runs.selectors.overview import Overview
from barnraise_web.runs.selectors.progress import newest_round, pending_leases


class MixtureCard(Card):
    library = "barnraise"

    @cached_property
    def taint(self) -> str:
        return taint_of_mixture(self.run)

    @property
    def build(self) -> str:
        return f"model of {self.run.path_count} paths, each a {super().build}"

    @property
    def has_adapter(self) -> bool:
        return False

    @property
    def usage(self) -> str:
        return usage_of(f"barnraise export {self.url} model")

    @cached_property
    def ancestry(self) -> list[Version]:
        return [path.newest for path in self.run.parts]


def folder_of_mixture(mixture: Run, site_url: str, version: int | None = None) -> ModelFiles:
    if version is not None or not mixture.head_id or mixture.state == RunState.RUNNING:
        raise RefusedError(
            Code.WRONG_STATE,
            "Only a mixture's newest modules are kept, so it can be downloaded once it has ended "
            "or is paused, and by no version. Each path is a run whose checkpoints you can export.",
        )
    if mixture.state == RunState.PAUSED and any(map(_may_still_move, mixture.parts)):
        reason = "Work from before the pause is still coming in. Try again in a moment."
        raise RefusedError(Code.WRONG_STATE, reason)
    levels, modules = paths_of(mixture), list(mixture.modules.all())
    named = {(module.level, module.number): f"{module}.safetensors" for module in modules}
    blobs = {named[module.level, module.number]: module.blob for module in modules}
    blobs |= {ROUTER: mixture.routing.router, TOKENIZER: mixture.companions[TOKENIZER]}
    if origin := mixture.plan.blueprint.base and mixture.plan.origin:
        blobs[BASE] = origin.weights
    routes = [
        route_to(
            path,
            levels.name_of(path.path),
            [named[pair] for pair in enumerate(levels.modules_of(path.path))],
        )
        for path in mixture.parts
    ]
    hashes = {name: blob.hash for name, blob in blobs.items()}
    index = Routes(routes=routes, base=BASE if origin else None, files=hashes)
    number = rounds_in(modules) + mixture.routing.reroutings
    card = MixtureCard(_version_of(mixture, number, index.hash), site_url)
    files = [FileInfo(name=name, hash=blob.hash, size=blob.size) for name, blob in blobs.items()]
    return published(card, files, routed_texts(card, index))


def _version_of(mixture: Run, number: int, index_hash: str) -> Version:
    """Return a version that stands for the mixture as it is now, and is never saved.

    A mixture's only stored version is its version 0.
    """
    evaluation = (
        Overview([mixture]).evaluation(mixture) if mixture.state == RunState.FINISHED else None
    )
    return Version(
        run=mixture,
        number=number,
        hash=index_hash,
        held_out_loss=evaluation.loss if evaluation else None,
        training_seconds=mixture.training_seconds,
        created_at=max(path.newest.created_at for path in mixture.parts),
    )


def _may_still_move(path: Run) -> bool:
    last = newest_round(path)
    is_awaited = last.state == RoundState.OPEN and bool(pending_leases(path, last))
    return is_awaited or last.state == RoundState.MERGING

"""Merging a closed round into the next version, or going back if the result has diverged."""

from pathlib import Path

from barnraise.codecs.frame import Frame, FrameWriter
from barnraise.coordination.divergence import judge
from barnraise.coordination.states import RoundState
from barnraise.data.shards import read_shard
from barnraise.models.assembling import assemble
from barnraise.models.building import Model
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import Tensors, load_into, save_weights
from barnraise.training.evaluating import check_sample, mean_loss
from barnraise.training.merging import VersionFiles
from barnraise.training.restoring import Summed
from barnraise_web.aggregation.healing import healed_weights
from barnraise_web.aggregation.slicing import forget_slices, merge_into
from barnraise_web.aggregation.storing import store_version
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import scratch_folder
from barnraise_web.runs.models import Round, Run, Version
from barnraise_web.runs.selectors.versions import recent_losses, sum_for
from barnraise_web.runs.services.rounds import conclude

_spare: dict[str, Model] = {}
"""The last model that was built, by its blueprint. Merges take turns, so they can share it."""


# One at a time, because each run was admitted on the promise of the site's whole memory limit.
@jobs.handler("merge", at_once=1)
def merge_round(round_id: str) -> None:
    closed = Round.objects.select_related("run", "start").get(pk=round_id)
    if closed.state != RoundState.MERGING:
        return
    run, start = closed.run, closed.start
    if closed.heal:
        conclude(closed, _healed(run, healed_weights(closed.heal, start)))
        return
    with scratch_folder() as folder:
        result = VersionFiles(folder / "weights", folder / "state")
        patch = merge_into(closed, result)
        loss = _check_loss(run, result.weights)
        if rollback := judge(loss, recent_losses(run, start), start.position):
            version = _restored(closed, rollback.to, result.weights)
        else:
            version = store_version(run, result, loss, patch)
    conclude(closed, version, rollback)
    forget_slices(closed)


def _check_loss(run: Run, weights: Path) -> float:
    if (key := run.plan.blueprint.model_dump_json()) not in _spare:
        _spare.clear()
        _spare[key] = assemble(run.plan.blueprint, run.store.path)
    model = _spare[key]
    load_into(model, TensorFile(weights))
    held_out = read_shard(run.store.path(run.shards.filter(held_out=True)[0].hash))
    return mean_loss(model, [check_sample(held_out, run.plan)])


def _restored(closed: Round, number: int, path: Path) -> Version:
    """That version's weights, with no momentum and no carried error."""
    run, shapes = closed.run, closed.run.tensor_shapes
    parts = sum_for(run, number)
    assert parts.checkpoint
    patches = [Frame(run.store.path(patch.hash), shapes) for patch in parts.applied]
    weights = Summed(TensorFile(run.store.path(parts.checkpoint.hash)), patches)
    # If devices hold those weights already, an empty patch spares them the checkpoint.
    held = number == closed.start.number
    patch = FrameWriter(shapes, closed.outer_step.codec).finish() if held else b""
    save_weights(weights, path, shapes)
    return store_version(run, VersionFiles(path), run.versions.get(number=number).check_loss, patch)


def _healed(run: Run, weights: Tensors) -> Version:
    with scratch_folder() as folder:
        save_weights(weights, path := folder / "weights", run.tensor_shapes)
        return store_version(run, VersionFiles(path), _check_loss(run, path))

"""This module merges finished fine-tunes into one model.

It measures the result, and each fine-tune, on every fine-tune's held-out data.
"""

import math
from collections.abc import Sequence
from statistics import mean

from django.forms import model_to_dict

from barnraise.coordination.divergence import why_unsound
from barnraise.models.tensor_files import TensorFile
from barnraise.protocol.resources import Comparison, RunState
from barnraise.training.blending import write_blend
from barnraise.training.merging import VersionFiles
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import scratch_folder
from barnraise_web.jobs.exporting import inherited_files, whole_model
from barnraise_web.jobs.measuring import is_finite, loss_on
from barnraise_web.jobs.storing import store_version
from barnraise_web.runs.models import Preparation, Run, Shard, Version
from barnraise_web.runs.services import lifecycle


@jobs.handler("blend", at_once=1, give_up=lifecycle.give_up)
def blend(run_id: str) -> None:
    run = Run.objects.get(pk=run_id)
    if run.state != RunState.PREPARING or not (asked := run.comparison):
        return
    assert run.plan.origin
    by_run = {version.run_id: version for version in run.blended_from.select_related("run")}
    parts = [by_run[part.run] for part in asked.parts]
    lead = next(part.run for part in parts if part.run.plan.kind == run.plan.kind)
    companions = [file for file in lead.companion_files if not file["name"].startswith("adapter/")]
    for blob in (run.plan.origin.weights.hash, *(file["hash"] for file in companions)):
        run.store.adopt(lead.store, blob)
    held_out = [_held_out(run, part.run) for part in parts]
    wholes = [(whole_model(v), part.weight) for v, part in zip(parts, asked.parts, strict=True)]
    base, shapes = TensorFile(run.store.path(run.plan.origin.weights.hash)), wholes[0][0].shapes
    with scratch_folder() as folder:
        write_blend(base, wholes, shapes, folder / "weights")
        finite = is_finite(folder / "weights")
        first = store_version(run, VersionFiles(folder / "weights"), 0)
    comparison = Comparison(
        losses=_losses(run, first, held_out),
        parts=[
            part.model_copy(update={"losses": _losses(run, version, held_out)})
            for version, part in zip(parts, asked.parts, strict=True)
        ],
    )
    first.check_loss = mean(comparison.losses) if finite else math.nan
    worst = max(mean(part.losses) for part in comparison.parts)
    if reason := why_unsound(first.check_loss, worst):
        lifecycle.fail(run.pk, f"These models do not merge well with these weights: {reason}.")
        return
    preparation = Preparation(
        run=run,
        **model_to_dict(lead.preparation, ["voice_data", "prompts_data", "labels"]),
    )
    lifecycle.start(
        preparation,
        list({shard.hash: shard for shards in held_out for shard in shards}.values()),
        first,
        shapes=shapes,
        companion_files=inherited_files(run, companions, preparation.voice),
        comparison_data=comparison.model_dump(),
    )


def _held_out(run: Run, part: Run) -> list[Shard]:
    shards = part.shards.filter(held_out=True)
    for shard in shards:
        run.store.adopt(part.store, shard.hash)
    return [Shard(run=run, **model_to_dict(shard, exclude=["id", "run"])) for shard in shards]


def _losses(run: Run, model: Version, held_out: Sequence[Sequence[Shard]]) -> list[float]:
    """Return the loss of a part or of the blend on each set of shards in the blend's store."""
    return [loss_on(model, run, shards) for shards in held_out]

"""Merging a checkpoint into its run's base, for download."""

from barnraise.models.export import Merged, save_adapter
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import save_weights, weights_hash
from barnraise.protocol.manifest import ADAPTER_WEIGHTS, WEIGHTS
from barnraise.protocol.resources import FileInfo
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import scratch_folder
from barnraise_web.runs.models import Version
from barnraise_web.runs.services.exports import record_export


@jobs.handler("export", at_once=1)
def export(version_id: str) -> None:
    checkpoint = Version.objects.select_related("run").get(pk=version_id)
    if checkpoint.exported_files:
        return
    run, merged = checkpoint.run, whole_model(checkpoint)
    with scratch_folder() as folder:
        save_weights(merged, path := folder / "weights", merged.shapes)
        tensors_hash = weights_hash(TensorFile(path))
        files = [FileInfo(name=WEIGHTS, **dict(run.store.take(path)))]
        if run.plan.blueprint.lora:
            save_adapter(TensorFile(run.store.path(checkpoint.weights_hash)), path)
            files.append(FileInfo(name=ADAPTER_WEIGHTS, **dict(run.store.take(path))))
    record_export(checkpoint, files, tensors_hash)


def whole_model(checkpoint: Version) -> Merged:
    store, blueprint = checkpoint.run.store, checkpoint.run.plan.blueprint
    base = TensorFile(store.path(blueprint.base.hash)) if blueprint.base else None
    return Merged(blueprint, base, TensorFile(store.path(checkpoint.weights_hash)))

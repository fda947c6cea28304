"""This module makes the files of a checkpoint's download."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from barnraise.data.pretrained import Voice
from barnraise.data.routes import TOKENIZER
from barnraise.models.export import Merged, save_adapter, save_published
from barnraise.models.importing import link_or_copy
from barnraise.models.portable import SETTINGS, portable
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import weights_hash
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.exports import GGUF, MODELFILE, Precision
from barnraise.protocol.manifest import ADAPTER_WEIGHTS
from barnraise.protocol.resources import FileInfo
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import scratch_folder
from barnraise_web.infra.children import call
from barnraise_web.jobs import children
from barnraise_web.runs.models import Preparation, Run, Version
from barnraise_web.runs.selectors.versions import exported, stored_files
from barnraise_web.runs.services.exports import needs_export, record_export
from barnraise_web.runs.services.locking import announce

_CONVERTING_SECONDS, _READING_SECONDS = 2 * 3_600, 60


@jobs.handler("export", at_once=1)
def export(version_id: str) -> None:
    checkpoint = Version.objects.select_related("run").get(pk=version_id)
    if not needs_export(checkpoint):
        return
    run = checkpoint.run
    merged = whole_model(checkpoint, run.plan.export_precision or "float32")
    with scratch_folder() as folder:
        names = save_published(run.plan, merged, folder)
        files = [FileInfo(name=name, **dict(run.store.take(folder / name))) for name in names]
        if run.plan.blueprint.lora:
            trained = TensorFile(run.store.path(checkpoint.weights_hash))
            save_adapter(trained, path := folder / "adapter")
            files.append(FileInfo(name=ADAPTER_WEIGHTS, **dict(run.store.take(path))))
    record_export(checkpoint, files, weights_hash(merged))


def _give_up_converting(version_id: str) -> None:
    """Refresh the run's page, which then offers to make the GGUF file again."""
    announce(Version.objects.get(pk=version_id).run)


@jobs.handler("gguf", at_once=1, give_up=_give_up_converting)
def convert(version_id: str) -> None:
    export(version_id)
    checkpoint = Version.objects.select_related("run").get(pk=version_id)
    if exported(checkpoint, as_gguf=True):
        return
    run = checkpoint.run
    with scratch_folder() as source, scratch_folder() as target:
        for file in stored_files(checkpoint):
            if "/" not in file.name:
                link_or_copy(run.store.path(file.hash), source / file.name)
        request = children.GgufRequest(name=run.name, source=source, target=target)
        try:
            call(children.make_gguf, request, _CONVERTING_SECONDS)
        except RefusedError as refusal:
            if refusal.code != Code.INVALID:  # The fault is not the model's, so it is tried again.
                raise
            Preparation.objects.filter(run=run).update(gguf_refusal=refusal.reason)
            announce(run)
            return
        files = [FileInfo(name=n, **dict(run.store.take(target / n))) for n in (GGUF, MODELFILE)]
    record_export(checkpoint, files)


@jobs.handler("stops", at_once=1)
def find_stops(run_id: str) -> None:
    """Find and store the tokens with which a run's chat answers end.

    This is for a run that was stored knowing only the tokens with which its base ends.
    """
    run = Run.objects.get(pk=run_id)
    tokenizer = run.store.path(run.companions[TOKENIZER].hash)
    request = children.SpellerRequest(tokenizer=tokenizer, voice=run.preparation.voice, chat=True)
    with suppress(RefusedError):  # Then its playground cannot read the template either.
        voice = call(children.find_stops, request, _READING_SECONDS)
        Preparation.objects.filter(run=run).update(voice_data=voice.model_dump())


def whole_model(checkpoint: Version, precision: Precision = "float32") -> Merged:
    store, blueprint = checkpoint.run.store, checkpoint.run.plan.blueprint
    base = TensorFile(store.path(blueprint.base.hash)) if blueprint.base else None
    return Merged(blueprint, base, TensorFile(store.path(checkpoint.weights_hash)), precision)


def inherited_files(heir: Run, files: Sequence[dict[str, Any]], voice: Voice) -> list[Any]:
    """Return the heir's companion files, with their settings rewritten as a new run's would be.

    The files must be in the heir's store. A run's own files never change, since its log is signed
    with their hashes.
    """
    named = {file["name"]: file for file in files}
    settings = {name: heir.store.read(named[name]["hash"]) for name in SETTINGS if name in named}
    for name, content in portable(settings, voice, heir.plan.export_precision or "float32").items():
        named[name] = {"name": name, **dict(heir.store.put([content]))}
    return list(named.values())

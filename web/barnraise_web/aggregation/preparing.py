"""From uploads and a plan to shards and version 0."""

import os
from pathlib import Path

from django.conf import settings

from barnraise.codecs.frame import max_frame_bytes, shapes_of
from barnraise.coordination.position import Position
from barnraise.coordination.settings import choose_settings
from barnraise.data.corpus import Corpus, Source
from barnraise.data.shards import read_shard
from barnraise.models.building import build_model, hidden_matrices
from barnraise.models.export import companion_files
from barnraise.models.weights import save_weights
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import RunState
from barnraise.training.evaluating import check_sample, mean_loss
from barnraise.training.merging import VersionFiles
from barnraise_web.aggregation import corpus_child
from barnraise_web.aggregation.storing import store_version
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import scratch_folder
from barnraise_web.infra.children import run_module
from barnraise_web.runs.models import Run, Shard
from barnraise_web.runs.services import lifecycle

_MAX_READING_SECONDS = 4 * 3_600


@jobs.handler("prepare", at_once=2)
def prepare(run_id: str) -> None:
    run = Run.objects.get(pk=run_id)
    if run.state != RunState.PREPARING:
        return
    with scratch_folder() as folder:
        try:
            corpus = _read_uploads(run, folder)
        except RefusedError as refusal:
            lifecycle.fail(run.pk, refusal.reason)
        else:
            _start(run, corpus, folder)


def _read_uploads(run: Run, folder: Path) -> Corpus:
    files = lifecycle.files_named(run.project, run.recipe["data"]["files"])
    request = corpus_child.Request(
        parent_pid=os.getpid(),
        sources=[Source(name=file.name, path=run.project.store.path(file.hash)) for file in files],
        plan=run.plan,
        folder=folder,
    )
    answer = corpus_child.Answer.model_validate_json(
        run_module(
            corpus_child.__name__,
            request.model_dump_json(),
            _MAX_READING_SECONDS,
            settings.WORK_MEMORY_BYTES,
            lambda: Run.objects.filter(pk=run.pk, state=RunState.PREPARING).exists(),
        )
    )
    if not answer.corpus:
        raise RefusedError(Code.BAD_DATA, answer.refusal)
    return answer.corpus


def _start(run: Run, corpus: Corpus, folder: Path) -> None:
    held_out_rows = read_shard(corpus.held_out[0].path)
    shards = [
        Shard(
            run=run,
            held_out=held_out,
            rows=file.rows,
            place=place,
            **dict(run.store.take(file.path)),
        )
        for held_out, files in ((False, corpus.training), (True, corpus.held_out))
        for place, file in enumerate(files)
    ]
    model = build_model(run.plan.architecture, run.plan.seed)
    weights = dict(model.named_parameters())
    save_weights(weights, folder / "weights")
    codec = choose_settings(run.plan, Position(), []).codec.value.name  # Only its bits ever change.
    check_loss = mean_loss(model, [check_sample(held_out_rows)])
    companions = companion_files(model, corpus.tokenizer.read_bytes())
    lifecycle.start(
        run.pk,
        shards,
        store_version(run, VersionFiles(folder / "weights"), check_loss),
        shapes=shapes_of(weights),
        hidden_matrices=hidden_matrices(model),
        max_update_bytes=max_frame_bytes(shapes_of(weights), codec),
        file_spans=[span.model_dump() for span in corpus.files],
        line_index_hash=run.store.take(corpus.line_index).hash,
        companion_files=[
            {"name": name, **dict(run.store.put([content]))} for name, content in companions.items()
        ],
    )

"""This module cuts a stage's piece out of a base, a checkpoint or a patch."""

from barnraise.pipeline.cutting import cut_patch, cut_weights
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import scratch_folder
from barnraise_web.runs.models import Piece
from barnraise_web.runs.splitting.pieces import record_cut


@jobs.handler("cut", at_once=1)
def cut(piece_id: str) -> None:
    piece = Piece.objects.select_related("run").get(pk=piece_id)
    if piece.hash:
        return
    run = piece.run
    with scratch_folder() as folder:
        whole, target = run.store.path(piece.source), folder / "piece"
        if piece.is_patch:
            cut_patch(whole, run.tensor_shapes, piece.span, run.plan.architecture, target)
        else:
            cut_weights(whole, piece.span, run.plan.architecture, target)
        record_cut(piece, run.store.take(target))

"""This module orders the files of a stage, and forgets them after a day."""

from datetime import timedelta

from django.utils import timezone

from barnraise.protocol.messages import Blob
from barnraise.protocol.sockets import Wake
from barnraise.protocol.stages import Span
from barnraise_web.infra import events, jobs
from barnraise_web.runs.models import Piece, Run
from barnraise_web.runs.splitting.selectors import present_placements

_KEPT = timedelta(days=1)


def piece_of(run: Run, source: Blob, span: Span, is_patch: bool) -> Piece:
    """Return the span's piece of a blob, and order it to be cut if it has not been.

    A piece has no hash until it has been cut.
    """
    piece, _ = run.pieces.get_or_create(
        source=source.hash, first=span.first, end=span.end, defaults={"is_patch": is_patch}
    )
    if not piece.hash:
        jobs.enqueue("cut", piece.pk, run.pk)
    return piece


def record_cut(piece: Piece, blob: Blob) -> None:
    Piece.objects.filter(pk=piece.pk).update(hash=blob.hash, size=blob.size)
    waiting = (p for p in present_placements(piece.run_id) if p.span == piece.span)
    events.tell([events.device_group(placement.pk) for placement in waiting], Wake())


def forget_old_pieces() -> None:
    """Delete the pieces that are over a day old. Collection then takes their blobs."""
    Piece.objects.filter(created_at__lt=timezone.now() - _KEPT).delete()

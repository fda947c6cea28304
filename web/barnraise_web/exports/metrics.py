"""This module streams a run's metrics as a file, which is written as it is sent."""

from collections.abc import AsyncIterator, Callable
from datetime import datetime

from asgiref.sync import sync_to_async
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.infra import tfevents
from barnraise_web.infra.csv_lines import csv_lines
from barnraise_web.runs.models import Run
from barnraise_web.runs.paths.selectors import refuse_a_mixture
from barnraise_web.runs.selectors.metrics import (
    Traffic,
    exchange_bytes,
    points_of,
    traffic_by_round,
)

VERSIONS_AT_ONCE = 500
# Each column of the CSV, with its tag in TensorBoard. None holds text, so none holds a formula.
_TAGS = {
    "tokens": "progress/tokens",
    "training_loss": "loss/training",
    "check_loss": "loss/check",
    "held_out_loss": "loss/held_out",
    "tokens_per_second": "throughput/tokens_per_second",
    "bytes_up": "traffic/bytes_up",
    "bytes_down": "traffic/bytes_down",
    "data_centre_bytes": "traffic/data_centre_bytes",
    "training_seconds": "progress/training_seconds",
}

Row = tuple[int, datetime, dict[str, float | None]]


def metrics_download(run: Run, kind: str) -> StreamingHttpResponse:
    """Return a download of the metrics of every version that the run has now.

    `kind` must be `csv` or `tensorboard`.
    """
    refuse_a_mixture(run)
    stem, began = f"{run.project.slug}-run-{run.pk}", run.created_at.timestamp()
    if kind == "csv":
        name, media_type = f"{stem}-metrics.csv", "text/csv; charset=utf-8"
        pieces = _pieces(run, csv_lines([["version", "time", *_TAGS]]), _as_csv)
    elif kind == "tensorboard":
        # TensorBoard reads only files that have "tfevents" in their names.
        name, media_type = f"events.out.tfevents.{began:.0f}.{stem}", "application/octet-stream"
        pieces = _pieces(run, tfevents.opening(began), _as_events)
    else:
        raise RefusedError(Code.INVALID, "The format in the address must be csv or tensorboard.")
    headers = {
        "Content-Disposition": content_disposition_header(True, name),
        "Cache-Control": "private, no-store",
    }
    return StreamingHttpResponse(pieces, media_type, headers=headers)


async def _pieces(
    run: Run, opening: bytes, encode: Callable[[list[Row]], bytes]
) -> AsyncIterator[bytes]:
    def piece(numbers: range) -> bytes:
        return encode(_rows(run, numbers))

    yield opening
    every = range(run.head.number + 1 if run.head else 0)
    for first in every[::VERSIONS_AT_ONCE]:
        yield await sync_to_async(piece)(every[first : first + VERSIONS_AT_ONCE])


def _rows(run: Run, numbers: range) -> list[Row]:
    rounds, step_bytes = traffic_by_round(run, numbers), exchange_bytes(run, 1)

    def of_round(traffic: Traffic | None) -> dict[str, int]:
        return {**vars(traffic), "data_centre_bytes": traffic.steps * step_bytes} if traffic else {}

    rows = []
    for point in points_of(run, numbers):
        known = vars(point) | of_round(rounds.get(point.version))
        rows.append((point.version, point.created_at, {name: known.get(name) for name in _TAGS}))
    return rows


def _as_csv(rows: list[Row]) -> bytes:
    return csv_lines(
        [version, moment.isoformat(timespec="milliseconds"), *figures.values()]
        for version, moment, figures in rows
    )


def _as_events(rows: list[Row]) -> bytes:
    return b"".join(
        tfevents.scalars(
            moment.timestamp(),
            version,
            {_TAGS[name]: value for name, value in figures.items() if value is not None},
        )
        for version, moment, figures in rows
    )

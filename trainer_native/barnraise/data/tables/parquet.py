"""Parquet, a few rows at a time."""

import pyarrow as pa
import pyarrow.parquet as pq

from barnraise.data.files import File
from barnraise.data.notes import Notes
from barnraise.data.refusals import RowError, refuse
from barnraise.data.tables.rows import Rows

_BUFFER_BYTES = 1024 * 1024
_MAX_BATCH_ROWS = 256
_MAX_BATCH_BYTES = 512 * 10**6
_VALUE_BYTES = 8


def read_parquet(file: File, notes: Notes) -> Rows:
    notes.say("Read as Parquet.")
    with file.seekable() as stream:
        try:
            table = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            yield from _rows(table, file)
        except (pa.ArrowException, OSError, ValueError, OverflowError):
            refuse(f"{file.name} is cut short, damaged or encrypted Parquet. Export it again.")


def _plain(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Python's own times hold no nanoseconds."""
    fields = [
        f.with_type(pa.string()) if pa.types.is_timestamp(f.type) else f for f in batch.schema
    ]
    return batch if fields == list(batch.schema) else batch.cast(pa.schema(fields))


def _rows(table: pq.ParquetFile, file: File) -> Rows:
    groups = [table.metadata.row_group(number) for number in range(table.num_row_groups)]
    sizes = []
    for group in groups:
        columns = [group.column(number) for number in range(group.num_columns)]
        sizes.append(sum(max(column.total_uncompressed_size, 0) for column in columns))
        values = sum(max(column.num_values, 0) for column in columns)
        file.allowance.spend(max(sizes[-1], _VALUE_BYTES * values))
    line = 0
    for number, size in enumerate(sizes):
        # Every row could repeat one value that is as large as the whole group is stated to be.
        batch_rows = min(max(_MAX_BATCH_BYTES // (size + 1), 1), _MAX_BATCH_ROWS)
        for batch in table.iter_batches(batch_rows, row_groups=[number], use_threads=False):
            paid = min(size, batch.nbytes)
            size -= paid
            file.allowance.spend(batch.nbytes - paid)
            for row in _plain(batch).to_pylist():
                line += 1
                yield line, row if row else RowError("It has no columns.")

"""A person's ledger as CSV, written as it is sent."""

import csv
import io
from collections.abc import AsyncIterator, Iterable

from asgiref.sync import sync_to_async
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from barnraise_web.accounts.models import User
from barnraise_web.credit import records


def ledger_download(account: User) -> StreamingHttpResponse:
    headers = {"Content-Disposition": content_disposition_header(True, "ledger.csv")}
    return StreamingHttpResponse(_pieces(account), "text/csv; charset=utf-8", headers=headers)


async def _pieces(account: User) -> AsyncIterator[bytes]:
    yield _lines([records.LEDGER_COLUMNS])
    before, read = None, sync_to_async(records.entries_of)
    while rows := await read(account, before, records.ROWS_AT_ONCE):
        yield _lines([_inert(row[column]) for column in records.LEDGER_COLUMNS] for row in rows)
        before = rows[-1]["id"]


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def _lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()

"""This module streams a person's ledger as CSV, writing it as it is sent."""

from collections.abc import AsyncIterator

from asgiref.sync import sync_to_async
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from barnraise_web.accounts.models import User
from barnraise_web.credit import records
from barnraise_web.infra.csv_lines import csv_lines


def ledger_download(account: User) -> StreamingHttpResponse:
    headers = {"Content-Disposition": content_disposition_header(True, "ledger.csv")}
    return StreamingHttpResponse(_pieces(account), "text/csv; charset=utf-8", headers=headers)


async def _pieces(account: User) -> AsyncIterator[bytes]:
    yield csv_lines([records.LEDGER_COLUMNS])
    before, read = None, sync_to_async(records.entries_of)
    while rows := await read(account, before, records.ROWS_AT_ONCE):
        yield csv_lines([row[column] for column in records.LEDGER_COLUMNS] for row in rows)
        before = rows[-1]["id"]

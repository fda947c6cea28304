"""This module streams a person's records as one JSON file, which is written as it is sent."""

import json
from collections.abc import AsyncIterator, Iterator
from itertools import islice

from asgiref.sync import sync_to_async
from django.core.serializers.json import DjangoJSONEncoder
from django.utils import timezone

from barnraise_web.accounts.models import User
from barnraise_web.exports.account_records import profile_of, records_of
from barnraise_web.infra.rates import Rate

FORMAT = 1
_EXPORTS = Rate("exports", 10, 3_600)
_LINES_AT_ONCE = 500


def export(account: User) -> AsyncIterator[bytes]:
    _EXPORTS.spend(account.pk)
    return _pieces(_lines(account))


async def _pieces(lines: Iterator[str]) -> AsyncIterator[bytes]:
    def take() -> bytes:
        return "".join(islice(lines, _LINES_AT_ONCE)).encode()

    while piece := await sync_to_async(take)():
        yield piece


def _lines(account: User) -> Iterator[str]:
    yield f'{{"format": {FORMAT},\n"exported_at": {_json(timezone.now())},\n'
    yield f'"account": {_json(profile_of(account))}'
    for name, records in records_of(account).items():
        yield f",\n{_json(name)}: ["
        for place, record in enumerate(records):
            yield f"{',' * bool(place)}\n  {_json(record)}"
        yield "]"
    yield "\n}\n"


def _json(value: object) -> str:
    return json.dumps(value, cls=DjangoJSONEncoder, ensure_ascii=False)

"""This module makes every process of the site leave its blobs in place for a while."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from django.db import DatabaseError
from django.utils import timezone

from barnraise_web.infra.renewing import renewing
from barnraise_web.runs.models import Hold

_LIFE = timedelta(minutes=5)


@contextmanager
def holding() -> Iterator[None]:
    Hold.objects.filter(until__lt=timezone.now() - _LIFE).delete()
    hold = Hold.objects.create(until=timezone.now() + _LIFE)

    def renew() -> None:
        hold.until = timezone.now() + _LIFE
        hold.save()

    try:
        with renewing(renew, _LIFE / 5):
            yield
    finally:
        with suppress(DatabaseError):  # It lapses by itself.
            hold.delete()

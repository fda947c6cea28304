"""A query that is built once gives the rows that Django's own would."""

from datetime import datetime, timedelta
from uuid import UUID

import pytest
from django.db.models import Exists, OuterRef
from django.utils import timezone

from barnraise_web.accounts.models import Device
from barnraise_web.infra.prepared import insert, prepared, update
from tests.load.crowds import make_devices


def device_of(key: UUID, owner: int, token: str, since: datetime):
    fellows = Device.objects.filter(owner=OuterRef("owner"), token_hash=token)
    found = Device.objects.filter(pk=key, owner=owner, present_until__gt=since)
    return found.select_related("owner").annotate(has_token=Exists(fellows))


@pytest.mark.contract
def test_each_call_has_its_own_arguments(db):
    rows, now = prepared(device_of), timezone.now()

    for device in make_devices(2):
        (found,) = rows(device.pk, device.owner_id, device.token_hash, now)
        assert (found, found.owner, found.has_token) == (device, device.owner, True)
        assert found.present_until == device.present_until
        assert not rows(device.pk, device.owner_id, "' OR '' = '", now)[0].has_token
        assert not rows(device.pk, device.owner_id, "", now + timedelta(days=1))


@pytest.mark.contract
def test_a_list_of_ids_and_single_writes(db):
    @prepared
    def names(owners: list[int]):
        return (
            Device.objects.filter(owner__in=owners).order_by("name").values_list("name", flat=True)
        )

    first, second, _ = make_devices(3)
    insert([spare := Device(owner=first.owner, name="spare", token_hash="spare")])
    assert update(Device, {"id": second.pk, "name": "laptop"}, {"name": "100% renamed"}) == 1
    assert update(Device, {"id": second.pk, "name": "laptop"}, {"name": "too late"}) == 0

    assert names([first.owner_id, second.owner_id]) == ["100% renamed", "laptop", "spare"]
    assert (names([]), Device.objects.get(name="spare")) == ([], spare)

"""This module reads a person's devices, and what each is doing."""

from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID

from django.db.models import QuerySet, Sum

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import Device, User
from barnraise_web.devices.selectors import EnergyTotal, total_energy_by_run
from barnraise_web.runs.models import Participant, Run
from barnraise_web.runs.selectors.access import visible_runs
from barnraise_web.runs.selectors.progress import present_participants

_RUNS_SHOWN = 10


@dataclass(frozen=True)
class Activity:
    device: Device
    run: Run | None
    tokens: int


def linked_devices(owner: User) -> QuerySet[Device]:
    return owner.devices.filter(revoked_at=None).select_related("agent").order_by("-created_at")


def get_device(owner: User, device_id: UUID) -> Device:
    """Return one of the owner's devices, even if it has been revoked."""
    if device := owner.devices.select_related("agent").filter(pk=device_id).first():
        return device
    raise RefusedError(Code.NOT_FOUND, "You have no such device.")


def get_linked_device(owner: User, device_id: UUID) -> Device:
    if (device := get_device(owner, device_id)).revoked_at:
        raise RefusedError(Code.WRONG_STATE, f"{device.name} has been revoked.")
    return device


def activities(owner: User, devices: Iterable[Device]) -> list[Activity]:
    devices = list(devices)
    participants = present_participants().filter(
        device__in=devices, run__ended_at=None, run__in=visible_runs(owner)
    )
    runs = {
        participant.device_id: participant.run
        for participant in participants.select_related("run__project")
    }
    work = Participant.objects.filter(device__in=devices).values_list("device")
    tokens = dict(work.annotate(total=Sum("tokens")))
    return [Activity(device, runs.get(device.pk), tokens.get(device.pk, 0)) for device in devices]


def energy_by_run(owner: User, device: Device) -> list[tuple[Run, EnergyTotal | None]]:
    """Return the energy that the device used on each of the latest runs that it helped."""
    runs = list(visible_runs(owner).filter(energy__device=device)[:_RUNS_SHOWN])
    totals = total_energy_by_run(device.energy.filter(run__in=runs))
    return [(run, totals.get(run.pk)) for run in runs]

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from barnraise.protocol.devices import CheckIn, EnergyUsed
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.preferences import Preferences, known_settings, parse_preferences
from barnraise.protocol.sockets import Changed
from barnraise_web.accounts import presence
from barnraise_web.accounts.models import Device
from barnraise_web.devices.models import Agent, Energy
from barnraise_web.devices.selectors import settings_of
from barnraise_web.infra import events
from barnraise_web.infra.prepared import prepared

_MOST_WATTS = 100_000


def check_in(device: Device, message: CheckIn) -> dict[str, Any]:
    """Record what the device reports, and return its settings."""
    if message.polling:
        presence.arrive(device)
    (agent,) = _agent_of(device.pk) or Agent.objects.get_or_create(device=device)[:1]
    if message.changes:  # First, so that no page shows a reason without the setting behind it.
        _store(device, known_settings(message.changes))
    said = message.model_dump(include={"reason", "polling", "settings_mistake", "month_bytes"})
    if any(getattr(agent, name) != value for name, value in said.items()):
        Agent.objects.filter(pk=agent.pk).update(**said)
        events.changed(events.account_group(device.owner_id))
    for row in message.energy:
        _add_energy(device, row)
    if message.changes or device.link_id:
        return settings_of(device).model_dump()
    return Preferences.model_validate(known_settings(agent.settings)).model_dump()


def change_settings(device: Device, changes: Mapping[str, Any]) -> None:
    """Change a device's settings from its page on the site, if the device allows that."""
    if device.is_tab:
        raise RefusedError(Code.WRONG_STATE, "A tab is set, and stopped, in its own browser.")
    if not settings_of(device).web_settings:
        raise RefusedError(
            Code.WRONG_STATE,
            "This machine takes no settings from the site. "
            "To allow that, run `barnraise set web_settings true` on it.",
        )
    _store(device, changes)


@transaction.atomic
def _store(device: Device, changes: Mapping[str, Any]) -> None:
    link = device.link or device
    agent, _ = Agent.objects.select_for_update().get_or_create(device=link)
    merged = agent.settings | parse_preferences(changes).model_dump(include=set(changes))
    if merged != agent.settings:
        Agent.objects.filter(pk=agent.pk).update(settings=merged)
        ids = [link.pk, *link.siblings.values_list("pk", flat=True)]
        events.tell(map(events.device_group, ids), Changed())
        events.changed(events.account_group(device.owner_id))


def _add_energy(device: Device, row: EnergyUsed) -> None:
    meters = _meter_of(device.pk, row.run)
    if not meters and device.participations.filter(run=row.run).exists():
        Energy.objects.get_or_create(device=device, run_id=row.run)
        meters = _meter_of(device.pk, row.run)
    for key, used_joules, run_created_at in meters:
        possible = _MOST_WATTS * (timezone.now() - run_created_at).total_seconds()
        joules = min(row.joules, possible - used_joules)
        field = "measured_joules" if row.measured else "estimated_joules"
        Energy.objects.filter(pk=key).update(**{field: F(field) + joules})


@prepared
def _agent_of(device_id: UUID) -> QuerySet[Agent]:
    return Agent.objects.filter(pk=device_id)


@prepared
def _meter_of(device_id: UUID, run_id: int) -> QuerySet[Energy, tuple[Any, ...]]:
    meters = Energy.objects.filter(device=device_id, run=run_id)
    return meters.values_list("pk", F("measured_joules") + F("estimated_joules"), "run__created_at")

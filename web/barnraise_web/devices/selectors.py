from dataclasses import dataclass

from django.db.models import QuerySet, Sum

from barnraise.protocol.preferences import Preferences, known_settings
from barnraise_web.accounts.models import Device
from barnraise_web.devices.models import Agent, Energy

_JOULES_IN_A_WATT_HOUR = 3_600


@dataclass(frozen=True)
class EnergyTotal:
    watt_hours: float
    measured_share: float


def settings_of(device: Device) -> Preferences:
    agent = Agent.objects.filter(device=device.link_id or device.pk).first()
    return Preferences.model_validate(known_settings(agent.settings) if agent else {})


def total_energy(rows: QuerySet[Energy]) -> EnergyTotal | None:
    sums = rows.aggregate(
        measured=Sum("measured_joules", default=0), estimated=Sum("estimated_joules", default=0)
    )
    if joules := sums["measured"] + sums["estimated"]:
        return EnergyTotal(joules / _JOULES_IN_A_WATT_HOUR, sums["measured"] / joules)
    return None

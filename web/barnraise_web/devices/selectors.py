from dataclasses import dataclass

from django.db.models import QuerySet, Sum

from barnraise.protocol.preferences import Preferences, known_settings
from barnraise_web.accounts.models import Device
from barnraise_web.devices.models import Agent, Energy

_JOULES_IN_A_WATT_HOUR = 3_600
_SUMS = {kind: Sum(f"{kind}_joules", default=0) for kind in ("measured", "estimated")}


@dataclass(frozen=True)
class EnergyTotal:
    watt_hours: float
    measured_share: float


def settings_of(device: Device) -> Preferences:
    agent = Agent.objects.filter(device=device.link_id or device.pk).first()
    return Preferences.model_validate(known_settings(agent.settings) if agent else {})


def total_energy(rows: QuerySet[Energy]) -> EnergyTotal | None:
    return _total(**rows.aggregate(**_SUMS))


def total_energy_by_run(rows: QuerySet[Energy]) -> dict[int, EnergyTotal | None]:
    sums = rows.values_list("run").annotate(**_SUMS)
    return {run: _total(measured, estimated) for run, measured, estimated in sums}


def _total(measured: float, estimated: float) -> EnergyTotal | None:
    if joules := measured + estimated:
        return EnergyTotal(joules / _JOULES_IN_A_WATT_HOUR, measured / joules)
    return None

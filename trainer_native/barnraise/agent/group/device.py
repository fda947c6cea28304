"""This module drives a group as one device.

Rank 0's settings hold for every rank, and any rank can make the group give way.
"""

from dataclasses import replace

from barnraise.agent.background import HeadStart
from barnraise.agent.device import Device
from barnraise.agent.folders import Slot
from barnraise.agent.group import talk
from barnraise.agent.group.leader import Group, GroupTrainer
from barnraise.agent.household import Household
from barnraise.agent.limits.brake import Leaving
from barnraise.agent.limits.courtesy import Signs
from barnraise.agent.limits.energy import EnergyMeter
from barnraise.agent.limits.governor import Shares
from barnraise.agent.limits.rations import Ration, ration_for
from barnraise.agent.machine.cards import Card
from barnraise.agent.machine.power import ProcessorEnergy
from barnraise.agent.machine.units import Unit
from barnraise.protocol.errors import BarnraiseError


class GroupDevice(Device):
    def __init__(self, household: Household, unit: Unit, slot: Slot, group: Group) -> None:
        self._group = group
        super().__init__(household, unit, slot, group.own.capacity)
        self._energy, workshop = _GroupMeter(unit), self._workshop
        workshop.trainer = GroupTrainer(
            workshop.trainer.log, group, lambda hello: self._ration_of(hello).setup
        )
        workshop.head_start = HeadStart(workshop.trainer)
        self._told: dict[int, talk.Terms] = {}

    def sense(self) -> None:
        super().sense()
        self._signs = worst_of([self._signs, *(member.signs for member in self._group.members)])

    def steer(self) -> None:
        for member in self._group.members:
            if member.signalled or member.gone:
                self.leave(Leaving.NOW)
            if member.gone and not member.signalled:
                self.failure = BarnraiseError(
                    f"Rank {member.hello.rank} has left, so the group has ended. "
                    "Start every rank again, or have torchrun do that with --max-restarts."
                )
        super().steer()
        settings = self._household.settings.now
        winding_up = self._brake.is_on or self._loop.is_outdated
        for member in self._group.members:
            shares = Shares() if winding_up else self._ration_of(member.hello).shares
            terms = talk.Terms(settings=settings, shares=shares)
            if terms != self._told.get(member.hello.rank):
                member.line.say(terms)
                self._told[member.hello.rank] = terms

    def _ration(self) -> Ration:
        """Return rank 0's ration, in which the site is told the lowest memory limit of any rank."""
        own = super()._ration()
        limits = (self._ration_of(hello).allowance.memory_bytes for hello in self._group.hellos)
        least = min(filter(None, limits), default=None)
        return replace(own, allowance=own.allowance.model_copy(update={"memory_bytes": least}))

    def _ration_of(self, hello: talk.Hello) -> Ration:
        settings = self._household.settings.now
        return ration_for(
            hello.unit, self._slot, settings, hello.capacity, self._signs.other_agents
        )


class _GroupMeter(EnergyMeter):
    """This meter assumes that each other rank uses as much energy as rank 0."""

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit.hardware.kind, Card(unit.uuid), ProcessorEnergy())
        self._others = unit.hardware.ranks - 1

    def _add(self, run: int, joules: float, measured: bool) -> None:
        super()._add(run, joules, measured)
        super()._add(run, self._others * joules, measured=False)


def worst_of(signs: list[Signs]) -> Signs:
    idle = [each.idle_seconds for each in signs if each.idle_seconds is not None]
    return Signs(
        on_battery=any(each.on_battery for each in signs),
        too_hot=max((each.too_hot for each in signs if each.too_hot), default=None),
        idle_seconds=min(idle, default=None),
        gpu_wanted=any(each.gpu_wanted for each in signs),
        gpu_taken=any(each.gpu_taken for each in signs),
        other_agents=max(each.other_agents for each in signs),
    )

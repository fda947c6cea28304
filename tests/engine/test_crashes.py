"""The real site's owners and jobs crash between any two writes. A failure's name gives its seed.

`tests/simulation/test_faults.py` does the same to the engine alone, with many more seeds.
"""

import random
from contextlib import suppress

import pytest
from django.db import connection
from django.db.models import Sum

from barnraise.models.weights import weights_hash
from barnraise_web.accounts.models import User
from barnraise_web.audits.models import Verdict
from barnraise_web.config.celery import app
from barnraise_web.coordinator import owners
from barnraise_web.coordinator.owner import Owner
from barnraise_web.credit.models import Award
from barnraise_web.infra import jobs
from barnraise_web.infra.models import Job
from barnraise_web.jobs.storing import weights_at
from barnraise_web.runs.models import Update
from barnraise_web.runs.selectors.heals import chosen_of
from barnraise_web.runs.services import heals
from barnraise_web.runs.services.locking import locked
from tests.factories import Volunteer, keep_time, make_run, make_user, work_off
from tests.load.crowds import make_twins
from tests.trust.cast import Cheat, check_ledger

pytestmark = pytest.mark.django_db(transaction=True)
STORMY_TURNS, MOST_TURNS = 150, 1_500


class Crash(BaseException):
    """As when a process dies, no handler of the site's sees this."""


class Storm:
    def __init__(self, seed, monkeypatch):
        self.draw, self.is_on, self.crashes = random.Random(seed), True, 0
        self.leases, self.acknowledged, self._elsewhere = {}, set(), {}
        deliver = Owner._deliver
        monkeypatch.setattr(Owner, "_deliver", lambda *its: self._strike(0.05) or deliver(*its))

    def __call__(self, execute, sql, *more):
        if sql.startswith(("INSERT", "UPDATE", "DELETE")):
            self._strike(0.02)
        return execute(sql, *more)

    def take_turn(self, device):
        """The device hands in or asks, and then the workers do a little."""
        if self.draw.random() < 0.2:  # The calls go to another process, which has its own engines.
            self._elsewhere, here = dict(owners._owners), self._elsewhere
            owners._owners.clear()
            owners._owners.update(here)
        try:
            self._work(device)
            keep_time()
            for task in set(Job.objects.exclude(task="graphs").values_list("task", flat=True)):
                app.tasks[task].run()
        except Crash:
            owners._owners.clear()
            with suppress(Crash):
                jobs.release_claims()

    def _work(self, device):
        if lease := self.leases.get(device):
            response = device.hand_in(lease)
            if response.status_code == 201 or response.json()["code"] == "duplicate":
                self.acknowledged.add(lease.id)
            del self.leases[device]
        elif not device.device.verdicts.filter(bans=True).exists():
            answer = device.ask(allowance=device.allowance)
            if lease := getattr(answer, "lease", None):
                self.leases[device] = device.train(lease)

    def _strike(self, chance):
        if self.is_on and self.draw.random() < chance:
            self.crashes += 1
            raise Crash


@pytest.mark.contract
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long)])
def test_nothing_acknowledged_is_lost_doubled_or_forked(project, steady_paces, monkeypatch, seed):
    first = make_run(project, steps=60, method={"lease_steps": 2})
    runs, shared = [first, *make_twins(first, 1)], make_user()
    work_off()
    honest = [
        Volunteer(shared),
        Volunteer(shared, "desktop"),
        Volunteer(),
        Volunteer(),
        Volunteer(),
    ]
    devices = [*honest, cheat := Cheat()]
    User.objects.filter(pk=honest[-1].owner.pk).update(guest=True)
    for number, device in enumerate(devices):
        device.allowance = {"run": runs[number % 2].pk}
    storm = Storm(seed, monkeypatch)

    with connection.execute_wrapper(storm):
        for turn in range(MOST_TURNS):
            if not first.heals.exists() and first.updates.filter(state="merged").count() > 2:
                with suppress(Crash), locked(first.pk) as run:
                    unwanted = run.updates.filter(state="merged", lease__round__number=1)
                    heals.order_removal(run, chosen_of(unwanted), "It was not wanted.")
            if turn == STORMY_TURNS:
                storm.is_on = False
                jobs.release_claims()
            if not storm.is_on and not project.runs.filter(ended_at=None).exists():
                break
            storm.take_turn(storm.draw.choice(devices))
    work_off()

    assert storm.crashes > 10
    assert storm.acknowledged == set(Update.objects.values_list("lease", flat=True))
    accepted = Update.objects.exclude(state="refused").values_list("pk", flat=True)
    assert sorted(Award.objects.filter(kind="lease").values_list("update", flat=True)) == [
        *accepted
    ]
    assert {verdict.device for verdict in Verdict.objects.all()} == {cheat.device}
    assert first.heals.filter(state="applied").exists()
    check_ledger()
    for run in runs:
        run.refresh_from_db()
        check_history(run)


def check_history(run):
    versions, merged = list(run.versions.all()), run.updates.filter(state="merged")
    assert run.state == "finished"
    assert [version.number for version in versions] == list(range(run.newest.number + 1))
    assert all(weights_hash(weights_at(run, v.number)) == v.hash for v in versions)
    assert merged.aggregate(steps=Sum("steps"))["steps"] == run.newest.steps
    leases = [lease.terms for lease in run.leases.all()]
    stretches = filter(None, (each for lease in leases for each in (lease, lease.next_head_start)))
    assert run.cursor == sum(stretch.steps for stretch in stretches) * run.plan.batch
    assert all(versions[lease.start.number].hash == lease.start.hash for lease in leases)

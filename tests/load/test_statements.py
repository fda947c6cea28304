"""A lease costs the database a fixed number of statements, from its request to its credit."""

import pytest

from barnraise_web.config.celery import app
from barnraise_web.credit.models import Award
from barnraise_web.runs.models import Run, Shard
from barnraise_web.runs.services import rounds
from tests import factories
from tests.load.crowds import counting, make_devices, place

MOST_STATEMENTS = 66
"""Lower this whenever a change saves one."""


@pytest.fixture
def run(project, steady_paces, monkeypatch):
    monkeypatch.setattr("barnraise.coordination.audits.draw_audit", lambda *_: None)
    return factories.make_run(project, steps=60_000)


def cost_of_a_lease(run, devices, monkeypatch):
    """The first device's lease keeps the round open. Downloads are left out."""
    factories.train_rounds(run, 1, devices)
    holder, device = devices
    held = holder.take_lease(steps=1)
    device.ask(loading=True)
    with counting(monkeypatch) as asking:
        lease = device.ask().lease
    device.train(lease, steps=1)
    with counting(monkeypatch) as crediting:
        assert device.hand_in(lease).status_code == 201
        app.tasks["screen"].run()
    assert Award.objects.filter(lease=lease.id).exists()
    with counting(monkeypatch) as ticking:
        rounds.keep_time()
    assert not any("SAVEPOINT" in sql for sql in ticking.statements), "the tick locked the run"
    holder.hand_in(held)
    factories.work_off()
    statements = asking.statements + crediting.statements
    return len([sql for sql in statements if "SAVEPOINT" not in sql]), asking.rows


@pytest.mark.contract
def test_a_lease_costs_no_more_for_more_shards_devices_and_versions(run, monkeypatch):
    devices = factories.train_rounds(run, 1, [factories.Volunteer(), factories.Volunteer()])
    few = cost_of_a_lease(run, devices, monkeypatch)

    shard = run.training_shards.values("hash", "size", "rows", "held_out").first()
    Shard.objects.bulk_create(Shard(run=run, place=n, deal=1, **shard) for n in range(500))
    Run.objects.filter(pk=run.pk).update(deal=1)
    place(run, make_devices(500), stage="left")
    factories.train_rounds(run, 2, devices)

    assert cost_of_a_lease(run, devices, monkeypatch) == few
    assert few[0] <= MOST_STATEMENTS

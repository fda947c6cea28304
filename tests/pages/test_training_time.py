"""Every figure of time counts training, and no wait at Ready, pause or stop."""

import re
from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.utils import timezone

from barnraise.cli.following import follow
from barnraise.protocol.recipe import parse_recipe
from barnraise_web.pages.selectors.timeline import timeline_of
from barnraise_web.runs.models import Run, Version
from barnraise_web.runs.services import budgets, creating, lifecycle, oversight
from tests import factories
from tests.pages.test_watching import curves_in, rows_in
from tests.samples import STEP_TOKENS, recipe_table

STEPS = 4
ROUND_SECONDS = 20


@pytest.fixture
def wait(monkeypatch, settings):
    """Time passes only when this is called."""
    now = [timezone.now()]
    monkeypatch.setattr(timezone, "now", lambda: now[0])
    for model in apps.get_models():
        for field in model._meta.fields:
            if getattr(field.default, "__qualname__", "") == "now":
                monkeypatch.setitem(vars(field), "_get_default", timezone.now)

    def wait(seconds):
        now[0] += timedelta(seconds=seconds)

    return wait


def test_only_training_is_timed(wait, project, owner, client, client_of, steady_paces, capsys):
    table = recipe_table(4 * STEPS, method={"lease_steps": STEPS}, trust={"audits": False})
    run = creating.create_run(owner, project, parse_recipe(table), start=False)
    device, operator = factories.Volunteer(), factories.make_user(is_staff=True)

    def train(meanwhile=lambda: None):
        lease = device.take_lease()
        wait(ROUND_SECONDS)
        meanwhile()
        device.hand_in(lease)
        factories.work_off()

    def idle():
        factories.work_off()
        wait(300)

    idle()
    lifecycle.command(owner, run.pk, "start")
    train()
    train(meanwhile=lambda: lifecycle.command(owner, run.pk, "pause"))
    idle()
    lifecycle.command(owner, run.pk, "resume")
    train()
    oversight.stop(operator, run, "We are looking into it.")
    idle()
    oversight.lift_stop(operator, run)
    factories.work_off()
    train()
    idle()
    budgets.extend(owner, run.pk, STEPS * STEP_TOKENS)
    train()

    run, expected = Run.objects.get(), [ROUND_SECONDS * number for number in range(6)]
    assert run.state == "finished"
    compare = f"{project.get_absolute_url()}compare/?runs={run.pk}"
    for address in (run.get_absolute_url(), compare, f"/runs/{run.pk}/model/"):
        page = client.get(address).text
        assert re.search(r'Took<.*title="100 seconds"', page, re.DOTALL), address
        assert all(curve["time"] == expected for curve in curves_in(page))
    rows = rows_in(client.get(f"/runs/{run.pk}/metrics/"))
    assert [float(row["training_seconds"]) for row in rows] == expected
    assert rows[0]["time"] == run.started_at.isoformat(timespec="milliseconds")
    speeds = {float(row["tokens_per_second"]) for row in rows[1:]}
    assert speeds == {STEPS * STEP_TOKENS / ROUND_SECONDS}
    assert {column.seconds for column in timeline_of(run, None).columns} == {ROUND_SECONDS}
    scientist = client_of(owner)
    assert [version.training_seconds for version in scientist.versions(run.pk)] == expected
    list(follow([scientist.run(run.pk)]))
    assert "It trained for 100 s." in capsys.readouterr().out
    card = client.get(f"/api/v1/runs/{run.pk}/model/").json()["texts"]["README.md"]
    assert "trained for 100 s" in card

    Version.objects.update(training_seconds=0)
    run.rounds.filter(number=1).update(opened_at=run.created_at)
    import_module("barnraise_web.runs.migrations.0011_time_stored_runs").time_runs(apps, None)
    assert [version.training_seconds for version in run.versions.all()] == expected
    assert Run.objects.get().timed_seconds == expected[-1]
    assert run.rounds.first().opened_at == run.started_at


def test_a_lease_that_ends_in_a_pause_adds_only_its_own_work(wait, run, owner):
    device = factories.Volunteer()
    lease = device.take_lease()
    wait(ROUND_SECONDS)
    lifecycle.command(owner, run.pk, "pause")
    wait(3_600)
    device.hand_in(lease, seconds=7)
    factories.work_off()
    assert Run.objects.get().training_seconds == ROUND_SECONDS + 7

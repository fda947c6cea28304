"""Every view of a run shows the same state and the same access."""

import re

import pytest
from django.core import mail
from django.db import transaction
from django.test import Client
from django.urls import reverse

from barnraise.cli.following import follow
from barnraise.protocol.recipe import parse_recipe
from barnraise.protocol.resources import STOPPED, RunInfo, RunState
from barnraise_web.ops.monitoring.selectors import runs_by_state, stuck_runs
from barnraise_web.pages.urls import urlpatterns
from barnraise_web.projects.models import Project
from barnraise_web.projects.oversight import decide_on
from barnraise_web.runs.models import Run
from barnraise_web.runs.services import creating, lifecycle, oversight
from tests import factories
from tests.samples import STEP_TOKENS, recipe_table

STATES = {*RunState, STOPPED}
LABELS = {"open": "Open", "invited": "By invitation", "private": "Private"}
OF_A_RUN = [each.name for each in urlpatterns if set(each.pattern.regex.groupindex) == {"run_id"}]
ALWAYS_SHOWING = {"run", "run_live", "home_live", "contribute_live"}


@pytest.fixture
def operator(db):
    return factories.make_user("operator", is_staff=True)


def signed_in(account):
    client = Client()
    client.force_login(account)
    return client


def pages_of(run, client):
    """By name, all that the client can open and that may show the run."""
    project = run.project.get_absolute_url()
    addresses = {name: reverse(f"pages:{name}", args=[run.pk]) for name in OF_A_RUN} | {
        "contribute": f"/contribute/?run={run.pk}",
        "compare": f"{project}compare/?runs={run.pk}",
        "project": project,
    }
    for download in ("download", "metrics", "gguf"):
        del addresses[download]
    answers = {name: client.get(address) for name, address in addresses.items()}
    pages = {name: answer.text for name, answer in answers.items() if answer.status_code == 200}
    if "project" in pages:
        rows = pages["project"].split("<tr>")
        pages["project"] = next(row for row in rows if f'href="/runs/{run.pk}/"' in row)
    return pages


def states_on(page):
    return set(re.findall(r'class="badge state (\w+)"', page)) & STATES


def agree(run, state, access):
    """It looks as the owner does, and as a visitor who may see the run."""
    run = Run.objects.get(pk=run.pk)
    owner, label = run.project.owner, LABELS[access]
    pages = pages_of(run, signed_in(owner))
    shown = {name: found for name, page in pages.items() if (found := states_on(page))}
    assert shown.keys() >= {*ALWAYS_SHOWING, "compare", "project"}
    assert shown == {name: {state} for name in shown}
    for name in shown.keys() - {"compare"}:
        found = re.findall(f"(?:>|· )({'|'.join(LABELS.values())})(?:</span>| ·|</sm)", pages[name])
        assert set(found) == {label}, name
    if access == "private":
        assert not [name for name, page in pages.items() if "free to download" in page]
    if run.project.private:
        assert not [name for name, page in pages.items() if "anyone can help" in page]

    api = factories.api_client(factories.api_token(owner))
    listed = api.get(f"/api/v1/projects/{run.project.path}/runs/").json()["items"]
    for answer in (api.get(f"/api/v1/runs/{run.pk}/").json(), listed[0]):
        info = RunInfo.model_validate(answer)
        assert (info.id, info.shown_state, info.access) == (run.pk, state, access)

    cards = states_on(signed_in(owner).get("/dashboard/").text)
    assert cards == {state} & {"running", STOPPED}
    assert {name for name, count in runs_by_state().items() if count} - {"cancelled"} <= {state}
    assert runs_by_state()[state]
    may_help = access == "open" and state in ("preparing", "running", "paused", "finishing")
    visitor = Client()
    assert ('id="contribute"' in visitor.get(run.get_absolute_url()).text) == may_help
    wanted = access == "open" and state == "running"
    assert (
        f"/contribute/?run={run.pk}" in visitor.get(run.project.get_absolute_url()).text
    ) == wanted
    assert states_on(visitor.get("/").text) <= {state}


def test_all_views_agree_through_a_runs_life(project, owner, steady_paces):
    recipe = recipe_table(steps=4, method={"lease_steps": 4}, trust={"audits": False})
    run = creating.create_run(owner, project, parse_recipe(recipe))
    agree(run, "preparing", "open")
    with transaction.atomic():
        lifecycle.fail(run.pk, "It has too little data.")
        agree(run, "failed", "open")
        transaction.set_rollback(True)
    Run.objects.update(starts_itself=False)
    factories.work_off()
    agree(run, "ready", "open")
    for command, state in (("start", "running"), ("pause", "paused")):
        lifecycle.command(owner, run.pk, command)
        agree(run, state, "open")
    with transaction.atomic():
        lifecycle.command(owner, run.pk, "cancel")
        agree(run, "cancelled", "open")
        transaction.set_rollback(True)
    lifecycle.command(owner, run.pk, "resume")
    oversight.set_access(owner, run.pk, "invited")
    agree(run, "running", "invited")
    oversight.set_access(owner, run.pk, "open")

    device = factories.Volunteer()
    device.hand_in(device.take_lease())
    factories.work_off("screen", "merge")
    agree(run, "finishing", "open")
    factories.work_off()
    agree(run, "finished", "open")
    assert "The model is free to download" in Client().get(run.get_absolute_url()).text
    Project.objects.update(private=True)
    agree(run, "finished", "private")
    clone = signed_in(owner).get(f"{project.get_absolute_url()}runs/new/?from={run.pk}").text
    assert "Private while the project is" in clone
    assert "anyone can help" not in clone


def test_all_views_agree_on_each_way_to_be_stopped(run, owner, operator, settings, capsys):
    settings.STALL_SECONDS = 0
    assert stuck_runs()
    for hold_back in (
        lambda: oversight.stop(operator, run, "It writes spam."),
        lambda: oversight.stop(operator, None, "We are moving."),
        lambda: decide_on(operator, Project.objects.get(), "rejected"),
    ):
        with transaction.atomic():
            hold_back()
            agree(run, STOPPED, "open")
            assert not stuck_runs()
            transaction.set_rollback(True)

    fork = creating.fork_run(owner, run.head, "Fork", 10 * STEP_TOKENS)
    factories.work_off()
    lifecycle.command(owner, run.pk, "cancel")
    oversight.stop(operator, run, "It writes spam.")
    agree(fork, STOPPED, "open")
    assert factories.Volunteer().ask().idle
    health = signed_in(operator).get("/operator/health/").text
    assert re.findall(r'Runs (running|stopped)</dt><dd><span title="(\d)', health) == [
        ("running", "0"),
        ("stopped", "1"),
    ]
    list(follow([RunInfo.model_validate(Client().get(f"/api/v1/runs/{fork.pk}/").json())]))
    assert "The operator has stopped" in capsys.readouterr().out
    oversight.lift_stop(operator, run)
    agree(fork, "running", "open")


def test_pausing_a_stopped_run_says_when_that_will_show(run, owner, as_owner):
    oversight.stop(factories.make_user(is_staff=True), run, "It is being looked at.")
    page = as_owner.post(f"/runs/{run.pk}/pause/", follow=True)
    assert "The run will be paused once the operator lifts the stop." in page.text


def test_owners_get_one_mail_about_a_stop_and_one_about_its_end(run, owner, operator):
    creating.fork_run(owner, run.head, "Fork", 10 * STEP_TOKENS)
    staff = signed_in(operator)
    for _ in range(2):
        staff.post(f"/runs/{run.pk}/stop/", {"text": "It writes spam."})
    staff.post(reverse("pages:lift_run", args=[run.pk]))
    factories.work_off("mail")
    stopped, lifted = mail.outbox
    assert stopped.to == lifted.to == [owner.email]
    assert stopped.subject.endswith("The operator has stopped 2 of your runs")
    assert stopped.body.count("It writes spam.") == 2
    assert f"/runs/{run.pk}/" in stopped.body
    assert "has lifted the stop" in lifted.subject


def test_the_home_page_does_not_say_that_all_models_are_public(client, db):
    page = client.get("/").text
    assert "has not kept private" in page
    assert "every project" not in page

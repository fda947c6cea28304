"""The operator's log has every decision, also those in the admin, and no dead link."""

from importlib import import_module

import pytest
from django.apps import apps
from django.core import mail
from django.db import connection
from django.test.utils import CaptureQueriesContext

from barnraise.protocol.members import NewInvitation
from barnraise_web.accounts.teams import services as teams
from barnraise_web.deletion.accounts import delete_account
from barnraise_web.deletion.projects import delete_project, delete_run
from barnraise_web.projects import invitations
from barnraise_web.projects.models import Action, Project, Report
from barnraise_web.runs.services import lifecycle
from tests import factories
from tests.visiting import Visitor

CORRECTIONS = import_module("barnraise_web.projects.migrations.0004_correct_the_log")


@pytest.fixture
def operator(db):
    return Visitor(factories.make_user("operator", is_staff=True, is_superuser=True))


def save(operator, address, **typed):
    page = operator.open(address)
    button = next(each for each in page.buttons if each.get("name") == "_save")
    assert page.press(button, **typed).was_redirected


def test_decisions_in_the_admins_form_are_logged_and_replace_the_note(operator, project, as_owner):
    form, page = f"/admin/projects/project/{project.pk}/change/", project.get_absolute_url()
    save(operator, form, status="rejected", status_note="Say whose text it is.")
    assert "Say whose text it is." in as_owner.get(page).text
    save(operator, form, status="approved")
    assert "Say whose text it is." not in as_owner.get(page).text
    log = operator.open("/operator/").text
    assert log.index("project as approved") < log.index("project as rejected")
    factories.work_off("mail")
    assert ["Say whose" in letter.body for letter in mail.outbox] == [True, False]

    save(operator, form, status="rejected", status_note="Still unclear.")
    projects = operator.open("/admin/projects/project/")
    projects.press("Go", action="approve", _selected_action=project.pk)
    assert list(Project.objects.values_list("status", "status_note")) == [("approved", "")]


def test_every_other_edit_in_the_admin_is_logged(operator, run, owner):
    device, team = factories.Volunteer().device, teams.found(owner, "Owls", is_open=True)
    save(operator, f"/admin/projects/project/{run.project_id}/change/", name="Shed")
    save(operator, f"/admin/accounts/user/{owner.pk}/change/", storage_mb=5)
    save(operator, f"/admin/teams/team/{team.pk}/change/", name="Larks")
    save(operator, "/admin/keeping/allowance/add/", run=run.pk, storage_mb=9)
    devices = operator.open("/admin/accounts/device/")
    devices.press("Go", action="revoke", _selected_action=device.pk)
    log = operator.open("/operator/").text
    for words in (
        "Edited the project Shed in the admin. Changed Name.",
        "Edited the user owner in the admin. Changed ",
        "Edited the team Larks",
        "Added the allowance",
        "in the admin. Revoked it.",
    ):
        assert words in log


def test_the_log_keeps_reports_and_links_to_nothing_deleted(operator, run, owner, client):
    client.post(f"{run.project.get_absolute_url()}report/", {"text": "It copies <my> book."})
    page = operator.open("/operator/").press("Close")
    assert Report.objects.get().closed_at
    assert "It copies &lt;my&gt; book." in page.text
    Action.objects.update(report=None)
    CORRECTIONS.link_reports(apps, None)
    with CaptureQueriesContext(connection) as few:
        assert "It copies &lt;my&gt; book." in page.reload().text

    lifecycle.command(owner, run.pk, "cancel")
    with CaptureQueriesContext(connection) as more:
        assert f"/runs/{run.pk}/trust/" in page.reload().text
    assert len(more) == len(few)
    delete_run(owner, run.pk)
    assert f"run {run.pk}, since deleted" in page.reload().text
    assert f"/runs/{run.pk}/" not in page.reload().text
    delete_project(owner, run.project, run.project.path)
    assert "/projects/owner/" not in page.reload().text


def test_a_member_joins_by_the_invitation_of_the_inviter(project, owner, stranger):
    inviter = factories.make_user("inviter")
    project.members.create(account=inviter, role="admin")
    new = NewInvitation(to="work@example.org", role="helper")
    invitations.answer(stranger, invitations.invite(inviter, project, new, "http://site"), True)
    joined = Action.objects.filter(text__startswith="Joined")
    words = "Joined as helper, by the invitation of inviter, sent to work@example.org."
    assert joined.get().text == words
    joined.update(text="Joined as helper, by the invitation of work@example.org.")
    CORRECTIONS.name_inviters(apps, None)
    assert joined.get().text == words
    for account in (inviter, stranger):
        delete_account(account, account.username)
    assert joined.get().text.endswith("of a deleted account, sent to a deleted account.")

"""Access, reports, appeals and the operator's stop."""

import pytest
from django.test import Client

from barnraise_web.audits.models import Verdict
from barnraise_web.projects.models import Action, Report
from tests.factories import Volunteer, api_client, make_run, make_user
from tests.trust.cast import Cheat, play


def signed_in(user):
    client = Client()
    client.force_login(user)
    return client


@pytest.fixture
def operator(db):
    return signed_in(make_user("operator", is_staff=True))


@pytest.mark.parametrize("access", ["invited", "private"])
def test_only_invited_accounts_help_and_only_they_see_a_private_run(access, project, stranger):
    run = make_run(project, name="Hush", trust={"access": access})
    device, scientist = Volunteer(stranger), signed_in(project.owner)
    shard = f"/api/v1/runs/{run.pk}/blobs/{run.training_shards.get().hash}/"
    assert device.ask().idle
    assert device.api.get(shard).status_code == 404
    seen = 404 if access == "private" else 200
    for url in ("", "trust/", "download/", "versions/0/", "live/"):
        assert signed_in(stranger).get(f"/runs/{run.pk}/{url}").status_code == seen
    assert api_client().get(f"/api/v1/runs/{run.pk}/model/").status_code == seen
    listings = ("/", project.get_absolute_url(), f"/api/v1/projects/{project.path}/runs/")
    assert [("Hush" in Client().get(url).text) for url in listings] == [seen == 200] * 3

    scientist.post(
        f"{project.get_absolute_url()}members/new/", {"to": "Stranger", "role": "helper"}
    )
    invitation = project.invitations.get()
    signed_in(stranger).post(f"/dashboard/invitations/{invitation.pk}/", {"accept": ""})
    play(run, 1, [device])
    assert signed_in(stranger).get(f"/runs/{run.pk}/").status_code == 200
    scientist.post(f"{project.get_absolute_url()}members/stranger/remove/")
    assert device.ask().idle
    scientist.post(f"/runs/{run.pk}/access/", {"access": "open"})
    assert device.take_lease()
    assert Action.objects.filter(actor=project.owner).count() == 3


@pytest.mark.parametrize("whole_site", [False, True])
def test_only_the_operator_lifts_a_stop(run, operator, whole_site):
    base, device = "/operator/" if whole_site else f"/runs/{run.pk}/", Volunteer()
    device.take_lease()
    operator.post(f"{base}stop/", {"text": "It trains on stolen text."})
    assert device.ask().idle
    assert not run.leases.filter(state="issued").exists()
    assert "stolen text" in Client().get(f"/runs/{run.pk}/").text
    assert signed_in(run.project.owner).post(f"{base}lift/").status_code == 403
    operator.post(f"{base}lift/")
    assert device.take_lease()
    assert "Lifted the stop" in operator.get("/operator/").text


def test_anyone_can_report_a_project_but_not_without_end(project, operator):
    url = f"{project.get_absolute_url()}report/"
    answers = [Client().post(url, {"text": "<b>Spam</b>"}).status_code for _ in range(11)]
    assert answers == [302] * 10 + [429]
    assert "&lt;b&gt;Spam" in operator.get("/operator/").text
    operator.post(f"/operator/reports/{Report.objects.first().pk}/close/")
    assert Report.objects.filter(closed_at=None).count() == 9


def test_a_volunteer_sees_the_reason_and_appeals_and_only_the_parties_read_that(run, operator):
    cheat = Cheat()
    play(run, 1, [cheat])
    volunteer, url = signed_in(cheat.owner), Verdict.objects.get().get_absolute_url()
    assert url in volunteer.get("/dashboard/").text
    assert "from a referee" in volunteer.get(url).text
    assert volunteer.post(f"{url}appeal/", {"text": "Bad memory."}).status_code == 302
    assert volunteer.post(f"{url}appeal/", {"text": "Again."}).status_code == 409
    assert url in operator.get("/operator/").text
    assert "Bad memory." not in Client().get(url).text
    operator.post(f"{url}decide/", {"text": "Agreed.", "reverse": ""})
    assert "Agreed." in volunteer.get(url).text
    assert cheat.take_lease()

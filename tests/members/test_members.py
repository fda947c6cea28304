"""Invitations, roles, settings and storage."""

import os
import re

import pytest
from allauth.account.models import EmailAddress
from django.utils import timezone

from barnraise.protocol.errors import RefusedError
from barnraise_web.accounts.tokens import bearer_of
from barnraise_web.infra.blobs import Store
from barnraise_web.projects import quotas
from barnraise_web.projects.models import Action, Invitation
from tests.factories import Volunteer, api_client, api_token, make_project, make_user, work_off

PAGE, API = "/projects/owner/barn/", "/api/v1/projects/owner/barn/"
JSON = "application/json"


@pytest.fixture
def invite(project, as_user, mailoutbox):
    """Returns the mailed link."""

    def send(to, role="helper"):
        as_user(project.owner).post(f"{PAGE}members/new/", {"to": to, "role": role})
        work_off()
        return re.search(r"http://testserver(/invitations/\S+)", mailoutbox[-1].body)[1]

    return send


def test_an_account_accepts_changes_role_and_leaves(project, owner, stranger, invite, as_user):
    link, theirs = invite("Stranger", "editor"), api_client(api_token(stranger))
    assert as_user(make_user()).post(link, {"accept": ""}).status_code == 403
    assert "owner/barn" in as_user(stranger).get("/dashboard/").text
    assert theirs.get("/api/v1/projects/?mine=true").json()["items"] == []
    [waiting] = theirs.get("/api/v1/invitations/").json()["items"]
    theirs.post(f"/api/v1/invitations/{waiting['id']}/", {"accept": True}, JSON)
    assert as_user(stranger).get(link).status_code == 404
    [mine] = theirs.get("/api/v1/projects/?mine=true").json()["items"]
    assert (mine["path"], mine["role"]) == ("owner/barn", "editor")
    assert PAGE in as_user(stranger).get("/dashboard/").text
    assert theirs.patch(f"{API}members/stranger/", {"role": "admin"}, JSON).status_code == 403

    as_user(owner).post(f"{PAGE}members/stranger/role/", {"role": "admin"})
    assert theirs.delete(f"{API}members/owner/").status_code == 409
    assert theirs.patch(f"{API}members/stranger/", {"role": "owner"}, JSON).status_code == 400
    assert theirs.delete(f"{API}?confirm=owner/barn").status_code == 403
    theirs.delete(f"{API}members/stranger/")
    assert theirs.get(f"{API}members/").status_code == 403
    assert [action.text for action in Action.objects.reverse()] == [
        "Invited stranger as editor.",
        "Joined as editor, by the invitation of owner.",
        "Changed the role of stranger from editor to admin.",
        "Left the project.",
    ]


def test_a_mailed_link_works_once_and_not_for_ever(project, stranger, invite, as_user, mailoutbox):
    client, replaced = as_user(stranger), invite("stranger@example.org")
    link = invite("Stranger@Example.org")
    assert mailoutbox[-1].to == ["stranger@example.org"]
    assert client.get(replaced).status_code == 404
    assert "invites you" not in client.get("/dashboard/").text
    EmailAddress.objects.create(user=stranger, email=stranger.email, verified=True)
    assert "invites you" in client.get("/dashboard/").text
    assert [client.post(link).status_code for _ in range(2)] == [302, 404]

    link = invite("new@example.org")
    Invitation.objects.update(expires_at=timezone.now())
    assert client.post(link, {"accept": ""}).status_code == 404
    assert not project.members.exists()
    link = invite("new@example.org")
    assert client.post(link, {"accept": ""}).url == PAGE
    assert as_user(make_user()).post(link, {"accept": ""}).status_code == 404
    assert project.members.get().account == stranger


def test_bad_invitations_are_refused_with_a_reason(project, owner):
    api = api_client(api_token(owner))
    reasons = {
        "nobody": "No account is named",
        "owner": "in the project already",
        "a@b@c": "not an email address",
        "a@example.org\nBcc: b@example.org": "to:",
        "x" * 300: "254",
    }
    for to, reason in reasons.items():
        assert reason in api.post(f"{API}invitations/", {"to": to}, JSON).json()["reason"]
    assert not Invitation.objects.exists()


def test_a_former_admin_leaves_no_way_back(project, owner, stranger, as_user, receiver):
    project.members.create(account=stranger, role="admin")
    admin, device = as_user(stranger), Volunteer(stranger).device
    admin.post(f"{PAGE}members/new/", {"to": "alias@example.org", "role": "admin"})
    admin.post(f"{PAGE}webhooks/new/", {"url": receiver.url})
    admin.post(f"{PAGE}devices/{device.pk}/", {"own": ""})
    admin.post(f"{PAGE}mail/", {"wanted": ""})
    theirs = (project.invitations, project.webhooks, project.referees, project.subscriptions)
    assert [rows.count() for rows in theirs] == [1] * 4
    as_user(owner).post(f"{PAGE}members/stranger/remove/")
    assert [rows.count() for rows in theirs] == [0] * 4


def test_the_hub_token_is_never_given_back_and_reports_stay_the_operators(project, owner, as_user):
    client, api = as_user(owner), api_client(api_token(owner))
    client.post(f"{PAGE}report/", {"text": "Spam"})
    answers = [
        client.post(f"{PAGE}hub-token/", {"token": "hf_secret bad"}),
        api.patch(API, {"hub_token": "hf_secret\r\nX: y"}, JSON),
        api.patch(API, {"hub_token": "hf_secret1"}, JSON),
        client.post(f"{PAGE}hub-token/", {"token": " hf_secret2 "}),
        client.post(f"{PAGE}edit/", {"name": "Mill"}),
    ]
    assert [answer.status_code for answer in answers] == [400, 400, 200, 302, 302]
    answers += [client.get(PAGE + page) for page in ("edit/", "hub-token/", "members/")]
    assert not any("hf_secret" in answer.text for answer in answers)
    assert "Set the Hugging Face token" in answers[-1].text
    assert "Received report" not in answers[-1].text
    project.refresh_from_db()
    assert project.hub_token == "hf_secret2"
    client.post(f"{PAGE}hub-token/", {"remove": ""})
    assert "None is set" in client.get(f"{PAGE}edit/").text


def test_a_token_gets_the_scope_and_life_that_were_chosen(owner, as_user):
    fields = {"name": "ci", "kind": "api", "scope": "read", "days": 7}
    made = as_user(owner).post("/dashboard/tokens/new/", fields, follow=True)
    [token] = re.findall(r"brn_[\w-]+", made.text)
    stored = bearer_of(f"Bearer {token}")
    assert (stored.scope, (stored.expires_at - timezone.now()).days) == ("read", 6)


def test_storage_counts_an_owners_projects_and_hard_links_once(run, owner, stranger, settings):
    project, other = run.project, make_project(owner, "Mill")
    make_project(stranger)
    stores = (project.store, other.store, run.store)
    on_disk = sum(file.stat().st_size for store in stores for file in store.folder.iterdir())
    for store in stores:
        os.utime(store.folder, (1, 1))  # Old enough for its listing to be remembered.
    assert quotas.storage_used(owner) == quotas.storage_used(owner) == on_disk
    other.store.adopt(run.store, run.head.weights_hash)
    Store(f"{run.store.name}/audit-1").put([b"12345"])
    assert quotas.storage_used(owner) == on_disk + 5

    settings.STORAGE_BYTES = on_disk + 105
    quotas.require_room(project, 100)
    with pytest.raises(RefusedError, match="100 B is left of owner's"):
        quotas.require_room(project, 101)
    project.owner.storage_mb = 0
    assert quotas.room_left(project) == 0

"""Exporting one's data, and deleting one's account."""

import json

from allauth.account.models import EmailAddress
from allauth.mfa.models import Authenticator
from django.db import connection

from barnraise.protocol.members import NewInvitation
from barnraise_web.accounts.models import Device, Token, User
from barnraise_web.accounts.teams import services as teams
from barnraise_web.audits.services import referees, verdicts
from barnraise_web.credit.selectors import credit_of
from barnraise_web.devices.models import Agent
from barnraise_web.exports import account_records
from barnraise_web.projects import invitations, oversight
from barnraise_web.runs.selectors.lineage import Lineage
from tests.accounts.test_two_factor import is_in, turn_on, with_password
from tests.credit.earning import check_sums
from tests.factories import (
    PASSWORD,
    Volunteer,
    api_client,
    api_token,
    content_of,
    make_user,
    work_off,
)
from tests.trust.cast import Cheat, honest_devices, play

PRIVACY = "/dashboard/privacy/"
DELETE, EXPORT = f"{PRIVACY}delete/", f"{PRIVACY}export/"


def confirmed(client):
    client.post("/accounts/reauthenticate/", {"password": PASSWORD})
    return client


def whole_database():
    with connection.cursor() as cursor:
        tables = connection.introspection.table_names()
        return {name: str(cursor.execute(f"select * from {name}").fetchall()) for name in tables}


def settle_in(project, run):
    """An account that has left its mark wherever one can."""
    user = make_user("zelda", first_name="Zelda")
    EmailAddress.objects.create(user=user, email=user.email, verified=True, primary=True)
    for to in ("zelda", user.email):
        invitation = invitations.invite(
            project.owner, project, NewInvitation(to=to, role="admin"), ""
        )
    invitations.answer(user, invitation, accept=True)
    invitations.invite(user, project, NewInvitation(to="friend@example.org", role="helper"), "")
    project.subscriptions.create(account=user)
    project.webhooks.create(url="https://example.org/whsec_path", secret="whsec_1", added_by=user)
    oversight.report_project(user, project, "Too loud.")
    teams.found(user, "Night shift")
    device = Volunteer(user, "zelda's laptop")
    play(run, 3, [device])
    referees.name_referee(user, project, device.device.pk, True)
    Agent.objects.update_or_create(device=device.device, defaults={"reason": "Zelda is typing."})
    device.device.energy.update_or_create(run=run, defaults={"measured_joules": 7})
    return user, device


def test_the_export_streams_all_of_ones_own_and_no_secret(project, run, as_user, monkeypatch):
    monkeypatch.setattr(account_records, "ROWS_AT_ONCE", 2)
    user, device = settle_in(project, run)
    play(run, 1, [device, Volunteer(make_user("other"), "other's box")])
    api_token(user)
    turn_on(user)
    client = as_user(user)
    assert EXPORT in client.get(PRIVACY).text
    response = client.post(EXPORT)
    assert response.is_async
    assert "no-store" in response["Cache-Control"]
    data = json.loads(text := content_of(response).decode())
    assert (data["format"], data["account"]["email"]) == (1, "zelda@example.org")
    assert {lease["id"] for lease in data["leases"]} == {str(x) for x in device.updates}
    assert [each["name"] for each in data["devices"]] == ["zelda's laptop"]
    assert data["memberships"] == [{"role": "admin", "owner": "owner", "project": "barn"}]
    assert all(data[part] for part in ("ledger", "team", "tokens", "reports", "second_factors"))
    assert [len(data["agents"]), data["energy"][0]["measured_joules"]] == [1, 7]
    hashes = [row.token_hash for model in (Token, Device) for row in model.objects.all()]
    assert not [
        word for word in (*hashes, user.password, "gAAAA", "whsec", "other") if word in text
    ]
    assert [client.post(EXPORT).status_code for _ in range(10)][-2:] == [200, 429]


def test_deleting_leaves_the_work_and_nothing_of_the_person(project, run, owner, as_user):
    user, device = settle_in(project, run)
    token, earned = api_token(user), credit_of(user.pk)
    work_off()
    elsewhere, _ = with_password("zelda")
    client = as_user(user)
    turn_on(user)
    lease = device.take_lease()
    for answer in (client.get(DELETE), client.post(DELETE, {"confirm": "owner"})):
        assert answer.url.startswith("/accounts/reauthenticate/")
    assert confirmed(client).post(DELETE, {"confirm": "Zelda"}).status_code == 400
    assert is_in(elsewhere)
    assert "is deleted" in client.post(DELETE, {"confirm": "zelda"}, follow=True).text

    assert not [table for table, rows in whole_database().items() if "zelda" in rows.lower()]
    assert (is_in(client), is_in(elsewhere)) == (False, False)
    assert not Authenticator.objects.exists()
    assert api_client(token).get("/api/v1/me/").status_code == 401
    assert device.hand_in(lease).status_code == 401
    assert not run.leases.filter(state="issued").exists()
    assert not any(getattr(project, rows).exists() for rows in ("members", "webhooks", "referees"))
    gone = User.objects.get(pk=user.pk)
    assert (gone.is_active, credit_of(gone.pk)) == (False, earned)
    assert gone.alias in client.get(f"/runs/{run.pk}/trust/").text
    log = as_user(owner).get("/projects/owner/barn/members/").text
    assert "Invited a deleted account as admin" in log
    assert gone.alias not in log
    make_user("zelda")
    check_sums()


def test_an_owner_deals_with_their_projects_first(project, owner, as_user):
    client = confirmed(as_user(owner))
    assert DELETE not in client.get(PRIVACY).text
    assert "You own owner/barn" in client.post(DELETE, {"confirm": "owner"}).text
    client.post("/projects/owner/barn/delete/", {"confirm": "owner/barn"})
    assert client.post(DELETE, {"confirm": "owner"}).url == "/"
    work_off()
    assert not project.store.folder.exists()


def test_a_cheat_who_leaves_during_an_audit_is_judged_and_healed_out(run, chance, as_user):
    [honest], cheat = honest_devices(1), Cheat(make_user("cheat"))
    chance(0.0)
    play(run, 2, [honest, cheat])
    chance(1.0)
    cheat.hand_in(cheat.take_lease())
    work_off("screen")
    assert run.audits.filter(author=cheat.device, closed_at=None).exists()
    assert confirmed(as_user(cheat.owner)).post(DELETE, {"confirm": "cheat"}).url == "/"
    chance(0.0)
    work_off()
    play(run, 2, [honest])
    assert cheat.owner.verdicts.get().fraud
    merged = run.updates.filter(lease__device=cheat.device, state="merged")
    assert Lineage(run).removed == {str(update.pk) for update in merged} != set()
    assert credit_of(cheat.owner.pk) == 0
    check_sums()


def test_an_appeal_goes_with_its_account(stranger, as_user):
    device = Volunteer(stranger).device
    verdict = stranger.verdicts.create(device=device, fraud=True, bans=True)
    verdicts.appeal(stranger, verdict, "I live at Rose Cottage.")
    confirmed(as_user(stranger)).post(DELETE, {"confirm": "stranger"})
    assert "Rose Cottage" not in str(whole_database())
    assert stranger.verdicts.get().bans


def test_visitors_are_sent_to_sign_in(db, client):
    for page in ("", "delete/"):
        assert client.get(PRIVACY + page).url.startswith("/accounts/login/")
    for page in ("name/", "export/", "delete/"):
        assert client.post(PRIVACY + page).url.startswith("/accounts/login/")

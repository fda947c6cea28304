"""Two-factor sign-in, with codes worked out by another library than the one that checks them."""

import base64
import re
import time

import pytest
from allauth.account.models import EmailAddress
from allauth.mfa.models import Authenticator
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from django.contrib.sessions.models import Session
from django.core.management import CommandError, call_command
from django.test import Client

from barnraise_web.accounts.models import OutgoingMail
from tests.factories import PASSWORD, api_client, api_token, make_user

ACTIVATE, ASK = "/accounts/2fa/totp/activate/", "/accounts/2fa/authenticate/"


def code(secret, ahead_seconds=0):
    app = TOTP(base64.b32decode(secret), 6, SHA1(), 30)
    return app.generate(int(time.time()) + ahead_seconds).decode()


def with_password(name):
    client = Client()
    return client, client.post("/accounts/login/", {"login": name, "password": PASSWORD}).url


def is_in(client):
    return client.get("/dashboard/").status_code == 200


def turn_on(user):
    """Returns the secret and the recovery codes, as the pages show them."""
    client, _ = with_password(user.username)
    assert "/accounts/2fa/" in client.get("/accounts/email/").text
    assert client.get(ACTIVATE).url.startswith("/accounts/reauthenticate/")
    client.post("/accounts/reauthenticate/", {"password": PASSWORD})
    secret = re.search(r"<code>([A-Z2-7]{32})</code>", client.get(ACTIVATE).text)[1]
    assert "That code is wrong" in client.post(ACTIVATE, {"code": code(secret, 600)}).text
    shown = client.post(ACTIVATE, {"code": code(secret)}, follow=True).text
    return secret, re.findall(r"<code>(\d{8})</code>", shown)


def test_each_code_signs_in_once_and_no_secret_is_stored_as_it_is(owner, settings):
    EmailAddress.objects.create(user=owner, email=owner.email, primary=True)  # And no mail.
    token = api_token(owner)
    secret, recovery = turn_on(owner)
    assert len(recovery) == 10
    stored = [row.data for row in Authenticator.objects.all()]
    assert secret not in str([stored, [row.get_decoded() for row in Session.objects.all()]])
    assert Authenticator.objects.get(type="recovery_codes").data["seed"].startswith("gAAAA")

    for given in (code(secret, 30), recovery[0]):
        for expected in (True, False):
            client, then = with_password("owner")
            assert (then, is_in(client)) == (ASK, False)
            client.post(ASK, {"code": given})
            assert is_in(client) == expected
    assert api_client(token).get("/api/v1/me/").status_code == 200

    settings.SECRET_KEY = "another"
    assert "secret key has changed" in with_password("owner")[0].post(ASK, {"code": "1"}).text


def test_guessing_is_cut_off(owner):
    secret, _ = turn_on(owner)
    client, _ = with_password("owner")
    for _ in range(5):
        client.post(ASK, {"code": code(secret, 600)})
    assert "Too many" in client.post(ASK, {"code": code(secret)}).text


def test_a_site_with_mail_wants_the_address_confirmed(owner, settings, as_user):
    settings.MFA_ALLOW_UNVERIFIED_EMAIL = False
    EmailAddress.objects.create(user=owner, email=owner.email, primary=True)
    assert "Confirm your addresses" in as_user(owner).get(ACTIVATE, follow=True).text
    EmailAddress.objects.update(verified=True)
    assert turn_on(owner)


def test_the_admin_has_no_way_round_it_and_operators_can_turn_it_off(owner, as_user):
    boss = make_user("boss", is_staff=True, is_superuser=True)
    clerk = make_user("clerk", is_staff=True)
    secret, _ = turn_on(boss)
    for client in (as_user(None), as_user(clerk)):
        client.post("/admin/login/", {"username": "boss", "password": PASSWORD})
        assert client.session.get("_auth_user_id") != str(boss.pk)
    client, _ = with_password("boss")
    assert client.get("/admin/", follow=True).request["PATH_INFO"] == ASK
    client.post(ASK, {"code": code(secret)})
    assert client.get("/admin/login/", follow=True).request["PATH_INFO"] == "/admin/"
    assert client.get("/admin/mfa/authenticator/").status_code == 404
    assert client.get(f"/admin/accounts/user/{owner.pk}/change/").status_code == 200

    turn_on(owner)
    chosen = {"action": "turn_off_two_factor", "_selected_action": owner.pk}
    assert "Turned it off for 1" in client.post("/admin/accounts/user/", chosen, follow=True).text
    call_command("turn_off_two_factor", "boss")
    assert all(is_in(with_password(name)[0]) for name in ("owner", "boss"))
    assert {message.to for message in OutgoingMail.objects.all()} == {owner.email, boss.email}
    for name, reason in (("boss", "has no two-factor"), ("nobody", "No account")):
        with pytest.raises(CommandError, match=reason):
            call_command("turn_off_two_factor", name)

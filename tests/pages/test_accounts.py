"""Signing in, linking, devices and tokens."""

import html
import re

import pytest

from barnraise.protocol.errors import RefusedError
from barnraise.protocol.linking import LinkStart
from barnraise_web.accounts import linking, presence, services
from barnraise_web.accounts.models import Device
from barnraise_web.accounts.tokens import bearer_of
from tests import factories

pytestmark = pytest.mark.django_db


def waiting_terminal(purpose="device"):
    request, token = linking.start_link(LinkStart(purpose=purpose, name="attic"), "127.0.0.1")
    return f"/link/?code={request.code}", token


def test_a_code_survives_signing_up(client):
    url, token = waiting_terminal()
    sign_in = client.get(url, follow=True).text
    [sign_up] = {
        html.unescape(href).replace("%2F", "/")
        for href in re.findall(r'href="(/accounts/signup/[^"]*)"', sign_in)
    }
    fields = {"username": "ada", "email": "ada@example.org", "password1": factories.PASSWORD}
    asked = client.post(sign_up, fields, follow=True).text
    assert "attic" in asked
    assert "your own terminal" in asked
    assert not linking.status_of(token).confirmed

    assert "Linked, waiting for" in client.post(url, follow=True).text
    assert bearer_of(f"Bearer {token}").owner.username == "ada"
    assert client.post(url).status_code == 404


@pytest.mark.parametrize("purpose", ["device", "login"])
def test_a_code_that_is_not_mine_is_cancelled_and_its_terminal_is_told(as_owner, purpose):
    url, token = waiting_terminal(purpose)
    assert '<button name="cancel">This is not mine' in as_owner.get(url).text
    assert "The code is cancelled" in as_owner.post(url, {"cancel": ""}, follow=True).text
    assert as_owner.get(url).status_code == as_owner.post(url).status_code == 404
    assert not bearer_of(f"Bearer {token}")
    with pytest.raises(RefusedError, match="cancelled on the site"):
        linking.status_of(token)


def test_a_login_is_not_passed_off_as_a_device(as_owner):
    url, token = waiting_terminal("login")
    assert "full API access" in as_owner.get(url.lower()).text
    assert "attic is signed in" in as_owner.post(url, follow=True).text
    assert bearer_of(f"Bearer {token}").kind == "api"


def test_guessing_codes_is_rate_limited(as_owner):
    url, token = waiting_terminal()
    for _ in range(linking.GUESSES_BY_ACCOUNT.count // 2):
        assert as_owner.get("/link/?code=AAAA-AAAA").status_code == 404
        assert as_owner.post("/link/?code=AAAA-AAAA").status_code == 404
    refused = as_owner.post(url)
    assert refused.status_code == 429
    assert "Try again in" in refused.text
    assert not linking.status_of(token).confirmed


def test_guessing_passwords_is_rate_limited(client, owner):
    for _ in range(10):
        client.post("/accounts/login/", {"login": "owner", "password": "wrong"})
    refused = client.post("/accounts/login/", {"login": "owner", "password": factories.PASSWORD})
    assert "Too many" in refused.text
    assert "_auth_user_id" not in client.session


def test_the_admin_has_no_way_round_the_sign_in_page(client):
    factories.make_user("root", is_staff=True)
    response = client.post("/admin/login/", {"username": "root", "password": factories.PASSWORD})
    assert response["Location"].startswith("/accounts/login/")
    assert "_auth_user_id" not in client.session


@pytest.mark.parametrize("page", ["email", "password/change", "password/reset", "logout"])
def test_account_pages_have_the_sites_design(page, as_owner):
    assert 'class="card sheet' in as_owner.get(f"/accounts/{page}/").text


def test_a_device_is_followed_from_linking_to_leaving(as_owner, owner, run):
    volunteer = factories.Volunteer(owner)

    def shown():
        return as_owner.get("/dashboard/devices/live/").text

    assert "Linked, waiting for" in shown()
    presence.arrive(volunteer.device)
    assert "Online, waiting for a run" in shown()
    factories.train_rounds(run, 1, [volunteer])
    assert f'helping <a href="/runs/{run.pk}/">' in shown()
    presence.depart(volunteer.device)
    assert "Offline" in shown()


def test_renaming_and_revoking_a_device(as_owner, owner):
    volunteer = factories.Volunteer(owner)
    url = f"/dashboard/devices/{volunteer.device.pk}/"
    for bad in ("", "a\0b", "a\x1bb", "x" * 101):
        assert as_owner.post(f"{url}rename/", {"name": bad}).status_code == 400
    as_owner.post(f"{url}rename/", {"name": " shed "})
    assert Device.objects.get().name == "shed"
    as_owner.post(f"{url}revoke/")
    assert not bearer_of(f"Bearer {volunteer.token}")
    for page in (as_owner.get(url).text, live := as_owner.get(f"{url}live/").text):
        assert "Revoked" in page
        assert "barnraise link http://testserver" in page
        assert not re.search("Online|Pause|Rename<|Save|barnraise run|data-url", page)
    assert '<form id="device-settings" hidden>' in live
    for action in ("pause", "rename", "revoke"):
        assert as_owner.post(f"{url}{action}/", {"name": "barn"}).status_code == 409


@pytest.mark.parametrize("kind", ["api", "link"])
def test_a_token_is_shown_once_and_can_be_revoked(kind, as_owner, settings):
    settings.PUBLIC_URL = "https://barn.example.org"
    made = as_owner.post("/dashboard/tokens/new/", {"name": "cluster", "kind": kind}, follow=True)
    [token] = re.findall(r"brn_[\w-]+", made.text)
    line = f"barnraise link https://barn.example.org --token {token}"
    assert (line in made.text) == (kind == "link")
    assert "no-store" in made["Cache-Control"]
    assert token not in as_owner.get("/dashboard/").text
    stored = bearer_of(f"Bearer {token}")
    assert stored.kind == kind
    as_owner.post(f"/dashboard/tokens/{stored.pk}/revoke/")
    assert not bearer_of(f"Bearer {token}")


def test_one_token_too_many_is_a_form_error(as_owner, monkeypatch):
    monkeypatch.setattr(services, "MAX_TOKENS", 0)
    refused = as_owner.post("/dashboard/tokens/new/", {"name": "cluster", "kind": "api"})
    assert refused.status_code == 413
    assert "Revoke one first" in refused.text
    assert 'value="cluster"' in refused.text

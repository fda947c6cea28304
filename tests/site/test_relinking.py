"""`link` in a home folder that has a link, and `unlink`."""

import re

import httpx
import pytest
from typer.testing import CliRunner

from barnraise.cli import volunteer
from barnraise.client.credentials import find_credentials
from barnraise.client.transport import Transport
from barnraise.protocol.errors import BarnraiseError, RefusedError
from barnraise.protocol.linking import Identity
from barnraise_web.accounts import linking, services
from barnraise_web.accounts.models import Device, LinkRequest
from barnraise_web.accounts.tokens import bearer_of
from tests.factories import api_token, in_process

SITE = "http://localhost"


def answer_with(monkeypatch, site):
    way = {"transport": httpx.MockTransport(site)}
    monkeypatch.setattr("barnraise.client.transport.reaching", lambda _: way)


def command(*words):
    return CliRunner().invoke(volunteer.app, words, catch_exceptions=False).stdout


def token():
    return find_credentials("device").token


@pytest.fixture(params=["token", "code"])
def link(request, db, monkeypatch):
    answer_with(monkeypatch, in_process)

    def link(account, *words):
        def confirm(seconds):
            linking.confirm_link(account, LinkRequest.objects.get(state="waiting").code, "here")

        monkeypatch.setattr("barnraise.client.linking.time.sleep", confirm)
        with_token = ["--token", api_token(account)] * (request.param == "token")
        return command("link", *words, *with_token)

    return link


def test_linking_twice_gives_one_device_whose_agents_go_on(link, owner):
    link(owner, SITE, "--name", "Attic")
    first = token()
    assert "Linked Attic to owner" in link(owner, SITE)
    assert "Linked Cellar to owner" in link(owner, "--name", "Cellar")
    assert (token(), bearer_of(f"Bearer {first}")) == (first, Device.objects.get())


def test_linking_to_another_account_or_address_revokes_the_old_device(link, owner, stranger):
    link(owner, SITE)
    link(stranger, SITE)
    assert Device.objects.get(revoked_at=None).owner == stranger
    assert f"Unlinked from {SITE}" in link(owner, "http://127.0.0.1")
    assert Device.objects.get(revoked_at=None) == bearer_of(f"Bearer {token()}")


@pytest.mark.parametrize("slot", ["gpu0", "gpu1"])
def test_the_advice_to_a_revoked_device_works(link, owner, slot):
    link(owner, SITE)
    devices = {name: bearer_of(f"Bearer {token()}/{name}") for name in ("gpu0", "gpu1")}
    services.revoke_device(devices[slot])
    with pytest.raises(RefusedError, match="was revoked") as refused:
        Transport(SITE, f"{token()}/{slot}").get("me/", Identity)
    link(owner, *re.findall("`barnraise link (http.*)`", refused.value.reason))
    assert Transport(SITE, f"{token()}/{slot}").get("me/", Identity).account == "owner"
    assert SITE in refused.value.reason


def test_unlink_revokes_and_forgets_but_not_behind_the_sites_back(owner, monkeypatch):
    def link():
        answer_with(monkeypatch, in_process)
        command("link", SITE, "--token", api_token(owner))
        return bearer_of(f"Bearer {token()}")

    for revoked_already in (False, True):
        device = link()
        if revoked_already:
            services.revoke_device(device)
        assert f"Unlinked from {SITE}" in command("unlink")
        assert not Device.objects.filter(revoked_at=None)
        assert not find_credentials("device")
    assert "not linked" in command("unlink")

    link()
    answer_with(monkeypatch, lambda request: httpx.Response(502, stream=httpx.ByteStream(b"")))
    with pytest.raises(BarnraiseError, match=r"still linked.*unlink --force"):
        command("unlink")
    assert f"Revoke this device at {SITE}" in command("unlink", "--force")
    assert not find_credentials("device")

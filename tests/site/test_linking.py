from dataclasses import replace
from datetime import timedelta

import pytest
from django.core import serializers
from django.utils import timezone

from barnraise.protocol.errors import RefusedError
from barnraise_web.accounts import linking
from barnraise_web.accounts.models import Device, LinkRequest, Token
from tests.factories import api_client, api_token, make_user


def start(client, purpose="device"):
    return client.post("/api/v1/link/", {"purpose": purpose, "name": "pc"}, "application/json")


def poll(client, offer):
    return client.post("/api/v1/link/poll/", {"token": offer["token"]}, "application/json").json()


@pytest.mark.parametrize(("purpose", "kind"), [("device", "device"), ("login", "api")])
def test_a_token_works_once_its_code_is_confirmed(client, owner, stranger, purpose, kind):
    offer = start(client, purpose).json()
    terminal = api_client(offer["token"])
    assert poll(client, offer) == {"confirmed": False, "kept": False}
    assert terminal.get("/api/v1/me/").status_code == 401

    linking.confirm_link(owner, f" {offer['code'].lower().replace('-', ' ')} ", "here")
    assert poll(client, offer) == poll(client, offer) == {"confirmed": True, "kept": False}
    assert terminal.get("/api/v1/me/").json() == {
        "account": "owner",
        "kind": kind,
        "name": "pc",
        "credit": 0,
    }
    with pytest.raises(RefusedError, match="No terminal"):
        linking.confirm_link(stranger, offer["code"], "here")


def test_a_code_expires(client, owner):
    offer = start(client).json()
    LinkRequest.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert poll(client, offer)["code"] == "expired"
    with pytest.raises(RefusedError, match="No terminal"):
        linking.confirm_link(owner, offer["code"], "here")


def test_no_token_is_stored(client, owner):
    waiting, token = start(client).json()["token"], api_token(owner)
    linked = api_client(token).post("/api/v1/devices/", {"name": "pc"}, "application/json").json()
    rows = [model.objects.get() for model in (LinkRequest, Token, Device)]
    stored = serializers.serialize("json", rows)
    assert not any(secret[4:20] in stored for secret in (waiting, token, linked["token"]))


def test_asking_for_codes_is_rate_limited(client, db, monkeypatch):
    monkeypatch.setattr(linking, "STARTS", replace(linking.STARTS, count=3))
    assert [start(client).status_code for _ in range(4)] == [201] * 3 + [429]


def test_a_room_of_machines_is_linked_from_one_address_by_one_person(client, owner):
    for _ in range(100):
        code = start(client).json()["code"]
        linking.find_link(owner, code, "lab")
        linking.confirm_link(owner, code, "lab")
    assert owner.devices.count() == 100


@pytest.mark.parametrize("rate", [linking.GUESSES_BY_ACCOUNT, linking.GUESSES_BY_ADDRESS])
def test_guessing_codes_is_rate_limited_by_account_and_by_address(client, owner, rate):
    def guess(code, number):
        by_account = rate is linking.GUESSES_BY_ACCOUNT
        linking.confirm_link(
            *((owner, code, f"at{number}") if by_account else (make_user(), code, "at"))
        )

    for number in range(rate.count):
        with pytest.raises(RefusedError, match="No terminal"):
            guess("AAAA-AAAA", number)
    with pytest.raises(RefusedError, match="Too many"):
        guess(start(client).json()["code"], -1)

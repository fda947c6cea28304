"""How a tab gets its device, and what becomes of a guest."""

import json
import re
import uuid
from copy import deepcopy

import pytest
from channels.db import database_sync_to_async as call
from django.core.cache import cache
from django.utils import timezone

from barnraise.protocol import sockets, work
from barnraise.protocol.errors import RefusedError
from barnraise_web.accounts import browsers, tabs
from barnraise_web.accounts.models import Device, User
from barnraise_web.accounts.tokens import bearer_of
from barnraise_web.credit.selectors import credit_of
from barnraise_web.deletion.guests import AWAY
from barnraise_web.infra.rates import Rate
from tests.accounts.browsers import Browser
from tests.factories import (
    HARDWARE,
    PASSWORD,
    Volunteer,
    api_client,
    content_of,
    keep_time,
    leaderboard,
    train_rounds,
)
from tests.site.test_sockets import PATIENCE, Socket, like_a_server

TAB = work.Hardware(kind=work.TAB, description="Chromium", memory_bytes=2**31)


@pytest.fixture
def browser(db):
    return Browser()


def test_a_browser_keeps_its_guest_and_device_and_only_the_newest_token_works(browser):
    response = browser.ask_for_token()
    first, cookie = response.json(), response.cookies[browsers.COOKIE]
    assert re.fullmatch(r"Guest \w{6}", first["account"])
    assert cookie["httponly"]
    assert "no-store" in response["Cache-Control"]
    device = bearer_of(f"Bearer {first['token']}")
    assert (device.name, device.kind) == ("Browser tab", work.TAB)
    assert not device.owner.has_usable_password()
    assert browser.contribute() == device
    assert not bearer_of(f"Bearer {first['token']}")

    browser.cookies[browsers.COOKIE] = cookie.value + "x"
    assert browser.contribute().owner != device.owner


def test_people_who_share_a_browser_each_keep_their_own_device(browser, owner, stranger):
    guests = browser.contribute()
    devices = {}
    for account in (owner, stranger, owner):
        browser.force_login(account)
        device = browser.contribute()
        assert device.owner == account
        assert devices.setdefault(account, device) == device
        browser.post("/accounts/logout/")
        assert not browser.device, "signing out stops the account's tab"
        assert browser.contribute() == guests


def test_a_tabs_pages_offer_only_what_works_and_a_revoked_one_starts_anew(browser, owner):
    browser.force_login(owner)
    device = browser.contribute()
    page = f"/dashboard/devices/{device.pk}/"
    assert not re.search("barnraise (run|set)|Pause|Save", browser.get(page).text)
    assert "barnraise run" not in browser.get("/dashboard/devices/live/").text
    assert browser.post(f"{page}pause/").status_code == 409
    browser.post(f"{page}rename/", {"name": "Phone"})
    assert browser.contribute().name == "Phone"
    browser.post(f"{page}revoke/")
    assert not browser.device
    assert browser.contribute() != device


def test_new_guests_are_limited_by_address_and_old_ones_are_not(browser, monkeypatch):
    monkeypatch.setattr(tabs, "NEW_GUESTS", Rate("new guests", 1, 60))
    browser.contribute()
    refused = Browser().ask_for_token()
    assert (refused.status_code, refused.json()["code"]) == (429, "rate_limited")
    assert browser.contribute()
    assert Browser().ask_for_token(REMOTE_ADDR="127.0.0.2").status_code == 200


def test_a_guest_that_was_shut_out_stays_out_and_is_not_claimed(browser):
    guest = browser.contribute().owner
    User.objects.update(is_active=False)
    assert browser.ask_for_token().status_code == 403
    browser.sign_up("zelda")
    assert browser.contribute().owner != guest


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("guests", [True, True]), ("accounts", [False, True]), ("off", [False, False])],
)
def test_the_policy_holds_for_new_tokens_and_old(policy, expected, browser, owner, settings):
    def may_work(device, hardware):
        try:
            tabs.require_tab_allowed(device, hardware)
        except RefusedError:
            return False
        return True

    (signed_in := Browser()).force_login(owner)
    devices = [browser.contribute(), signed_in.contribute()]
    settings.TAB_POLICY = policy
    assert [may_work(device, TAB) for device in devices] == expected
    assert [each.ask_for_token().status_code == 200 for each in (browser, signed_in)] == expected
    assert not any(may_work(device, HARDWARE) for device in devices)
    assert may_work(Volunteer(owner).device, HARDWARE)


def test_a_tabs_token_is_good_for_work_alone(browser):
    browser.contribute()
    api, lease = api_client(browser.token), f"/api/v1/runs/1/leases/{uuid.uuid4()}/"
    assert api.get("/api/v1/me/").status_code == 200
    assert api_client(f"{browser.token}/gpu1").get("/api/v1/me/").status_code == 401
    refused = (
        api.post("/api/v1/devices/", {"name": "another"}, "application/json"),
        api.delete("/api/v1/device/"),
        api.get(lease),
        api.post(f"{lease}challenge/"),
    )
    assert [response.status_code for response in refused] == [403] * 4
    assert Device.objects.count() == 1


@pytest.mark.django_db(transaction=True)
async def test_the_socket_takes_a_token_as_a_subprotocol_until_there_is_a_newer_one():
    async def connect(token):
        scope = {"type": "websocket", "path": sockets.DEVICE_SOCKET_PATH, "headers": []}
        socket = Socket(like_a_server, scope | {"subprotocols": ["barnraise", f"bearer.{token}"]})
        await socket.send_input({"type": "websocket.connect"})
        return socket, await socket.receive_output(PATIENCE)

    browser = Browser()
    device, token = await call(browser.contribute)(), browser.token
    socket, answer = await connect(token)
    assert (answer["type"], answer["subprotocol"]) == ("websocket.accept", "barnraise")
    assert (await socket.hear())["account"] == device.owner.shown_as
    await call(browser.contribute)()
    assert await socket.hear() == {"closed": sockets.CLOSE_REVOKED}
    stale, answer = await connect(token)
    assert answer["type"] == "websocket.close"
    for each in (socket, stale):
        await each.send_input({"type": "websocket.disconnect", "code": 1000})
        await each.wait(PATIENCE)


def test_signing_up_claims_everything_once(browser, run, owner):
    device = browser.contribute()
    guest = device.owner
    train_rounds(run, 1, [Volunteer(guest)])
    earned = credit_of(guest.pk)
    assert [(row.handle, row.credit) for row in leaderboard()] == [(guest.shown_as, earned)]
    assert guest.shown_as in browser.get("/accounts/signup/").text
    for name, password in (("owner", PASSWORD), ("zelda", "short")):
        assert browser.sign_up(name, password).status_code == 200
    assert browser.device.owner.guest

    copy = Browser()
    copy.cookies = deepcopy(browser.cookies)
    assert browser.sign_up("zelda").status_code == 302
    assert browser.device == device, "a tab that is training goes on"
    assert not browser.device.owner.guest
    assert copy.sign_up("second").status_code == 302
    assert [(row.handle, row.credit) for row in leaderboard()] == [("zelda", earned)]
    assert browser.contribute() == device

    exported = content_of(browser.post("/dashboard/privacy/export/")).decode()
    assert json.loads(exported)["ledger"]
    assert device.browser not in exported
    browser.post("/accounts/reauthenticate/", {"password": PASSWORD})
    browser.post("/dashboard/privacy/delete/", {"confirm": "zelda"})
    assert not browser.device
    assert not Device.objects.filter(owner=guest).exclude(browser="")
    assert browser.contribute().owner != guest


def test_a_claimed_device_is_never_handed_to_a_visitor(browser):
    device = browser.contribute()
    browser.sign_up("zelda")
    browser.post("/accounts/logout/")
    assert browser.contribute().owner != device.owner


def test_only_guests_that_left_a_day_ago_with_nothing_handed_in_are_removed(run):
    worker, dropper, looker, recent, member = (Browser() for _ in range(5))
    guests = {each: each.contribute().owner for each in (worker, dropper, looker, recent, member)}
    train_rounds(run, 1, [Volunteer(guests[worker])])
    Volunteer(guests[dropper]).take_lease(steps=1)
    member.sign_up("zelda")
    Device.objects.update(present_until=timezone.now() - AWAY)
    recent.contribute()
    cache.clear()
    keep_time()
    left = [each for each, guest in guests.items() if User.objects.filter(pk=guest.pk)]
    assert left == [worker, recent, member]
    assert looker.contribute().owner.guest
    train_rounds(run, 1)

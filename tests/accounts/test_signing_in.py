"""Signing in to an account in a browser that has a guest, and what Contribute then shows."""

import re
from datetime import date

import pytest
from allauth.account.models import EmailAddress
from django.utils import timezone

from barnraise_web.accounts import presence
from barnraise_web.accounts.models import User
from barnraise_web.credit.selectors import credit_of, spendable
from barnraise_web.inference.serving.models import Fee, Service
from tests.accounts.browsers import Browser
from tests.accounts.test_two_factor import ASK, turn_on
from tests.credit.earning import check_sums, earn
from tests.factories import Volunteer, leaderboard, work_off


@pytest.fixture
def browser(run):
    """Its guest's tab is at work, and has earned 5 credit, of which 2 are held."""
    presence.arrive(tab := (browser := Browser()).contribute())
    earn(run, tab.owner, 3, days_ago=40)
    earn(run, tab.owner, 2, settled=False)
    return browser


def shown(browser, url="/contribute/"):
    page = browser.get(url).text
    return dict(re.findall(r"data-(account|credit|earned)>(?:<span[^>]*>)?([^<]*)", page))


def test_the_credit_and_new_work_go_to_the_account(browser, run, owner):
    tab, volunteer = browser.device, Volunteer(browser.device.owner)
    guest = tab.owner
    earn(run, owner, 10)
    assert shown(browser) == {"account": guest.shown_as, "credit": "5", "earned": "0"}
    assert "Signing in makes that work yours" in browser.get("/accounts/login/").text
    lease = volunteer.take_lease(steps=1)

    assert f"credit of {guest.shown_as} are now yours" in browser.sign_in("owner").text
    assert (browser.device, browser.device.owner) == (tab, owner)
    assert not User.objects.filter(pk=guest.pk)
    assert shown(browser) == {"account": "owner", "credit": "15", "earned": "0"}
    assert spendable(account=owner) == 13_000
    for board in (leaderboard(), leaderboard(run.project)):
        assert [(row.handle, row.credit) for row in board] == [("owner", 15)]
    assert volunteer.hand_in(lease).status_code == 201
    work_off()
    assert credit_of(owner.pk) > 15
    check_sums()

    browser.post("/accounts/logout/")
    assert not browser.device
    assert browser.contribute().owner.guest


def test_served_models_pay_the_account_from_then_on(browser, run, owner):
    guest, fee = browser.device.owner, {"run": run, "kind": "trained", "day": date(2026, 1, 1)}
    shares = {str(guest.pk): 0.25, str(owner.pk): 0.5}
    Service.objects.create(run=run, version=run.head, shares=shares)
    for account in (guest, owner):
        Fee.objects.create(account=account, millicredits=7, **fee)
    browser.sign_in("owner")
    assert Service.objects.get().shares == {str(owner.pk): 0.75}
    assert list(Fee.objects.values_list("account", "millicredits")) == [(owner.pk, 14)]


def test_nothing_moves_before_the_second_factor(browser, owner):
    EmailAddress.objects.create(user=owner, email=owner.email, primary=True)
    _, recovery = turn_on(owner)
    browser.sign_in("owner")
    browser.post(ASK, {"code": "000000"})
    assert (browser.device.owner.guest, credit_of(owner.pk)) == (True, 0)
    browser.post(ASK, {"code": recovery[0]})
    assert (browser.device.owner, credit_of(owner.pk)) == (owner, 5)


@pytest.mark.parametrize(
    "why",
    ["was someone else", "has failed an audit", "has an audit in dispute", "is kept out of a run"],
)
def test_a_stranger_or_a_guest_with_a_record_stays_apart(browser, run, owner, why):
    guest = (tab := browser.device).owner
    if why == "was someone else":
        back = browser.post("/contribute/guest/disown/?next=/contribute/").url
        assert back == "/accounts/login/?next=%2Fcontribute%2F"
    elif why == "is kept out of a run":
        run.barred.add(guest)
    else:
        (volunteer := Volunteer(guest)).hand_in(volunteer.take_lease(steps=1))
        fields = {"update": run.updates.get(), "author": tab, "evidence_data": {}}
        audit = run.audits.create(disputed=True, **fields)
        if why == "has failed an audit":
            run.audits.update(closed_at=timezone.now())
            audit.verdicts.create(account=guest, device=tab, fraud=False, bans=False)
    assert why in browser.get("/accounts/login/").text
    browser.sign_in("owner")
    assert (browser.device.owner, credit_of(guest.pk), credit_of(owner.pk)) == (guest, 5, 0)
    assert f"still helps as {guest.shown_as}" in browser.get("/contribute/").text
    presence.depart(tab)
    assert browser.contribute().owner == owner


@pytest.mark.parametrize("is_working", [True, False])
def test_the_browser_keeps_one_device_for_the_account(owner, is_working):
    (browser := Browser()).sign_in("owner")
    own = browser.contribute()
    browser.post("/accounts/logout/")
    guests = browser.contribute()
    if is_working:
        presence.arrive(guests)
    browser.sign_in("owner")
    assert owner.devices.get(revoked_at=None) == (guests if is_working else own)


def test_the_tabs_credit_counts_from_the_pages_opening_and_is_part_of_the_total(browser, run):
    [live] = re.findall(r'id="run-source".*data-url="([^"]*)"', browser.get("/contribute/").text)
    earn(run, browser.device.owner, 4).update(device=browser.device)
    browser.sign_up("zelda")
    assert shown(browser, live) == {"account": "zelda", "credit": "9", "earned": "4"}
    assert "Sign out" in browser.get(live).text
    assert shown(Browser(), live) == {"account": "", "credit": "0", "earned": "0"}

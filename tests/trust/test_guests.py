"""Guests get the least trust, and no tab is a referee."""

from dataclasses import replace

import pytest

from barnraise.coordination import audits
from barnraise.coordination.audits import Auditor, Cause, Dice, Record
from barnraise.coordination.shares import Author, cap_shares
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.work import TAB
from barnraise_web.accounts.models import Device
from barnraise_web.audits.models import Referee, Verdict
from barnraise_web.audits.services import inspections, referees
from barnraise_web.pages.selectors.trust import TrustReport
from tests.accounts.browsers import Browser
from tests.factories import Volunteer, make_user, take_leases, work_off
from tests.trust.cast import Cheat, honest_devices, play

DICE = [Dice(b"secret", str(number)) for number in range(200)]


def test_a_guests_chance_of_an_audit_stops_falling_at_a_quarter():
    records = [Record(streak, 0, 0, 1e-6, guest=True) for streak in (0, 1, 2, 3, 4, 999)]
    assert [audits.audit_chance(record) for record in records] == [1, 1, 0.5, 0.25, 0.25, 0.25]
    assert audits.audit_chance(replace(records[-1], share_of_stake=0.75)) == 1
    draws = filter(None, (audits.draw_audit(records[-1], dice) for dice in DICE))
    assert {draw.cause for draw in draws} == {Cause.NEW}


def test_a_guest_never_wins_the_lot_for_an_audit():
    guest, new = Auditor("guest", 100, 99, guest=True), Auditor("new", 1, 0)
    assert {audits.choose_auditor([guest, new], dice) for dice in DICE} == {"new"}
    assert audits.choose_auditor([guest], DICE[0]) is None


def test_guests_share_the_third_of_new_accounts_however_many_audits_they_pass():
    authors = [Author("proven", 4), Author("a", 99, guest=True), Author("b", 99, guest=True)]
    assert cap_shares([0.4, 0.3, 0.3], authors).value == pytest.approx([2 / 3, 1 / 6, 1 / 6])


def test_the_site_holds_guests_to_those_rules_and_lets_an_accounts_tab_audit(run, monkeypatch):
    guest, member = devices = [Volunteer(Browser().contribute().owner), *honest_devices(1)]
    play(run, 1, devices)
    run.participants.update(streak=9)
    records = []
    monkeypatch.setattr(audits, "audit_chance", lambda record: records.append(record) or 1.0)
    for device, lease in take_leases(devices):
        device.hand_in(lease)
    Device.objects.update(kind=TAB)
    work_off()
    assert [record.guest for record in records] == [True, False]
    assert not guest.device.inspections.exists()
    assert member.device.inspections.filter(state="waiting", role="peer").exists()
    assert run.updates.filter(lease__device=guest.device).last().weight == pytest.approx(1 / 3)
    standings = {who.account: who.standing for who in TrustReport(run).contributors}
    assert standings == {guest.owner.shown_as: "New", member.owner.shown_as: "Proven"}


def test_a_banned_guest_appeals_with_no_account_and_signing_up_keeps_the_ban(run, chance):
    chance(1.0)
    browser = Browser()
    guest = browser.contribute().owner
    play(run, 1, [Cheat(guest), *honest_devices(1)])
    verdict = Verdict.objects.get(account=guest, fraud=True)
    page = verdict.get_absolute_url()
    assert browser.contribute().owner == guest
    assert f"{page}appeal/" in browser.get(page).text
    assert f"{page}appeal/" not in Browser().get(page).text
    (other := Browser()).contribute()
    assert "/accounts/login/" in other.post(f"{page}appeal/", {"text": "Not mine."})["Location"]
    browser.post(f"{page}appeal/", {"text": "My phone was hot."})
    assert "My phone was hot." in browser.get(page).text
    assert "My phone was hot." not in other.get(page).text
    assert "takes over that ban" in browser.get("/accounts/signup/").text
    browser.sign_up("zelda")
    assert "zelda is banned" in browser.get(page).text


def test_a_tab_cannot_be_named_as_a_referee(project, owner):
    browser = Browser()
    browser.force_login(owner)
    tab = browser.contribute()
    with pytest.raises(RefusedError):
        referees.name_referee(owner, project, tab.pk, True)
    browser.force_login(make_user(is_staff=True, is_superuser=True))
    refusal = browser.post("/admin/trust/referee/add/", {"device": tab.pk})
    assert "cannot be a referee" in refusal.text
    assert not Referee.objects.exists()


def test_a_referee_that_turns_out_to_be_a_tab_gets_no_held_out_data(run, owner):
    named = Volunteer(owner)
    named.ask()
    referees.name_referee(owner, run.project, named.device.pk, True)
    inspections.order_appraisal(run, run.head)
    assert named.device.inspections.filter(state="waiting").exists()
    Device.objects.update(kind=TAB)
    inspections.keep_inspections_moving()
    inspections.order_appraisal(run, run.head)
    assert not named.device.inspections.filter(state="waiting").exists()

"""Tabs in real Chromium, beside a real agent. They share one site, which is slow to start."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.e2e.bare import BareChromium
from tests.e2e.browsing import press
from tests.e2e.processes import PASSWORD, Site
from tests.e2e.relay import Relay
from tests.e2e.tabs import Volunteer, chromium_with_a_card
from tests.samples import write_recipe

pytestmark = pytest.mark.long

SUPPLIES = """
window.battery = Object.assign(new EventTarget(), {charging: true});
window.link = Object.assign(new EventTarget(), {type: "wifi"});
navigator.getBattery = async () => battery;
Object.defineProperty(navigator, "connection", {value: link});
"""
OTHER_DATA = """
const parse = Response.prototype.json;
Response.prototype.json = async function () {
  const answer = await parse.call(this);
  for (const range of answer.lease?.data ?? []) range.seed ^= 1;
  return answer;
};
"""


def test_tabs_are_full_members_of_a_run(playwright, tmp_path):
    browser = chromium_with_a_card(playwright)
    settings = {"BARNRAISE_TABS": "guests", "BARNRAISE_HEARTBEAT_SECONDS": 0.5}
    with (
        closing(Site(tmp_path, **settings)) as site,
        site.start().client() as client,
        closing(Relay(site.port)) as relay,
    ):
        run = client.submit(write_recipe(tmp_path, steps=10**5, method={"lease_steps": 12}))
        ada = Volunteer(browser, site, run, relay.url, processors=4)
        ada.context.add_init_script(SUPPLIES)
        a_guest_alone_lowers_the_loss(ada)
        a_second_tab_does_not_compete(ada)
        it_spares_the_battery_and_a_metered_link(ada)
        signing_up_claims_the_credit(ada)

        agent = site.agent(site.link("bo"))
        each_audits_the_other(ada)
        for mishap in (reloading, closing_it, going_offline, a_full_cache):
            ada.shows("Training")
            mishap(ada, relay)
            ada.carries_on()
        ada.stop()
        ada.check()
        with closing(BareChromium(site, run, tmp_path / "profile")) as bare:
            it_outlasts_freezing_and_trains_while_hidden(bare)
        a_tampered_tab_is_caught(Volunteer(browser, site, run))
        a_guest_signs_in_and_links_a_machine(Volunteer(browser, site, run))

        agent.kill()
        a_card_trains_until_it_is_lost(Volunteer(browser, site, run), browser)
        a_small_machine_is_told_so(Volunteer(browser, site, run))
        stop_hands_in_even_if_the_site_is_away(ada, relay)
        it_stops_unseen_when_the_run_ends(ada, client)
        the_playground_answers_as_the_site_does(ada)
        assert {finding for finding, _ in ada.audits() + ada.replays()} <= {"sound", ""}
        assert "Traceback" not in site.server.output


def newest_version(tab):
    return tab.site.rows("select max(number) from runs_version")[0][0]


def rounds_go_on_without(tab):
    goal, before = newest_version(tab) + 4, len(tab.updates())
    tab.wait_for(lambda: newest_version(tab) >= goal, "rounds without the tab")
    assert len(tab.updates()) <= before + 2  # One that was being screened, and one on its way.


def a_guest_alone_lowers_the_loss(tab):
    tab.open()
    expect(tab.page.locator("[data-download]")).to_have_text(re.compile(r"\d MB"))
    assert not [url for url in tab.requests if re.search(r"/api/|runtime|agent\.js", url)]
    assert not tab.site.rows("select 1 from accounts_device")

    tab.contribute().carries_on(6)
    (first,), *_, (last,) = tab.site.rows("select check_loss from runs_version order by number")
    assert last < first - 1
    assert tab.site.rows("select hardware from accounts_device") == [("WebAssembly, 2 threads",)]
    expect(tab.page.locator("[data-account]")).to_contain_text("Guest")
    for figure in ("speed", "earned", "credit"):
        expect(tab.page.locator(f"[data-{figure}]")).to_have_text(re.compile("[1-9]"))
    tab.page.set_viewport_size({"width": 360, "height": 640})
    tab.page.locator("footer.colophon").scroll_into_view_if_needed()
    expect(tab.page.get_by_role("button", name="Stop")).to_be_in_viewport(ratio=1)
    assert tab.page.evaluate("document.documentElement.scrollWidth") <= 360


def a_second_tab_does_not_compete(tab):
    with tab.context.new_page() as second:
        second.goto("/contribute/")
        press(second, "Contribute")
        expect(second.locator("[data-reason]")).to_contain_text("Another tab of this browser")
    tab.carries_on(1)


def it_spares_the_battery_and_a_metered_link(tab):
    for change, words in (
        ("battery.charging = false; battery.dispatchEvent(new Event('chargingchange'))", "battery"),
        ("link.type = 'cellular'; link.dispatchEvent(new Event('change'))", "a metered link"),
    ):
        tab.page.evaluate(change)
        tab.shows(f"Paused while on {words}")
        tab.wait_for(lambda: tab.site.rows("select 1 from accounts_device where resting"), "rest")
        tab.page.get_by_label(f"Also on {words}").check()
        tab.carries_on(1)


def signing_up_claims_the_credit(tab):
    with tab.context.expect_page() as opened:
        tab.page.get_by_role("banner").get_by_role("link", name="Sign up").click()
    with opened.value as page:
        for name, text in (
            ("username", "ada"),
            ("email", "a@example.org"),
            ("password1", PASSWORD),
        ):
            page.locator(f"[name={name}]").fill(text)
        press(page, "Sign up")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    expect(tab.page.locator("[data-account]")).to_have_text("ada")
    expect(tab.page.get_by_role("button", name="Sign out")).to_be_visible()
    tab.carries_on(1)
    earners = "select username from credit_balance join accounts_user u on u.id = account_id"
    assert tab.site.rows(earners) == [("ada",)]


def each_audits_the_other(tab):
    tab.wait_for(lambda: ("sound", "cpu") in tab.audits() and tab.replays(), "audits both ways")
    assert all(finding == "sound" and apart < 0.05 for finding, apart in tab.replays())
    first_steps = tab.site.rows(
        "select evidence_data ->> '$.first_step' from trust_audit "
        "where auditor_id = ? and finding = 'sound'",
        tab.device,
    )
    assert max(first_steps) < (0.2,), "its traces prove its work"


def reloading(tab, relay):
    tab.page.reload()
    rounds_go_on_without(tab)
    expect(tab.page.locator("#tab-bar")).to_be_hidden()
    relay.requests.clear()
    tab.contribute().carries_on(1)
    ((first,),) = tab.site.rows("select weights_hash from runs_version where number = 0")
    ((graph,),) = tab.site.rows("select hash from tabs_graph where purpose = 'step'")
    assert not [head for head in relay.requests if re.search(rf"\.bin |{graph}|{first}", head)]


def closing_it(tab, relay):
    tab.page.close()
    rounds_go_on_without(tab)
    tab.open().contribute()


def going_offline(tab, relay):
    relay.down = relay.blocks_sockets = True
    relay.break_connections()
    rounds_go_on_without(tab)
    tab.shows("The site cannot be reached")
    relay.down = False
    tab.page.evaluate("dispatchEvent(new Event('online'))")
    tab.wait_for(lambda: any("check-in" in head for head in relay.requests), "a check-in")
    relay.blocks_sockets = False


def a_full_cache(tab, relay):
    tab.stop()
    press(tab.page, re.compile("Remove .* of downloads"))
    expect(tab.page.locator("[data-forget]")).to_be_hidden()
    tools = tab.context.new_cdp_session(tab.page)
    tools.send("Storage.overrideQuotaForOrigin", {"origin": relay.url, "quotaSize": 1})
    relay.cut = (lambda head: ".bin" in head), "down", 1_000_000
    tab.contribute().wait_for(
        lambda: any(".bin" in head and "Range: bytes=" in head for head in relay.requests),
        "the rest of the download",
    )
    tab.carries_on(1)


def it_outlasts_freezing_and_trains_while_hidden(tab):
    tab.contribute().carries_on(1)
    tab.call("Page.setWebLifecycleState", state="frozen")
    rounds_go_on_without(tab)
    tab.call("Page.setWebLifecycleState", state="active")
    tab.carries_on()
    assert tab.evaluate("document.visibilityState") == "hidden"


def a_tampered_tab_is_caught(tab):
    def tamper(route):
        script = route.fetch()
        route.fulfill(response=script, body=OTHER_DATA + script.text())

    tab.context.route("**/agent.js", tamper)
    tab.open().contribute()
    expect(tab.page.locator("[data-reason]")).to_contain_text("is banned from this site")
    assert tab.site.rows("select device_id, fraud from trust_verdict") == [(tab.device, 1)]
    tab.context.close()


def shows_the_sites_total(tab, account):
    """Returns the tab's own part of it."""
    earned = (
        "select sum(millicredits) from credit_balance join accounts_user u on u.id = account_id "
        "where shown_as = ?"
    )
    figures = """() => ['earned', 'credit'].map(name => Math.round(
        1000 * document.querySelector(`[data-${name}] span`).title.replaceAll(',', '')))"""
    expect(tab.page.locator("[data-account]")).to_have_text(account)
    tab.wait_for(
        lambda: [(tab.page.evaluate(figures)[1],)] == tab.site.rows(earned, account), "the total"
    )
    own, total = tab.page.evaluate(figures)
    assert own <= total > 0
    return own


def a_guest_signs_in_and_links_a_machine(tab):
    page, site = tab.page, tab.site
    site.account("cy")
    tab.open().contribute().carries_on(1)
    guest = page.locator("[data-account]").text_content()
    tab.stop()
    assert shows_the_sites_total(tab, guest) > 0
    page.reload()
    expect(page.locator("[data-figures]")).to_be_visible()
    shows_the_sites_total(tab, guest)

    tab.contribute().shows("Training")
    asking = {"purpose": "device", "name": "attic"}
    page.get_by_label("Code").fill(page.request.post("/api/v1/link/", data=asking).json()["code"])
    with tab.context.expect_page() as opened:
        press(page, "Continue")
    with opened.value as other:
        expect(other.get_by_text("Signing in makes that work yours")).to_be_visible()
        other.locator("[name=login]").fill("cy")
        other.locator("[name=password]").fill(PASSWORD)
        press(other, "Sign in")
        press(other, "Link the device")
        a_revoked_devices_page_says_so(other)
    tab.carries_on(1)
    tab.stop()
    assert shows_the_sites_total(tab, "cy") > 0
    assert not site.rows("select 1 from accounts_user where shown_as = ?", guest)

    with tab.context.new_page() as other:
        with other.expect_response("**/devices/live/*"):
            other.goto("/dashboard/")
        page.get_by_role("button", name="Sign out").click()
        expect(other.locator("#stale")).to_contain_text("you can no longer see it")
        expect(other.locator("#own-devices")).to_be_hidden()
    tab.check()
    tab.context.close()


def a_revoked_devices_page_says_so(page):
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    with page.context.new_page() as other:
        other.goto(f"{page.url}revoke/")
        press(other, "Revoke the device")
    expect(page.locator("#device-status")).to_contain_text("Revoked")
    expect(page.get_by_role("button", name=re.compile("Pause|Save"))).to_have_count(0)


def a_card_trains_until_it_is_lost(tab, browser):
    choice = tab.open().page.get_by_label("Use")
    expect(choice).to_have_value("wasm")  # It is faster than a card of software.
    choice.select_option("webgpu")
    tab.contribute().wait_for(tab.audits, "an audit")
    assert tab.updates("d.hardware")[-1] == ("WebGPU",)

    tab.shows("Training")
    browser.new_browser_cdp_session().send("Browser.crashGpuProcess")
    tab.carries_on()
    assert tab.updates("d.hardware")[-1] == ("WebAssembly, 1 thread",)
    assert {finding for finding, _ in tab.audits()} == {"sound"}
    tab.check()
    tab.context.close()


def a_small_machine_is_told_so(tab):
    tab.pretend("navigator, 'deviceMemory', {value: 0.5}")
    tab.page.goto("/contribute/")
    expect(tab.page.locator("[data-reason]")).to_contain_text("too large for a tab")
    expect(tab.page.locator("[data-start]")).to_be_disabled()
    expect(tab.page.get_by_role("link", name="Use the agent")).to_be_visible()


def stop_hands_in_even_if_the_site_is_away(tab, relay):
    before = len(tab.contribute(effort=10).updates())
    begun = "() => document.querySelector('[data-speed]').textContent !== '–'"  # noqa: RUF001
    tab.page.wait_for_function(begun)
    relay.down = True
    relay.break_connections()
    tab.page.get_by_role("button", name="Stop").dblclick()
    tab.shows("The site cannot be reached")
    relay.down = False
    expect(tab.page.locator("#tab-bar")).to_be_hidden()
    tab.wait_for(lambda: len(tab.updates()) > before, "the steps that were done")


def it_stops_unseen_when_the_run_ends(tab, client):
    tab.contribute().shows("Training")
    tab.page.evaluate(
        "Object.defineProperty(document, 'hidden', {value: true, configurable: true})"
    )
    client.cancel(tab.run.id)
    expect(tab.page.locator("#tab-bar")).to_be_hidden()
    tab.page.evaluate(
        "delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))"
    )
    expect(tab.page.locator("[data-reason]")).to_have_text(re.compile("cancelled. Thank you"))
    expect(tab.page.get_by_role("link", name="Try the model")).to_be_visible()


def the_playground_answers_as_the_site_does(tab):
    page = tab.page
    page.goto(f"/runs/{tab.run.id}/model/")
    tab.wait_for(lambda: len(tab.site.rows("select 1 from tabs_graph")) == 2, "both graphs")
    page.reload()
    page.get_by_label("Prompt", exact=True).fill("The farmer")
    page.get_by_text("Options").click()
    page.get_by_label("Temperature").fill("0")
    press(page, "Go on from there")
    expect(page.locator("#own-answer")).to_have_attribute("aria-busy", "false")
    own = page.locator("[data-answer]").text_content()
    assert " the " in own
    assert not tab.site.rows("select 1 from runs_question")

    page.get_by_label("Run it in this browser").uncheck()
    press(page, "Go on from there")
    assert page.locator("#answer [data-answer]").text_content() == own

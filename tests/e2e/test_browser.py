"""One person's whole way through the site, in Chromium, with a real agent."""

import re
import zipfile
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from transformers import AutoModelForCausalLM, AutoTokenizer

from barnraise.agent.settings_file import change_settings
from barnraise.protocol.preferences import UNYIELDING
from tests.e2e.browsing import open_page, press, sign_in
from tests.e2e.processes import PASSWORD
from tests.samples import prose

pytestmark = pytest.mark.long


def test_from_signing_up_to_a_downloaded_model(site, browser, tmp_path):
    page = open_page(browser, site)
    errors, addresses = [], []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: addresses.append(request.url))
    page.on("websocket", lambda socket: addresses.append(socket.url))

    sign_up(page)
    link_an_agent(page, site, tmp_path / "agent")
    open_a_project(page)
    approve_it(open_page(browser, site), site)
    page.reload()
    upload_text(page, tmp_path / "prose.txt")
    start_a_run(page)
    watch_the_chart(page)
    download_the_model(page, tmp_path / "model")

    page.get_by_role("link", name="Leaderboard").click()
    expect(page.locator("tr.own")).to_contain_text("ada")
    make_a_token_after_the_sign_in_expired(page)
    assert errors == []
    assert {urlsplit(address).netloc for address in addresses} == {urlsplit(site.url).netloc}

    page.goto("/dashboard/")
    site.server.kill()
    expect(page.locator("#stale")).to_contain_text("Not live")
    site.start()
    expect(page.locator("#stale")).to_be_empty()


def sign_up(page):
    page.goto("/")
    press(page, "Contribute", "link")
    press(page, "Sign up", "link")
    page.get_by_label("Username").fill("ada")
    page.get_by_label("Email").fill("ada@example.org")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign up")
    expect(page).to_have_url("/contribute/")


def make_a_token_after_the_sign_in_expired(page):
    page.goto("/dashboard/tokens/new/")
    page.get_by_label("Name").fill("cluster")
    page.context.clear_cookies()
    press(page, "Make the token")
    page.get_by_label("Username").fill("ada")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign in")
    expect(page.get_by_label("Name")).to_have_value("cluster")
    press(page, "Make the token")
    token = page.get_by_text("brn_").inner_text()
    page.reload()
    expect(page.get_by_text("brn_")).to_have_text(token)


def link_an_agent(page, site, home):
    _, *arguments = page.get_by_text("barnraise link http").inner_text().split()
    terminal = site.spawn(arguments, home / "link.txt", BARNRAISE_HOME=home)
    page.get_by_label("Code").fill(terminal.expect(r"code is (\w{4}-\w{4})")[1])
    press(page, "Continue")
    press(page, "Link the device")
    expect(page.locator("#device-status")).to_contain_text("Linked, waiting for")
    terminal.expect("Linked")

    hours = page.get_by_label("Hours")
    hours.fill("half typ")
    change_settings(home / "settings.toml", UNYIELDING)
    site.agent(home)
    expect(page.locator("#device-status")).to_contain_text("no run needs help")
    expect(hours).to_be_focused()
    expect(hours).to_have_value("half typ")


def open_a_project(page):
    page.get_by_role("link", name="Dashboard").click()
    press(page, "New project", "link")
    page.get_by_label("Name").fill("Barn talk")
    press(page, "Open the project")
    expect(page.get_by_text("Awaiting approval")).to_be_visible()


def approve_it(page, site):
    site.account("operator", admin=True)
    sign_in(page, "operator")
    press(page, "Review in the admin", "link")
    page.locator("#action-toggle").check()
    page.locator("[name=action]").select_option("approve")
    page.locator("button[name=index]").click()
    expect(page.get_by_text("Approved 1.")).to_be_visible()
    page.close()


def upload_text(page, path):
    path.write_text(prose(1_100_000))  # More than the site admits on other routes.
    form = page.locator("#upload")
    limit = form.get_attribute("data-max-bytes")
    form.evaluate("form => form.dataset.maxBytes = 1000")
    page.get_by_label("Add files", exact=True).set_input_files(path)
    press(page, "Upload")
    expect(form).to_contain_text("the limit is 1 kB")
    form.evaluate("(form, limit) => form.dataset.maxBytes = limit", limit)
    press(page, "Upload")
    expect(page.get_by_text("Uploaded 1 file.")).to_be_visible()
    expect(form).not_to_contain_text("the limit is")


def start_a_run(page):
    """With a budget that no machine could spend before the test has seen the chart move."""
    press(page, "Start a run", "link")
    page.get_by_text("Advanced settings").click()
    for label, value in (("Tokens", "10,000,000"), ("Context", "32"), ("Batch", "4")):
        page.get_by_label(label, exact=True).fill(value)
    page.get_by_label("anyone can read its training data").check()
    press(page, "Prepare the run")
    press(page, "Start the run")


def watch_the_chart(page):
    plot = page.locator("[data-panel=loss] [data-plot]")
    expect(plot.locator("canvas")).to_be_visible()
    page.get_by_label("Log scale").check()
    plot.press("Home")
    expect(page.locator("[data-place]")).to_contain_text("Version 0 ")
    plot.press("+")
    expect(page).to_have_url(re.compile(r"\?y=log&zoom=0_\d+$"))

    zoomed = page.url
    expect(plot).not_to_have_attribute("data-points", plot.get_attribute("data-points"))
    assert page.url == zoomed
    expect(plot).to_be_focused()
    press(page, "Reset zoom")
    expect(page).to_have_url(re.compile(r"\?y=log$"))
    plot.drag_to(plot, source_position={"x": 300, "y": 99}, target_position={"x": 500, "y": 99})
    expect(page).to_have_url(re.compile(r"zoom=[1-9]"))
    plot.dblclick()
    expect(page).to_have_url(re.compile(r"\?y=log$"))


def download_the_model(page, folder):
    press(page, "Cancel", "link")
    press(page, "Cancel the run")
    press(page, "Try and download", "link")
    with page.expect_download() as download:
        press(page, "Download all", "link")
    assert "version-0." not in download.value.suggested_filename
    zipfile.ZipFile(download.value.path()).extractall(folder)
    tokens = AutoTokenizer.from_pretrained(folder)(prose(20), return_tensors="pt").input_ids[:, :32]
    assert AutoModelForCausalLM.from_pretrained(folder)(tokens, labels=tokens).loss < 5

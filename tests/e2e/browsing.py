"""What the tests in Chromium share."""

import shutil

from playwright.sync_api import expect

from tests.e2e.processes import PASSWORD

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
PATIENCE_MS = 180_000

expect.set_options(timeout=PATIENCE_MS)


def open_page(browser, site):
    page = browser.new_page(base_url=site.url)
    page.set_default_timeout(PATIENCE_MS)
    return page


def press(page, name, role="button"):
    page.get_by_role("main").get_by_role(role, name=name, exact=True).click()


def sign_in(page, name):
    page.goto("/dashboard/")
    page.locator("[name=login]").fill(name)
    page.locator("[name=password]").fill(PASSWORD)
    press(page, "Sign in")

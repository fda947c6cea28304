"""Every page under axe, in both themes and at a phone's width, with the longest names.

With SCREENSHOTS naming a folder, it also saves a picture of each.
"""

import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from allauth.account.models import EmailAddress
from django.conf import settings
from django.contrib.staticfiles import finders
from django.test import Client
from playwright.sync_api import sync_playwright

from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise_web.accounts.models import Device, Token, User
from barnraise_web.accounts.teams.models import Team
from barnraise_web.inference.experts.models import Expert
from barnraise_web.projects.datasets.models import DataFile
from barnraise_web.projects.models import Project
from barnraise_web.runs.models import Run
from tests import factories
from tests.e2e.browsing import CHROMIUM
from tests.experts.test_paths import make_mixture
from tests.pages.test_access import ANSWERS, address

__all__ = ["address"]

AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"
LOOKS = {"light": {"width": 1280, "height": 800}, "dark": {"width": 375, "height": 700}}
_ACCOUNT_PAGES = ("login", "signup", "password/reset", "password/change", "email", "2fa")
_FINDINGS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
  .filter(({ impact }) => ["serious", "critical"].includes(impact))
  .map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 150)}`)"""
_SQUEEZED_TITLE = """[...document.querySelectorAll(".titled > h1")].some((title) =>
  title.offsetHeight > 2 * parseFloat(getComputedStyle(title).fontSize) &&
  title.offsetWidth < 0.9 * title.parentElement.offsetWidth)"""
_WIDEST = """[...document.querySelectorAll("main *")]
  .findLast((one) => one.getBoundingClientRect().right >= document.documentElement.scrollWidth - 1)
  ?.outerHTML.slice(0, 200)"""
_OVERFLOW = "document.documentElement.scrollWidth - innerWidth"


def whole_pages(urls, owner):
    """By name. Each is as its owner sees it, or as a visitor does if only a visitor can."""
    (signed_in := Client()).force_login(owner)
    pages = {}
    for name, url in urls.items():
        responses = (client.get(url) for client in (signed_in, Client()))
        response = next((each for each in responses if each.status_code != 302), None)
        if response and not response.streaming and b"<html" in response.content:
            pages[name] = response.text
    return pages


def lengthen_names(urls):
    """Each to its limit, with nowhere to break. Returns the addresses as they then are."""
    for model in (Device, Project, Run, Team, Token):
        model.objects.update(name="W" * MAX_NAME_LENGTH)
    for model in (Project, Team):
        model.objects.update(description="W" * 200)
    Expert.objects.update(subject="W" * MAX_NAME_LENGTH)
    DataFile.objects.filter(name="prose.txt").update(name=f"{'W' * 200}.txt", licence="W" * 200)
    for account in User.objects.all():
        name = account.username.ljust(40, "W")
        User.objects.filter(pk=account.pk).update(username=name, email=f"{name}@example.org")
        EmailAddress.objects.create(user=account, email=f"{name}@example.org", primary=True)
        urls = {key: url.replace(f"/{account}/", f"/{name}/") for key, url in urls.items()}
    return urls


@pytest.mark.long
def test_no_page_has_a_serious_finding_or_is_wider_than_a_phone(address, run, owner):
    factories.work_off()
    factories.train_rounds(run, 2)
    urls = {name: address(name) for name, method in ANSWERS if method == "get"}
    urls |= {name.replace("/", "_"): f"/accounts/{name}/" for name in _ACCOUNT_PAGES}
    urls["whole"] = make_mixture(run.project).get_absolute_url()
    User.objects.filter(pk=owner.pk).update(is_staff=True)
    pages, findings = whole_pages(lengthen_names(urls), owner), []
    assert len(pages) > 60

    def serve(route):
        path = urlsplit(route.request.url).path
        if path.startswith(settings.STATIC_URL):
            route.fulfill(path=finders.find(path.removeprefix(settings.STATIC_URL)))
        elif html := pages.get(path.removeprefix("/page/")):
            route.fulfill(body=html, content_type="text/html; charset=utf-8")
        else:
            route.fulfill(status=404)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.route("**/*", serve)
        page.route_web_socket("**/*", lambda _: None)
        page.add_init_script(path=AXE)
        for name in pages:
            page.goto(f"http://127.0.0.1/page/{name}")
            for theme, size in LOOKS.items():
                page.emulate_media(color_scheme=theme, reduced_motion="reduce")
                page.set_viewport_size(size)
                findings += [f"{name}, {theme}: {found}" for found in page.evaluate(_FINDINGS)]
                if page.evaluate(_OVERFLOW) > 0:
                    findings.append(
                        f"{name}, {theme}: it scrolls sideways, {page.evaluate(_WIDEST)}"
                    )
                if page.evaluate(_SQUEEZED_TITLE):
                    findings.append(f"{name}, {theme}: its badges squeeze its title")
                if folder := os.environ.get("SCREENSHOTS"):
                    page.screenshot(path=f"{folder}/{name}-{theme}.png", full_page=True)
    assert not findings, "\n".join(findings)

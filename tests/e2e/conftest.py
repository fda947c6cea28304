import os
import shutil
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

from tests.e2e.processes import Site
from tests.e2e.volunteering import Rig

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture
def browser():
    if not (executable := next(filter(None, map(shutil.which, BROWSERS)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def site(tmp_path):
    """A running site with the default settings."""
    with closing(Site(tmp_path)) as site:
        yield site.start()
        logs = "".join(log.read_text() for log in tmp_path.glob("site-*.log"))
    assert "Traceback" not in logs, logs


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig")) as rig:
        yield rig


@pytest.fixture
def rig(shared_rig):
    """A working agent. Whatever a test does to it, all that it finishes must be credited."""
    shared_rig.ensure_running().carries_on(1)
    yield shared_rig
    shared_rig.lost_nothing()

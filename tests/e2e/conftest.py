import os
import shutil
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

from tests.e2e.processes import Site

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

import os
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

from barnraise.protocol.preferences import UNYIELDING, Preferences
from tests.e2e.browsing import CHROMIUM
from tests.e2e.processes import Site
from tests.e2e.volunteering import IMPATIENT, Rig
from tests.samples import write_recipe


@pytest.fixture
def playwright():
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture
def browser(playwright):
    return playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def site(tmp_path):
    """A running site with the default settings."""
    with closing(Site(tmp_path)) as site:
        yield site.start()
        logs = "".join(log.read_text() for log in tmp_path.glob("site-*.log"))
    assert "Traceback" not in logs, logs


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    options = {"method": {"lease_steps": 60, "overlap": False}, "trust": {"audits": False}}
    with Rig(folder, IMPATIENT, BARNRAISE_HEARTBEAT_SECONDS=0.5) as rig:
        rig.run = rig.client.submit(write_recipe(folder, steps=10**7, **options))
        yield rig


@pytest.fixture
def rig(shared_rig):
    """A working agent. Whatever a test does to it, all that it finishes must be credited."""
    shared_rig.set(**Preferences(**UNYIELDING).model_dump())
    shared_rig.ensure_running().carries_on(1)
    yield shared_rig
    shared_rig.lost_nothing()

import pytest
import torch
from django.core.cache import cache

from barnraise.coordination.pace import Pace
from tests import factories

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _own_folders(settings, tmp_path, monkeypatch):
    """Row ids repeat from test to test, so blobs and rate limits must not carry over."""
    settings.DATA_DIR = tmp_path / "data"
    settings.DATA_DIR.mkdir()
    settings.HEARTBEAT_SECONDS = 100  # No device goes silent unless a test makes it.
    monkeypatch.setenv("BARNRAISE_HOME", str(tmp_path / "home"))
    cache.clear()


@pytest.fixture
def steady_paces(monkeypatch):
    """Where devices take turns in one process, the clock says nothing about their speed."""
    steady = Pace(steps_per_second=0.1, seconds_per_byte=0)
    monkeypatch.setattr("barnraise_web.runs.services.updates.measure_pace", lambda *_: steady)


@pytest.fixture
def owner(db):
    return factories.make_user("owner")


@pytest.fixture
def stranger(db):
    return factories.make_user("stranger")


@pytest.fixture
def project(owner):
    return factories.make_project(owner)


@pytest.fixture
def run(project):
    """Running, at version 0, with a budget of 600 steps: ten to a round."""
    return factories.make_run(project)

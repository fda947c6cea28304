import gc
import os
import socket
import uuid
from datetime import timedelta
from types import SimpleNamespace

import httpx
import pytest
import torch
from django.core.cache import caches
from huggingface_hub import constants

from barnraise.client import Client
from barnraise.coordination.pace import Pace
from barnraise_web.coordinator import owners
from barnraise_web.infra import child, chores
from tests import factories
from tests.engine import watching
from tests.servers import serving

torch.set_num_threads(1)


def pytest_collection_modifyitems(config, items):
    if not os.environ.get("TESTS_SERVICES"):
        config.hook.pytest_deselected(
            items=[i for i in items if i.get_closest_marker("production")]
        )
        items[:] = [item for item in items if not item.get_closest_marker("production")]


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk all that the tests imported.


@pytest.fixture(autouse=True)
def _own_folders(settings, tmp_path, monkeypatch):
    """Row ids repeat from test to test, so blobs and rate limits must not carry over."""
    settings.DATA_DIR = tmp_path / "data"
    settings.DATA_DIR.mkdir()
    settings.HEARTBEAT_SECONDS = 100  # No device goes silent unless a test makes it.
    monkeypatch.setenv("BARNRAISE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(caches["default"], "key_prefix", prefix := uuid.uuid4().hex)
    settings.CACHES["default"]["KEY_PREFIX"] = prefix
    # The site's threads outlast a test, and each would keep the cache of the first that it served.
    monkeypatch.setattr(caches, "_connections", SimpleNamespace(default=caches["default"]))
    settings.S3_PREFIX = f"{settings.S3_PREFIX}/{prefix}"


@pytest.fixture(autouse=True)
def _engines_watched(monkeypatch):
    watching.watch(monkeypatch)
    yield
    owners.forget_all()
    found, watching.differences[:] = list(watching.differences), []
    assert not found, "an engine held something other than the database did"


@pytest.fixture(autouse=True)
def _children_in_process(request, monkeypatch):
    """Starting one for each run would take minutes in all. The sites of e2e/ start real ones."""

    def run(module, text, seconds, still_wanted):
        status, answer = child.answer(module[1], module[2], text)
        return status, answer, ""

    if "real_children" not in request.keywords:
        monkeypatch.setattr("barnraise_web.infra.children._run", run)


@pytest.fixture(autouse=True)
def _inspections_unwatched(request, monkeypatch):
    """A thread cannot see the rows of a test's transaction, so it would end every inspection."""
    mark = request.node.get_closest_marker("django_db")
    if not (
        "transactional_db" in request.fixturenames or (mark and mark.kwargs.get("transaction"))
    ):
        monkeypatch.setattr("barnraise_web.jobs.inspections._LOOK_EVERY", timedelta(days=1))


@pytest.fixture(autouse=True)
def timers(monkeypatch):
    """No worker runs here, so calls for chores stay where a test can see them."""
    kept = chores.Timers()
    monkeypatch.setattr(chores, "_timers", lambda: kept)
    return kept


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    look_up = socket.getaddrinfo

    def checked(host, *more, **options):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"A test was about to contact {host}.")
        return look_up(host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", checked)


@pytest.fixture
def server(monkeypatch, tmp_path):
    """On loopback. It is the hub too: these are the constants that HF_ENDPOINT sets."""
    with serving() as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.delenv("HF_TOKEN", raising=False)
        yield server


@pytest.fixture
def client_of():
    """The real `Client` for an account, whose requests stay in this process."""

    def make(user):
        client = Client("http://127.0.0.1")
        headers = {"Authorization": f"Bearer {factories.api_token(user)}"}
        client._site._http = httpx.Client(
            base_url=client._site._http.base_url,
            headers=headers,
            transport=httpx.MockTransport(factories.in_process),
        )
        return client

    return make


@pytest.fixture
def steady_paces(monkeypatch):
    """Where devices take turns in one process, the clock says nothing about their speed."""
    steady = Pace(steps_per_second=0.1, seconds_per_byte=0)
    monkeypatch.setattr("barnraise.engine.updates.measure_pace", lambda *_: steady)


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

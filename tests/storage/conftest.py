import uuid

import pytest

from tests.production.services import free_ports


@pytest.fixture(autouse=True)
def _own_part_of_the_bucket(settings):
    settings.S3_PREFIX = f"{settings.S3_PREFIX}/{uuid.uuid4().hex}"


@pytest.fixture
def elsewhere(settings, tmp_path):
    """Calling it moves the test to a process with an empty disk. A laptop has only one."""

    def move():
        if settings.S3_ENDPOINT:
            settings.DATA_DIR = tmp_path / uuid.uuid4().hex
            settings.DATA_DIR.mkdir()

    return move


@pytest.fixture
def nobody_there(monkeypatch):
    """An address on loopback at which nothing listens."""
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    return f"http://127.0.0.1:{free_ports(1)[0]}"

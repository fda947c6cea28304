import uuid

import pytest

from barnraise.coordination import audits
from tests.ops.history import make_short_run


@pytest.fixture(autouse=True)
def _steady_and_unaudited(steady_paces, monkeypatch):
    """A test opens the audits that it wants."""
    monkeypatch.setattr(audits, "draw_audit", lambda *_: None)


@pytest.fixture(autouse=True)
def _own_part_of_the_bucket(settings):
    """These tests look at all that a site stores."""
    settings.S3_PREFIX = f"keeping-{uuid.uuid4().hex}"


@pytest.fixture
def run(project):
    return make_short_run(project)

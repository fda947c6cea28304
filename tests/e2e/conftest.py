from contextlib import closing

import pytest

from tests.e2e.processes import Site


@pytest.fixture
def site(tmp_path):
    """A running site with the default settings."""
    with closing(Site(tmp_path)) as site:
        yield site.start()
        logs = "".join(log.read_text() for log in tmp_path.glob("site-*.log"))
    assert "Traceback" not in logs, logs

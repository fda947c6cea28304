from contextlib import ExitStack

import pytest

from barnraise_web.cli import site


@pytest.fixture
def serve(transactional_db, monkeypatch):
    """Starts the real server in this process, with the settings as they are, and gives its URL."""
    monkeypatch.setattr(site.collector, "collect_as_usual", lambda: None)
    with ExitStack() as stack:

        def start():
            listener = stack.enter_context(site.listen("127.0.0.1", 0))
            stack.enter_context(site.answering(listener))
            return site.url_of(listener)

        yield start

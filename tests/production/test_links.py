"""A real agent trains with the links in its assignments, and asks the site for few blobs."""

from contextlib import closing

import pytest

from tests.e2e.processes import wait_for
from tests.e2e.splitting import running
from tests.production import services
from tests.production.cluster import Cluster
from tests.samples import write_recipe

pytestmark = pytest.mark.production


def test_an_agent_follows_a_run_by_its_links(tmp_path):
    with closing(Cluster(tmp_path, services.shared(), BARNRAISE_LOG_LEVEL="info")) as site:
        client = site.start().client()
        run, _ = running(site, client, write_recipe(tmp_path, steps=60_000))
        site.agent(site.link("ada"))
        wait_for(lambda: client.run(run).version >= 4, "four rounds", every=0.5)
        (log,) = tmp_path.glob("web-0-*.log")
        requests = log.read_text()
        assert requests.count("/blobs/") < 3 < requests.count("/update/")

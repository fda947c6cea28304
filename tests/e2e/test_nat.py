"""Two real agents that need each other, behind routers that get ever stricter."""

import os
import re
from contextlib import closing
from pathlib import Path

import pytest

from barnraise.agent.settings_file import change_settings
from barnraise.coordination.stage_memory import StageLoad
from tests.e2e.processes import Site, wait_for
from tests.e2e.splitting import log_of, memory_for_half, running, small_agent
from tests.peers.networks import SITE_HOST, Internet, why_not_here
from tests.samples import TINY_MODEL, write_recipe

pytestmark = pytest.mark.long

HOMES = ("ada", "bo")
URL = f"http://{SITE_HOST}:8000"
TURN = {"BARNRAISE_TURN_ADDRESS": f"{SITE_HOST}:3478", "BARNRAISE_TURN_SECRET": "shared"}
COTURN = Path(__file__).parents[2] / "deploy/turnserver.conf"


def test_a_pipeline_links_directly_then_through_coturn_then_without_udp(tmp_path, monkeypatch):
    if reason := why_not_here("nft", "turnserver"):
        pytest.skip(reason)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with (
        closing(Internet()) as internet,
        internet.inside("net"),
        closing(Site(tmp_path, **TURN)) as site,
    ):
        site.port = 8000
        client = site.start("--host", "0.0.0.0", "--public-url", URL).client()
        own = "--static-auth-secret", "shared", "--listening-ip", SITE_HOST, "--pidfile", ""
        own += "--relay-ip", SITE_HOST, "--userdb", tmp_path / "turn.db", "--relay-threads", 1
        site.spawn(["-c", COTURN, *own], tmp_path / "coturn.log", command=["turnserver"])
        tables = {
            "model": {"config": TINY_MODEL | {"num_hidden_layers": 2}},
            "method": {"lease_steps": 4},
            "trust": {"audits": False},
        }
        run, plan = running(site, client, write_recipe(tmp_path, steps=120, **tables))
        for number, home in enumerate(HOMES, 1):
            internet.add_home(home, number)
            with internet.inside(home):
                small_agent(site, home, memory_for_half(StageLoad.training(plan)), URL)

        def links():
            return re.findall(r"Linked to \S+: (\w+)", log_of(site, "ada"))

        def trains_with(way, **routers):
            before = len(links()) if routers else 0
            if routers:
                change_settings(tmp_path / "ada/settings.toml", {"peers": "none"})
                wait_for(lambda: len(site.rows("select 1 from runs_placement")) == 1, "a parting")
                for home in HOMES:
                    internet.set_router(home, **routers)
                change_settings(tmp_path / "ada/settings.toml", {"peers": "direct"})
            assert set(wait_for(lambda: links()[before:], "a link")) == {way}
            tokens = client.run(run).tokens
            wait_for(lambda: client.run(run).tokens > tokens, "a round")

        trains_with("direct")
        trains_with("relay", symmetric=True)
        trains_with("relay", udp=False)
        wait_for(lambda: client.run(run).state == "finished", "the run's end")

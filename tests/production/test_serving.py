"""A model is served in stages by a site whose two web processes share only their services."""

from contextlib import closing

import pytest

from barnraise.coordination.stage_memory import StageLoad
from tests.e2e.processes import wait_for
from tests.e2e.splitting import (
    caller_for,
    grant_credit,
    greedy_answer,
    memory_for_half,
    running,
    small_agent,
)
from tests.production import services
from tests.production.cluster import Cluster
from tests.samples import TINY_MODEL, write_recipe

pytestmark = pytest.mark.production

MODEL = TINY_MODEL | {"num_hidden_layers": 4, "max_position_embeddings": 128}


def test_hosts_on_two_web_processes_write_the_whole_models_answer_and_are_paid(tmp_path):
    with closing(Cluster(tmp_path, services.shared(), webs=2)) as site:
        client = site.start().client()
        run, plan = running(site, client, write_recipe(tmp_path, model={"config": MODEL}))
        client.cancel(run)
        client.export(run, tmp_path / "out")
        model = client.serve(run, compressed=False).model
        memory = memory_for_half(StageLoad(plan.blueprint, plan.context, bits=32))
        for number, port in enumerate(site.ports):
            small_agent(site, f"host{number}", memory, f"http://127.0.0.1:{port}")
        caller, expected = caller_for(site, "ada"), greedy_answer(tmp_path / "out", "The smith", 20)
        grant_credit(site, "ada", 100_000)
        wait_for(lambda: not client.service(run).waiting_for, "the stages to load", every=0.5)
        assert client.service(run).devices == [1, 1]

        asked = {"model": model, "prompt": "The smith", "temperature": 0, "max_tokens": 20}
        assert caller.completions.create(**asked).choices[0].text == expected
        chunks = caller.completions.create(**asked, stream=True)
        assert "".join(chunk.choices[0].text for chunk in chunks) == expected

        states = "select distinct state from serving_answer"
        wait_for(lambda: site.rows(states) == [("paid",)], "pay", every=0.5)
        assert site.rows("select sum(millicredits) from serving_fee") == [(0,)]
        earners = "select count(distinct account_id) from serving_fee where millicredits > 0"
        assert site.rows(earners)[0][0] >= 2
    assert not [each.output for each in site.running.values() if "Traceback" in each.output]

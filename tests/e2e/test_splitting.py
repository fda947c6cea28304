"""Real agents train a model that none of them may hold, and then serve it."""

import openai
import pytest

from barnraise.coordination.memory import Load
from barnraise.coordination.stage_memory import StageLoad
from tests.e2e.processes import wait_for
from tests.e2e.splitting import (
    caller_for,
    grant_credit,
    greedy_answer,
    hosts_at_work,
    memory_for_half,
    running,
    small_agents,
    stages_now,
    wait_for_a_step,
)
from tests.samples import TINY_MODEL, write_recipe

pytestmark = pytest.mark.long

MODEL = TINY_MODEL | {"num_hidden_layers": 4, "max_position_embeddings": 128}
FULL_PIPELINES = (
    "select count(*) from runs_lease where state = ? "
    "and (select count(*) from runs_hand where lease_id = runs_lease.id) = 4"
)


def test_a_pipeline_outlives_its_members_and_its_model_is_served(site, tmp_path):
    client = site.client()
    options = {"model": {"config": MODEL}, "method": {"lease_steps": 40}}
    run, plan = running(site, client, write_recipe(tmp_path, steps=10**6, **options))
    memory = memory_for_half(StageLoad.training(plan))
    assert memory < Load.of(plan).least_bytes(on_card=False)

    agents = small_agents(site, 4, memory)
    wait_for(lambda: site.rows(FULL_PIPELINES, "issued") == [(1,)], "a lease for all four")
    (lost, kept), (also_lost, alone) = stages_now(site)
    wait_for_a_step(site, kept)
    [(lease,)] = site.rows("select id from runs_lease order by issued_at desc limit 1")
    for name in (lost, also_lost):
        agents[name].kill()
    audited = "select finding from trust_audit join runs_update u on u.id = update_id "
    wait_for(lambda: site.rows("select 1 from runs_update where lease_id = ?", lease), "its update")
    wait_for(lambda: site.rows(f"{audited} where closed_at"), "an audit")
    assert set(site.rows(f"{audited} where closed_at")) == {("sound",)}
    paid = "select count(distinct device_id) from credit_award where lease = ?"
    assert wait_for(lambda: site.rows(paid, lease)[0][0], "its credit") >= 2

    agents[alone].kill()
    wait_for(lambda: "has no device" in client.run(run).status, "the run to say what it lacks")
    client.cancel(run)
    client.export(run, tmp_path / "out")
    for name in (alone, lost):
        agents[name] = site.agent(site.folder / name)
    model = client.serve(run, compressed=False).model
    wait_for(lambda: sum(client.service(run).devices) == 3, "three hosts")
    wait_for(lambda: not client.service(run).waiting_for, "the model to be loaded")

    caller = caller_for(site, "ada")
    assert [each.id for each in caller.models.list()] == [model]
    asked = {"model": model, "prompt": "The smith", "temperature": 0, "max_tokens": 110}
    with pytest.raises(openai.APIStatusError, match="you can spend 0"):
        caller.completions.create(**asked)
    grant_credit(site, "ada", 100_000)
    expected = greedy_answer(tmp_path / "out", "The smith", 110)
    assert caller.completions.create(**asked).choices[0].text == expected

    pieces = []
    for chunk in caller.completions.create(**asked, stream=True):
        if not pieces:
            for name in hosts_at_work(site)[:1]:
                agents[name].kill()
        pieces.append(chunk.choices[0].text)
    assert "".join(pieces) == expected
    hello = [{"role": "user", "content": "Hello"}]
    said = caller.chat.completions.create(
        model=model, messages=hello, max_tokens=9, stop="\0", temperature=0
    )
    assert (said.choices[0].message.role, said.usage.completion_tokens) == ("assistant", 9)
    wait_for(lambda: site.rows("select distinct state from serving_answer") == [("paid",)], "pay")
    assert site.rows("select sum(millicredits), count(distinct kind) from serving_fee") == [(0, 3)]

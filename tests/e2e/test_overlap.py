"""Real agents that train on while they wait."""

import pytest

from tests.e2e.books import check_books
from tests.e2e.processes import wait_for
from tests.samples import write_recipe

pytestmark = pytest.mark.long


def test_head_starts_and_streamed_fragments_reach_the_model(site, tmp_path):
    homes = [site.link(name) for name in ("first", "second")]
    agents = [site.agent(home) for home in homes]
    with site.client() as client:
        for agent in agents:
            agent.expect("Waiting")
        for method in (
            {"overlap": True, "lease_steps": 15},
            {"name": "streaming", "lease_steps": 8},
        ):
            run = client.submit(write_recipe(tmp_path, steps=600, method=method))
            *_, run = client.watch(run.id, every_seconds=0.2)
            assert (run.state, run.rollbacks) == ("finished", [])
            assert run.evaluation.loss < 1
            ((ahead,),) = site.rows(
                "select count(*) from runs_update u join runs_lease l on l.id = u.lease_id "
                "where l.run_id = ? and u.state = 'merged' "
                "and json_extract(terms_data, '$.head_start') is not null",
                run.id,
            )
            assert ahead >= 5
            wait_for(lambda: not site.rows("select 1 from infra_job"), "the last jobs")
            check_books(site, run, homes)
    assert not site.rows("select reason from runs_update where state = 'refused'")

"""The experts that a host keeps on disk."""

import pytest

from barnraise.agent.errors import YieldedError
from barnraise.agent.lodgers import Lodgers
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.work import Lodger
from tests.agent.homes import RUN, Home

MB = 1_000_000


def lodger_in(home, run, size):
    weights = home.blob(bytes([run]) * size)
    return Lodger(run=RUN.model_copy(update={"id": run}), version=1, weights=weights)


def ready_after_fetching(lodgers):
    while lodger := lodgers.next_to_fetch():
        lodgers.fetch(lodger, lambda: None)
    return [kept.run for kept in lodgers.offer() if kept.state == "ready"]


@pytest.mark.parametrize("limit", [{"disk_gb": 0.03}, {"monthly_gb": 0.03}])
def test_a_lodger_past_a_limit_costs_neither_the_stage_nor_the_other_lodgers(tmp_path, limit):
    with Home(tmp_path, **limit) as home:
        cache, own = home.cache(), home.blob(b"x" * 10 * MB)
        cache.fetch_pieces(1, [own], 0)
        lodgers = Lodgers(cache, [own])
        lodgers.replace([lodger_in(home, 2, 25 * MB), lodger_in(home, 3, 5 * MB)])
        assert ready_after_fetching(lodgers) == [3]
        assert lodgers.offer()[0].state == "stuck"
        assert cache.path(own).exists()
        assert not home.traffic.shortage()


def test_lodgers_give_way_to_a_prompt_and_to_each_other(tmp_path):
    def pressing():
        raise YieldedError

    with Home(tmp_path, disk_gb=0.03) as home:
        lodgers = Lodgers(home.cache())
        first, second = lodger_in(home, 2, 20 * MB), lodger_in(home, 3, 20 * MB)
        lodgers.replace([first])
        with pytest.raises(YieldedError):
            lodgers.fetch(first, pressing)
        assert ready_after_fetching(lodgers) == [2]
        lodgers.replace([second])
        assert ready_after_fetching(lodgers) == [3]
        lodgers.replace([first])
        assert lodgers.offer()[0].state == "coming"
        with pytest.raises(BarnraiseError, match="not kept here"):
            lodgers.ready(2, 1)

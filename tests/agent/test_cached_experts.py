"""The experts that a host keeps on disk."""

import pytest

from barnraise.agent.cached_experts import CachedExperts
from barnraise.agent.errors import YieldedError
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.work import CachedExpert
from tests.agent.homes import RUN, Home

MB = 1_000_000


def cached_expert_in(home, run, size):
    weights = home.blob(bytes([run]) * size)
    return CachedExpert(run=RUN.model_copy(update={"id": run}), version=1, weights=weights)


def ready_after_fetching(cached_experts):
    while cached_expert := cached_experts.next_to_fetch():
        cached_experts.fetch(cached_expert, lambda: None)
    return [kept.run for kept in cached_experts.offer() if kept.state == "ready"]


@pytest.mark.parametrize("limit", [{"disk_gb": 0.03}, {"monthly_gb": 0.03}])
def test_a_cached_expert_past_a_limit_costs_neither_the_stage_nor_the_other_cached_experts(
    tmp_path, limit
):
    with Home(tmp_path, **limit) as home:
        cache, own = home.cache(), home.blob(b"x" * 10 * MB)
        cache.fetch_pieces(1, [own], 0)
        cached_experts = CachedExperts(cache, [own])
        cached_experts.replace(
            [cached_expert_in(home, 2, 25 * MB), cached_expert_in(home, 3, 5 * MB)]
        )
        assert ready_after_fetching(cached_experts) == [3]
        assert cached_experts.offer()[0].state == "stuck"
        assert cache.path(own).exists()
        assert not home.traffic.shortage()


def test_cached_experts_give_way_to_a_prompt_and_to_each_other(tmp_path):
    def pressing():
        raise YieldedError

    with Home(tmp_path, disk_gb=0.03) as home:
        cached_experts = CachedExperts(home.cache())
        first, second = cached_expert_in(home, 2, 20 * MB), cached_expert_in(home, 3, 20 * MB)
        cached_experts.replace([first])
        with pytest.raises(YieldedError):
            cached_experts.fetch(first, pressing)
        assert ready_after_fetching(cached_experts) == [2]
        cached_experts.replace([second])
        assert ready_after_fetching(cached_experts) == [3]
        cached_experts.replace([first])
        assert cached_experts.offer()[0].state == "coming"
        with pytest.raises(BarnraiseError, match="not kept here"):
            cached_experts.ready(2, 1)

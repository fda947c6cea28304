"""Processes share the runs out through Redis, and take over those of one that dies."""

from contextlib import ExitStack

import pytest

from barnraise_web.infra.exchange import Exchange
from tests.e2e.processes import wait_for
from tests.production.services import Redis

pytestmark = pytest.mark.production
RUNS, PATIENCE = range(100), 30


def share_of(exchange):
    return {run for run in RUNS if exchange.is_own(run)}


def test_each_run_has_one_process_and_only_a_dead_ones_runs_move(tmp_path):
    redis = Redis(tmp_path / "redis").start()
    first, second, third, worker = (Exchange(redis.url, "site") for _ in range(4))
    with ExitStack() as living, ExitStack() as dying:
        living.callback(redis.kill)
        for name, exchange in enumerate([first, second, third]):
            stack = dying if exchange is third else living
            stack.enter_context(
                exchange.serving(lambda run, text, reply, n=name: reply(f"{n}{text}"))
            )

        def shares(*exchanges):
            found = [share_of(exchange) for exchange in exchanges]
            return found if sorted(run for share in found for run in share) == [*RUNS] else None

        before = wait_for(lambda: (s := shares(first, second, third)) and all(s) and s, "shares")
        run = min(before[2])
        assert first.call(run, " hears").result(PATIENCE) == "2 hears"
        assert (third.call(run, ""), worker.send(run, "news")) == (None, True)

        dying.close()
        after = wait_for(lambda: shares(first, second), "the takeover")
        assert (after[0] >= before[0], after[1] >= before[1]) == (True, True)

        redis.kill()
        wait_for(lambda: share_of(first) == share_of(second) == set(RUNS), "each to go it alone")
        assert not worker.send(run, "news")

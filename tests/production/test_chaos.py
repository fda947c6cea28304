"""The short form of `make bench-chaos`."""

import pytest

from tests.production.chaos import KINDS, Chaos

pytestmark = pytest.mark.production


def test_a_run_outlasts_every_kind_of_fault_and_loses_nothing(tmp_path):
    figures = Chaos(tmp_path, seed=0, webs=2, workers=1, agents=2).play(len(KINDS))
    assert set(figures["kinds"]) >= set(KINDS) - {"volume"}
    assert (figures["state"], figures["patches_give_the_hash"]) == ("finished", True)
    assert [figures[name] for name in ("lost", "doubled", "forked", "verdicts")] == [0] * 4

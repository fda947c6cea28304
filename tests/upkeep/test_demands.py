"""What a volunteer is told of a run before joining it."""

from dataclasses import replace
from datetime import timedelta

from django.db.models import F

from barnraise.coordination.estimates import RoundCost, estimate_demands
from barnraise.coordination.pace import Pace
from barnraise.coordination.position import Position
from barnraise_web.runs.models import Run, Stop
from barnraise_web.runs.selectors.demands import demands_of
from tests import factories
from tests.coordination.builders import plan

MINUTE = RoundCost(seconds=60, steps=1, update_bytes=1_000, patch_bytes=3_000)


def test_a_day_is_so_many_usual_rounds_and_no_more_than_are_left():
    recent = [MINUTE, replace(MINUTE, seconds=10**6), MINUTE]
    day = estimate_demands(plan(4_800), Position(), recent, [None], 10, 500)
    assert (day.up_bytes, day.down_bytes) == (1_440_000, 4_320_500)
    assert (day.measured, day.ends_within_a_day) == (True, False)

    rest = estimate_demands(plan(4_800), Position(steps=4_795), recent, [None], 10, 500)
    assert (rest.up_bytes, rest.down_bytes, rest.ends_within_a_day) == (5_000, 15_250, True)


def test_where_each_update_is_a_round_a_device_sends_only_its_share():
    alone = plan(4_800, method={"name": "async"})
    day = estimate_demands(alone, Position(), [MINUTE], [Pace(1, 0)] * 4, 1, 0)
    assert (day.up_bytes, day.down_bytes) == (360_000, 4_320_000)


def test_the_plan_foretells_real_rounds_which_then_take_over(run, steady_paces):
    planned = demands_of(run)
    assert not planned.measured
    assert planned.joining_bytes <= run.newest.weights_size < 1.2 * planned.joining_bytes

    factories.train_rounds(run, 3)
    real = demands_of(run)
    assert real.measured
    assert 0.5 < real.daily_bytes / planned.daily_bytes < 2

    for number in (1, 2, 3):
        later = F("created_at") + timedelta(hours=8)
        run.versions.filter(number=number).update(created_at=later)
    slow, sent = demands_of(run), sum(run.updates.values_list("size", flat=True))
    assert not slow.ends_within_a_day
    assert 0.8 < slow.up_bytes / sent < 1.2


def test_the_page_lists_only_runs_that_the_visitor_could_join(run, client, owner, stranger):
    def shown_to():
        seen = set()
        for visitor in (None, stranger, owner):
            client.force_login(visitor) if visitor else client.logout()
            page = client.get("/contribute/").text
            if f'href="/runs/{run.pk}/"' in page:
                assert "Estimated from its plan" in page
                seen.add(visitor)
        return seen

    assert shown_to() == {None, stranger, owner}
    Run.objects.update(access="invited")
    assert shown_to() == {owner}
    Run.objects.update(access="open")
    run.project.private = True
    run.project.save()
    assert shown_to() == {owner}
    Stop.objects.create(run=run, reason="Testing.")
    assert shown_to() == set()

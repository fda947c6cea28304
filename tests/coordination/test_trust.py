import math
import random

import pytest

from barnraise.coordination import audits
from barnraise.coordination.audits import Auditor, Cause, Dice, Record
from barnraise.coordination.credit import REWARD_SHARE
from barnraise.coordination.heals import Line, repair_steps
from barnraise.coordination.position import Position
from barnraise.coordination.shares import Author, cap_lengths, cap_shares
from barnraise.coordination.verdicts import (
    Distance,
    Evidence,
    Finding,
    Role,
    Ruling,
    rule_on,
    tolerance_from,
)
from tests.coordination.builders import plan


def dice(count):
    return (Dice(b"secret", str(number)) for number in range(count))


def test_a_new_device_is_always_audited_and_a_proven_one_rarely_but_not_never():
    chances = [audits.audit_chance(Record(streak, 0, 0, 1e-6)) for streak in (0, 1, 2, 3, 4, 999)]
    assert chances == [1, 1, 0.5, 0.25, 0.025, 0.025]
    drawn = [audits.draw_audit(Record(9, 0, 1, 1e-6), die) for die in dice(8_000)]
    assert sum(map(bool, drawn)) == pytest.approx(200, abs=45)
    assert Dice(b"secret", "1").roll("audit") != Dice(b"other", "1").roll("audit")


@pytest.mark.parametrize("honest", [0, 5, 50, 500])
@pytest.mark.parametrize("false", [1, 14, 200])
def test_false_leases_do_not_pay_even_for_a_cheat_that_collects_the_reward_on_itself(honest, false):
    stakes = range(honest + 1, honest + false + 1)
    unseen = math.prod(1 - audits.audit_chance(Record(99, 0, 0, 1 / stake)) for stake in stakes)
    assert unseen * (honest + false) <= honest
    assert audits.STAKE_MARGIN * (1 - REWARD_SHARE) > 1


def test_auditors_are_proven_ones_if_there_are_any_and_drawn_by_speed():
    others = [Auditor("new", 100, 0), Auditor("slow", 1, 9), Auditor("fast", 3, 9)]
    chosen = [audits.choose_auditor(others, die) for die in dice(1_000)]
    assert (chosen.count("new"), chosen.count("fast")) == (0, pytest.approx(750, abs=50))
    assert audits.choose_auditor([], Dice(b"", "")) is None


def search(truth, known):
    sound = [truth[place] if place == known else None for place in range(len(truth))]
    while (place := audits.next_to_search(sound)) is not None:
        assert sound[place] is None
        sound[place] = truth[place]
    return sound.index(False) if False in sound else None, len(sound) - sound.count(None)


def test_the_search_finds_where_cheating_began_in_few_replays():
    for start in range(200):
        known = random.Random(start).randrange(start, 200)
        found, replays = search([place < start for place in range(200)], known)
        assert (found, replays <= 13) == (start, True)
    assert search([place < 50 or place % 2 == 0 for place in range(100)], 99)[0] == 51
    assert search([True] * 30, None) == (None, 4)


NEAR, FAR = Distance(0.1, 0.1), Distance(0.9, 0.9)


@pytest.mark.parametrize(
    ("measured", "expected"),
    [
        ((), Role.PEER),
        ((NEAR,), Ruling(Finding.SOUND, 0.2)),
        ((FAR,), Role.REFEREE),
        ((FAR, FAR, NEAR), Role.ROUGH),
        ((FAR, FAR, NEAR, 0.1), Ruling(Finding.FRAUD, 0.2)),
        ((FAR, NEAR, FAR, 0.1), Ruling(Finding.SOUND, 0.2, Finding.FRAUD)),
        ((FAR, Distance(0.9, 0.1), NEAR, 0.1), Ruling(Finding.FAULT, 0.2)),
        ((FAR, FAR, NEAR, 1.0), Ruling(Finding.UNCLEAR, 1.75)),
    ],
)
def test_only_a_referee_convicts_and_not_where_rounding_moves_a_lease_as_far(measured, expected):
    assert rule_on(Evidence(Cause.CHANCE, False, *measured), 0.2) == expected


def test_one_unstable_lease_does_not_widen_the_tolerance():
    assert tolerance_from([0.2, 0.2, 5.0]) == pytest.approx(0.35)
    assert tolerance_from([]) == 0.15


def test_an_update_is_cut_to_twice_the_rounds_median_length():
    assert cap_lengths([1, 1.2, 12]) == [1, 1, pytest.approx(0.2)]
    assert cap_lengths([0.001, 1]) == [1, 1]


@pytest.mark.parametrize(
    ("shares", "streaks", "expected"),
    [
        ([0.8, 0.2], [0, 9], [0.8, 0.2]),
        ([0.3, 0.3, 0.2, 0.2], [1, 1, 9, 9], [1 / 6, 1 / 6, 1 / 3, 1 / 3]),
        ([0.2, 0.4, 0.4], [0, 9, 9], [0, 0.5, 0.5]),
        ([0.7, 0.2, 0.1], [9, 9, 9], [0.5, 1 / 3, 1 / 6]),
        ([0.9, 0.1], [9, 9], [0.9, 0.1]),
    ],
)
def test_share_caps_bind_only_once_proven_accounts_can_fill_the_rest(shares, streaks, expected):
    authors = [Author(str(number), streak) for number, streak in enumerate(streaks)]
    assert cap_shares(shares, authors).value == pytest.approx(expected)


def test_an_accounts_devices_share_one_cap():
    farm, other = Author("farm", 9), Author("other", 9)
    assert cap_shares([0.35, 0.35, 0.3], [farm, farm, other]).value == pytest.approx(
        [0.25, 0.25, 0.5]
    )


def test_a_repair_gives_little_work_back_whole_and_all_work_too():
    middle = Position(steps=2_400)
    assert [repair_steps(plan(), middle, n, 1_000) for n in (10, 250, 1_000)] == [10, 140, 1_000]
    assert repair_steps(plan(), Position(steps=4_800), 10, 1_000) == 120


def test_a_line_leaves_out_what_rollbacks_went_back_over():
    rollbacks = {5: 2, 8: 4}
    assert [n for n in range(10) if n in Line(7, rollbacks)] == [0, 1, 2, 5, 6, 7]
    assert [n for n in range(10) if n in Line(9, rollbacks)] == [0, 1, 2, 3, 4, 8, 9]

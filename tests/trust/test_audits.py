"""Audits, verdicts and referees, through the real API and tasks."""

import pytest

from barnraise.protocol import work
from barnraise_web.accounts.models import Device
from barnraise_web.audits.models import Audit, Referee, Verdict
from barnraise_web.audits.services import verdicts
from barnraise_web.credit.selectors import credit_of
from barnraise_web.runs.selectors.lineage import Lineage
from tests.factories import (
    HARDWARE,
    Volunteer,
    api_client,
    do_inspections,
    leaderboard,
    make_project,
    make_run,
    make_user,
    take_leases,
    work_off,
)
from tests.trust.cast import Cheat, check_ledger, finish, held_of, honest_devices, play


def hand_in_all(devices):
    leases = [lease for _, lease in take_leases(devices)]
    for device, lease in zip(devices, leases, strict=True):
        device.hand_in(lease)
    work_off()
    return leases


def test_honest_devices_of_mixed_arithmetic_become_proven_and_are_paid_at_the_end(project, chance):
    run, devices = make_run(project, steps=60, method={"lease_steps": 4}), honest_devices(3)
    for device in devices:
        device.ask()
    devices[0].replica._device.engine.mixed_precision = True
    chance(1.0)
    play(run, 4, devices)
    assert set(run.audits.values_list("finding", flat=True)) == {"sound"}
    assert run.audits.exclude(auditor=None).exists()
    assert set(run.participants.values_list("streak", flat=True)) == {4}
    assert run.head.steps == 48, "audits do not use the budget"
    assert held_of(devices[0].owner.pk) == credit_of(devices[0].owner.pk) > 0

    finish(run, devices)
    assert run.state == "finished"
    assert held_of(devices[0].owner.pk) == 0
    check_ledger()


def test_an_auditor_learns_neither_the_author_nor_the_update(run, chance, client):
    chance(1.0)
    author, auditor = devices = honest_devices(2)
    play(run, 1, devices)
    lease, _ = hand_in_all(devices)
    update = run.updates.get(lease=lease.id)
    request = work.WorkRequest(hardware=HARDWARE).model_dump()
    told = auditor.api.post("/api/v1/work/", request, "application/json").text
    assert '"errand"' in told
    for secret in (update.hash, lease.id, author.owner.username, author.device.pk):
        assert str(secret) not in told
    assert auditor.api.get(f"/api/v1/runs/{run.pk}/blobs/{update.hash}/").status_code == 404
    assert auditor.api.get(f"/api/v1/runs/{run.pk}/leases/{lease.id}/").status_code == 409
    assert update.hash not in api_client().get(f"/api/v1/runs/{run.pk}/updates/").text


def test_a_sleeper_is_banned_loses_its_stake_and_is_healed_from_where_it_began(run, chance):
    honest, cheat = honest_devices(2), Cheat(make_user("cheat"))
    cheat.alter, everyone = None, [*honest, cheat]
    chance(0.0)
    play(run, 5, everyone)
    del cheat.alter
    play(run, 3, everyone)
    assert credit_of(cheat.owner.pk) > 0
    chance(1.0)
    play(run, 1, everyone)

    verdict = Verdict.objects.get()
    assert (verdict.account, verdict.fraud, verdict.project) == (cheat.owner, True, None)
    assert credit_of(cheat.owner.pk) == 0
    assert "cheat" not in [standing.handle for standing in leaderboard()]
    false = run.updates.filter(lease__device=cheat.device, round__number__gt=5)
    assert Lineage(run).removed == {str(update.pk) for update in false}
    refusal = cheat.api.post("/api/v1/work/", {"hardware": dict(HARDWARE)}, "application/json")
    assert refusal.json()["code"] == "banned"
    assert verdict.get_absolute_url() in refusal.json()["reason"]
    play(run, 1, honest)
    assert honest[0].state.version == honest[1].state.version
    check_ledger()

    verdicts.appeal(cheat.owner, verdict, "It was my cat.")
    verdicts.decide(make_user(is_staff=True), verdict, "So it was.", reverse=True)
    work_off()
    run.refresh_from_db()
    assert credit_of(cheat.owner.pk) > 0
    assert not Lineage(run).removed
    assert not Lineage(run).taint_of(run.head.number)
    assert cheat.take_lease()
    check_ledger()


def test_an_auditor_that_covers_for_a_cheat_falls_with_it_and_its_audits_are_redone(run, chance):
    first, second = Cheat(), Cheat()
    second.alter = None
    chance(0.0)
    Audit.objects.create(**calibration_of(run, second))

    def cover(inspection, replay):
        update = Audit.objects.get(inspections=inspection.id).update
        return replay[: inspection.task.trace.size] + run.store.read(update.hash)

    second.alter_replay = cover
    chance(1.0)
    play(run, 1, [first, second])
    covered = run.audits.get(author=first.device)
    assert (covered.finding, covered.refereed) == ("sound", False)
    chance(1.0, recheck=1.0)
    play(run, 1, [first, second])
    assert {verdict.account for verdict in Verdict.objects.all()} == {first.owner, second.owner}
    assert covered.update.audits.filter(finding="fraud").exists()
    check_ledger()


def calibration_of(run, device):
    """A run's first audit always goes to a referee. This stands for it."""
    play(run, 1, [device])
    return {
        "run": run,
        "update": run.updates.get(),
        "author": device.device,
        "cause": "new",
        "evidence_data": {"cause": "new", "rechecked": False},
        "closed_at": run.created_at,
    }


def test_an_auditor_that_slanders_is_banned_and_the_author_waits_only_for_the_ruling(run, chance):
    author, slanderer = honest_devices(2)
    chance(0.0)
    play(run, 1, [author, slanderer])
    slanderer.alter_replay = lambda inspection, replay: next(iter(slanderer.updates.values()))[0]
    chance(1.0)
    hand_in_all([author, slanderer])
    slanderer.ask()
    work_off("compare")
    while not isinstance(answer := author.ask(), work.Wait):
        assert not getattr(answer, "lease", None)
    assert "a referee is deciding" in answer.reason
    work_off()
    assert Verdict.objects.get().account == slanderer.owner
    assert author.take_lease()


@pytest.mark.parametrize(
    "alter",
    [lambda name, t: t * 1e6, lambda name, t: -3 * t if "down_proj" in name else t],
    ids=["impossible values", "one tensor"],
)
def test_failing_hardware_is_warned_twice_and_keeps_its_other_credit(run, chance, alter):
    honest, flaky = Volunteer(), Cheat()
    flaky.alter = None
    chance(1.0)
    play(run, 1, [honest, flaky])
    earned, flaky.alter = credit_of(flaky.owner.pk), alter
    play(run, 3, [honest, flaky])
    assert [(v.fraud, v.bans) for v in Verdict.objects.order_by("pk")] == [
        (False, False),
        (False, False),
        (False, True),
    ]
    assert credit_of(flaky.owner.pk) >= earned
    assert Volunteer(flaky.owner).take_lease(), "the account's other devices are welcome"


def test_changing_most_values_is_no_fault(run):
    cheat = Cheat()
    cheat.alter = lambda name, tensor: -tensor if tensor.numel() > 2_000 else tensor
    play(run, 1, [cheat])
    assert Verdict.objects.get().fraud


def test_a_second_fault_spares_the_sound_work_since_the_first(run, chance):
    honest, flaky = Volunteer(), Cheat()
    chance(1.0)
    for broken in (True, False, False, True):
        flaky.alter = (lambda name, t: -3 * t if "down_proj" in name else t) if broken else None
        play(run, 1, [honest, flaky])
    assert [len(heal.updates) for heal in run.heals.all()] == [1, 1]


def test_a_projects_referee_judges_its_own_account_if_the_site_cannot(run, owner, settings):
    settings.WORK_MEMORY_BYTES = 1
    referee = Volunteer(owner)
    play(run, 1, [referee])
    assert run.audits.get().closed_at is None
    Referee.objects.create(device=referee.device, project=run.project)
    work_off()
    do_inspections([referee])
    assert run.audits.get().finding == "sound"


def test_a_projects_referee_bans_in_its_project_only_and_evaluates_for_it(run, owner, chance):
    referee, cheat = Volunteer(owner), Cheat()
    Referee.objects.create(device=referee.device, project=run.project)
    referee.ask()
    chance(1.0)
    hand_in_all([cheat])
    do_inspections([referee])
    assert Verdict.objects.get().project == run.project
    assert "is banned from the project" in cheat.ask().reason
    run.refresh_from_db()
    assert run.head.held_out_loss is not None
    assert run.inspections.get(version=run.head).device == referee.device
    held_out = run.shards.get(held_out=True).hash
    assert cheat.api.get(f"/api/v1/runs/{run.pk}/blobs/{held_out}/").status_code == 404

    other = make_run(make_project(make_user(), "Other"))
    assert cheat.ask().run.id == other.pk


def test_the_site_takes_over_from_an_auditor_that_leaves(run, chance):
    devices = honest_devices(2)
    chance(1.0)
    play(run, 1, devices)
    hand_in_all(devices)
    assert run.audits.filter(closed_at=None).count() == 2
    Device.objects.update(present_until=run.created_at)
    work_off()
    assert set(run.audits.values_list("finding", flat=True)) == {"sound"}


def test_no_fifteen_leases_in_a_row_go_unaudited_and_the_last_few_get_one(project, chance):
    run = make_run(project, steps=40, method={"lease_steps": 1})
    chance(0.0)
    finish(run, honest_devices(1))
    marks = "".join("x" if update.audits.exists() else "." for update in run.updates.all())
    assert (run.state, len(marks)) == ("finished", 40)
    assert "." * 15 not in marks
    assert "x" in marks[-4:]


def test_a_newcomer_has_no_share_until_an_audit_passes_once_others_are_proven(run, chance, client):
    old, new = honest_devices(2), Volunteer()
    chance(0.0)
    play(run, 1, old)
    assert "no share is capped" in client.get(f"/runs/{run.pk}/trust/").text
    run.participants.update(streak=9)
    chance(1.0)
    play(run, 2, [*old, new])
    first, second = run.updates.filter(lease__device=new.device)
    assert (first.state, second.state) == ("unused", "merged")
    assert first.award.millicredits > 0


def test_after_a_ban_no_newcomer_is_merged_before_an_audit_passes(run):
    play(run, 1, [Cheat()])
    new = Volunteer()
    play(run, 2, [new])
    assert [u.state for u in run.updates.filter(lease__device=new.device)] == ["unused", "merged"]


def test_a_run_without_audits_earns_credit_in_its_project_only(project):
    run = make_run(project, trust={"audits": False})
    play(run, 1, honest_devices(1))
    assert not run.audits.exists()
    assert [(s.handle, s.held) for s in leaderboard(project)] == [("honest0", 0)]
    assert not leaderboard()

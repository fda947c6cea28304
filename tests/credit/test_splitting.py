"""Splitting a machine, misreporting speed, and uploading twice earn nothing extra."""

from django.db.models import Sum
from hypothesis import given
from hypothesis import strategies as st

from barnraise.coordination import audits
from barnraise.coordination.credit import millicredits_for
from barnraise_web.audits.services import inspections
from barnraise_web.credit.models import Award
from barnraise_web.jobs.screening import screen
from tests.credit.earning import check_sums
from tests.factories import Volunteer, do_inspections, make_run, make_user, work_off

STEPS = 12


@given(st.lists(st.integers(0, 10**13), max_size=50))
def test_no_way_of_cutting_work_up_is_rounded_in_its_favour(parts):
    assert sum(map(millicredits_for, parts)) <= millicredits_for(sum(parts))


def test_the_same_steps_earn_no_more_however_they_are_handed_in(project, monkeypatch):
    run = make_run(project, steps=4_000, method={"lease_steps": STEPS})
    monkeypatch.setattr(audits, "audit_chance", lambda record: 0.0)

    def earned(devices, uploads=1, **report):
        """Each device does its part of the steps, and then goes."""
        for device in devices:
            lease = device.take_lease(steps=STEPS // len(devices))
            for _ in range(uploads):
                device.hand_in(lease, **report)
                screen(str(run.updates.get(lease=lease.id).pk))
            device.device.participations.update(stage="left")
            work_off()
        awards = Award.objects.filter(device__in=[device.device for device in devices])
        assert awards.count() == len(devices)
        return awards.aggregate(sum=Sum("millicredits"))["sum"]

    whole, splitter = earned([Volunteer()]), make_user()
    assert whole == STEPS * run.plan.step_tokens * run.plan.blueprint.operations_per_token // 10**6
    assert whole - 3 < earned([Volunteer(splitter) for _ in range(3)]) <= whole
    assert whole - 3 < earned([Volunteer() for _ in range(3)]) <= whole
    assert [earned([Volunteer()], seconds=seconds) for seconds in (0, 1e6)] == [whole] * 2
    assert earned([Volunteer()], uploads=3) == whole
    boaster = Volunteer()
    assert boaster.hand_in(boaster.take_lease(steps=1), steps=STEPS + 1).status_code == 400
    check_sums()


def test_an_account_earns_nothing_by_auditing_its_own_lease(run, owner, monkeypatch):
    monkeypatch.setattr(inspections, "fits_site", lambda run: False)  # So only its referee can.
    author, referee = Volunteer(owner), Volunteer(owner)
    author.hand_in(author.take_lease(steps=1))
    referee.device.refereeing.create(project=run.project)
    referee.ask()
    work_off()
    do_inspections([referee])
    assert run.audits.get().finding == "sound"
    assert referee.device.inspections.exclude(hash="").exists()
    assert [award.kind for award in Award.objects.all()] == ["lease"]


def test_work_that_only_its_own_project_can_judge_counts_only_there(run, settings):
    settings.WORK_MEMORY_BYTES = 1
    device = Volunteer()
    for judged in (False, True):
        device.hand_in(device.take_lease(steps=1))
        work_off("screen", "merge")
        assert run.updates.latest("pk").award.balance.site_wide == judged
        Volunteer().device.refereeing.create()

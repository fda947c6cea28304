"""A run's owner commits in batches, is fenced by the epoch, and holds requests for work."""

from datetime import timedelta
from uuid import uuid4

import pytest
from django.utils import timezone

from barnraise.engine.events import AskedTogether
from barnraise.protocol import work
from barnraise.protocol.members import ProjectChange
from barnraise_web.coordinator import dispatch, owners
from barnraise_web.coordinator.access_changes import change_project
from barnraise_web.coordinator.calls import Ask, Look
from barnraise_web.coordinator.owner import Owner, _Ticket
from barnraise_web.credit.models import Award
from barnraise_web.infra.models import Job
from barnraise_web.runs.engine import screening
from barnraise_web.runs.engine.live import apply
from barnraise_web.runs.services import lifecycle, oversight
from barnraise_web.runs.services.locking import locked
from tests.factories import (
    HARDWARE,
    Volunteer,
    keep_time,
    make_run,
    make_user,
    work_off,
)
from tests.load.crowds import counting, make_devices, make_twins, place


@pytest.fixture
def run(project, steady_paces):
    return make_run(project, steps=60_000, trust={"audits": False})


def asking(device, run, **more):
    replica = work.ReplicaState(run=run.pk, version=run.newest.name)
    request = work.WorkRequest(hardware=HARDWARE, replica=replica, **more)
    return Ask(device=str(device.pk), account=str(device.owner_id), guest=False, request=request)


def lease_from(owner, device, run):
    return owner.submit(asking(device, run)).result().answer.lease


@pytest.mark.contract
def test_an_owner_that_has_been_replaced_gives_no_rows_out_twice(run):
    first, second, third = place(run, make_devices(3))
    old, new = Owner(run.pk), Owner(run.pk)

    leases = [
        lease_from(old, first, run),
        lease_from(new, second, run),
        lease_from(old, third, run),
    ]

    run.refresh_from_db()
    assert len({(lease.data[0].seed, lease.data[0].first) for lease in leases}) == 3
    assert run.cursor == sum(lease.steps * lease.batch for lease in leases)
    assert lease_from(new, third, run) == leases[2]


def test_calls_that_queue_up_share_one_commit(run, monkeypatch):
    owner, devices = Owner(run.pk), place(run, make_devices(5))
    owner.submit(Look())
    owner.live.route_from(asking(devices[0], run).request.replica)
    owner._queue += (queued := [_Ticket(asking(device, run)) for device in devices[1:]])

    with counting(monkeypatch) as cost:
        assert lease_from(owner, devices[0], run)

    assert all(ticket.reply.result(0).answer.lease for ticket in queued)
    assert len([sql for sql in cost.statements if "SAVEPOINT" not in sql]) == 2


def test_a_call_that_fails_spares_the_others_of_its_batch(run):
    owner, (device, gone) = Owner(run.pk), place(run, make_devices(2))
    owner._queue.append(bad := _Ticket(asking(gone, run).model_copy(update={"device": "none"})))

    assert lease_from(owner, device, run)

    assert isinstance(bad.reply.exception(0), ValueError)
    assert run.leases.get().device == device


@pytest.fixture
def waiting(run):
    """One device's update is in and its request is held, while another's lease is still out."""
    quick, slow = Volunteer(), Volunteer()
    lease, late = quick.take_lease(steps=1), slow.take_lease()  # One step makes no quorum.
    quick.hand_in(lease)
    work_off()
    reply = owners._owner_of(run.pk).submit(asking(quick.device, run, patience_seconds=20))
    assert not reply.done()
    return quick, reply, lambda: (slow.hand_in(late), work_off())


def test_a_held_request_gets_its_patch_and_its_lease_as_the_next_round_opens(waiting):
    _, reply, end_the_round = waiting

    end_the_round()

    outcome = reply.result(0)
    assert ([hop.kind for hop in outcome.answer.route], outcome.answer.lease.round) == (
        ["patch"],
        2,
    )
    assert outcome.waited_seconds > 0


@pytest.mark.parametrize("change", ["stop", "bar", "pause", "leave", "withdraw", "revoke"])
def test_a_held_request_gets_no_lease_once_its_device_may_have_none(run, waiting, change):
    quick, reply, end_the_round = waiting
    changes = {
        "stop": lambda: oversight.stop(make_user(is_staff=True, is_superuser=True), run, "No."),
        "bar": lambda: run.barred.add(quick.owner),
        "pause": lambda: lifecycle.command(run.project.owner, run.pk, "pause"),
        "leave": lambda: dispatch.step_out(quick.device),
        "withdraw": lambda: type(run.project).objects.update(status="pending"),
        "revoke": lambda: quick.owner.devices.update(revoked_at=timezone.now()),
    }

    changes[change]()
    end_the_round()

    assert reply.result(0).answer.type == "wait"
    assert quick.device.leases.count() == 1


def test_a_held_request_ends_with_its_patience_or_when_its_device_asks_again(run, waiting):
    quick, first, _ = waiting
    owner = owners._owner_of(run.pk)

    second = owner.submit(asking(quick.device, run, patience_seconds=1e-9))
    assert (first.result(0).answer.seconds, second.done()) == (0, False)
    owner.release()

    assert "waiting for others" in second.result(0).answer.reason


def test_a_timer_closes_the_round_when_the_last_lease_is_overdue(run, monkeypatch):
    (quick, lease), _ = [
        (device, device.take_lease(steps=1)) for device in (Volunteer(), Volunteer())
    ]
    quick.hand_in(lease)
    work_off()
    overdue_at, owner = run.leases.get(state="issued").overdue_at, owners._owner_of(run.pk)
    assert owner.live.due_at == pytest.approx(overdue_at.timestamp(), abs=1e-3, rel=0)

    monkeypatch.setattr(timezone, "now", lambda: overdue_at + timedelta(seconds=1))
    keep_time()

    assert run.rounds.get().state == "merging"


def test_a_screening_whose_call_was_lost_becomes_a_job(run):
    device = Volunteer()
    device.hand_in(device.take_lease())
    now, long_ago = timezone.now(), timezone.now() - timedelta(days=1)

    screening.order_jobs(now, long_ago)
    assert not Job.objects.filter(task="screen").exists()
    screening.order_jobs(now + 2 * screening.PATIENCE, long_ago)

    assert Job.objects.get(task="screen").subject == str(run.updates.get().pk)


def test_requests_that_crossed_leave_no_device_stuck_between_two_runs(run):
    (other,), (device,) = make_twins(run, 1), place(run, make_devices(1))
    assert lease_from(Owner(other.pk), device, other)  # An old request, which came late.
    only_its_own = asking(device, run, allowance={"run": run.pk}).request

    answers = [dispatch.request_work(device, only_its_own).result() for _ in range(2)]

    assert (answers[0].seconds, answers[1].run.id) == (0, run.pk)
    assert device.leases.get(state="issued").pk == answers[1].lease.id


def test_work_for_a_project_that_has_just_become_private_is_not_ranked(run):
    insider = Volunteer(run.project.owner)
    lease = insider.take_lease()
    change_project(run.project.owner, run.project, ProjectChange(private=True))

    insider.hand_in(lease)
    work_off("screen")

    assert Award.objects.get().balance.private


def test_a_pipelines_device_that_lost_its_seat_gets_it_back_with_the_lease(run):
    devices = [*place(run, make_devices(1), "pipeline"), *place(run, make_devices(1), "left")]

    with locked(run.pk) as current:
        assert apply(current, AskedTogether([str(device.pk) for device in devices], uuid4())).rates

    assert list(run.participants.order_by("pk").values_list("stage")) == [("ready",), ("pipeline",)]

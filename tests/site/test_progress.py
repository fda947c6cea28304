"""A run that has a willing device makes progress, or says why not."""

import random
import threading
from contextlib import suppress
from datetime import datetime, timedelta

import pytest
from django.core.cache import cache
from django.utils import timezone

from barnraise.agent.orders import Follow
from barnraise.agent.trainer import Trainer
from barnraise.agent.training.replica import Replica
from barnraise.protocol import work
from barnraise.protocol.hashing import blob_of
from barnraise_web.audits.models import Verdict
from barnraise_web.config.celery import app
from barnraise_web.infra import jobs, outages
from barnraise_web.infra.models import Job
from barnraise_web.jobs import screening
from barnraise_web.jobs.process import INSPECTIONS
from barnraise_web.runs.models import Run
from barnraise_web.runs.services import lifecycle
from tests.factories import (
    HARDWARE,
    Volunteer,
    keep_time,
    make_run,
    sweep_runs,
    take_leases,
    train_rounds,
    work_off,
)
from tests.mishaps import damage, lose, status

pytestmark = pytest.mark.usefixtures("steady_paces")
HOUR = 3_600
LONG = {"steps": 2_000, "method": {"lease_steps": 2}}


@pytest.fixture
def pass_time(monkeypatch):
    """Moves the site's clock by so many seconds, for the defaults of its rows too."""

    class Shifted(datetime):
        by = timedelta()

        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + cls.by

    def pass_time(seconds):
        Shifted.by += timedelta(seconds=seconds)
        if abs(seconds) >= HOUR:
            cache.clear()  # Its entries lapse by the real clock.

    monkeypatch.setattr(timezone, "datetime", Shifted)
    return pass_time


class Careful(Volunteer):
    """Like an agent, it checks what it downloads, and asks again if that is wrong."""

    def take_turn(self):
        """Returns the lease that it has handed in, if any."""
        with suppress(FileNotFoundError):
            if lease := getattr(self.ask(), "lease", None):
                self.hand_in(self.train(lease))
                return lease
        return None

    def _fetch(self, blobs, folder):
        super()._fetch(blobs, folder)
        if any(blob_of(folder / blob.hash) != blob for blob in blobs):
            raise FileNotFoundError


def do_due_jobs():
    """Unlike `work_off`, it leaves a job that has failed for later, as a site does."""
    keep_time()
    while job := jobs.due().first():
        app.tasks[job.task].run()


def newest_numbers():
    return list(Run.objects.order_by("pk").values_list("head__number", flat=True))


@pytest.mark.contract
def test_runs_that_have_idled_overnight_each_get_a_turn_at_a_lone_device(project, pass_time):
    for _ in range(3):
        make_run(project, **LONG, trust={"audits": False})
    pass_time(10 * HOUR)
    device, visited = Careful(), []
    for _ in range(6):
        if device.take_turn():
            visited.append(device.run.id)
            pass_time(60)
        work_off()
    assert len(set(visited)) == 3
    assert newest_numbers() == [1, 1, 1]


def test_a_run_that_is_stuck_does_not_keep_a_lone_device(project, pass_time):
    stuck, other = (make_run(project, **LONG, trust={"audits": False}) for _ in range(2))
    stuck.rounds.update(state="merging")
    pass_time(10 * HOUR)
    device = Careful()
    for _ in range(10):
        device.take_turn()
        work_off()
        pass_time(HOUR / 3)
    assert other.versions.count() > 1


def test_a_device_that_slept_before_its_first_lease_does_not_stay_for_days(project, pass_time):
    for _ in range(2):
        make_run(project, **LONG, trust={"audits": False})
    device = Careful()
    assert not device.ask().lease
    pass_time(10 * HOUR)
    for _ in range(5):
        device.take_turn()
        work_off()
        pass_time(280)
    assert all(newest_numbers())


def spoil_a_blob(draw, run):
    """One that is yet to be merged, or that the history can give back."""
    waiting = run.updates.filter(state__in=["received", "accepted", "merging"])
    blobs = [update.hash for update in waiting]
    for version in (run.head, draw.choice(run.versions.all())):
        blobs += [version.weights_hash, version.merge_state_hash, version.patch_hash]
    if sound := [blob for blob in blobs if blob and run.store.has_sound(blob)]:
        draw.choice([damage, lose])(run.store, sound[0] if waiting else draw.choice(sound))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(5))
def test_after_seeded_faults_every_run_advances_and_nobody_is_blamed(project, pass_time, seed):
    draw = random.Random(seed)
    runs = [make_run(project, **LONG) for _ in range(3)]
    devices = [Careful() for _ in range(draw.choice([1, 2]))]
    for _ in range(25):
        (device := draw.choice(devices)).take_turn()
        if draw.random() < 0.5:
            sweep_runs()
            app.tasks["screen"].run()
        if device.run and draw.random() < 0.5:
            spoil_a_blob(draw, Run.objects.get(pk=device.run.id))
        pass_time(draw.choice([1, 1, 30, 30, 8 * HOUR, -HOUR]))
        do_due_jobs()

    before = newest_numbers()
    pass_time(8 * HOUR)
    for _ in range(60):
        if all(now > then for now, then in zip(newest_numbers(), before, strict=True)):
            break
        for device in devices:
            device.take_turn()
        do_due_jobs()
        pass_time(90)
    else:
        pytest.fail(f"Not all advanced from {before}: {[status(run) for run in runs]}")
    assert not Verdict.objects.exists()
    assert not Job.objects.filter(failures__gt=0).exists()


def test_a_clock_that_is_put_back_does_not_make_a_round_wait_for_a_silent_device(run, pass_time):
    stays, _ = devices = train_rounds(run, 1, [Volunteer(), Volunteer()])
    (_, lease), _ = take_leases(devices)
    pass_time(-HOUR)
    stays.hand_in(lease)
    work_off()
    pass_time(600)
    work_off()
    assert newest_numbers() == [2]


def test_a_cancelled_runs_evaluations_are_dropped(project, owner):
    run = make_run(project, prepare=False)
    work_off("prepare", "evaluate")
    device = Volunteer()
    device.hand_in(device.take_lease())
    work_off("screen", "merge")
    lifecycle.command(owner, run.pk, "cancel")
    work_off()
    assert list(run.versions.values_list("checkpoint", "held_out_loss")) == [(True, None)] * 2


@pytest.mark.django_db(transaction=True)
def test_an_evaluation_is_cut_off_when_its_run_is_cancelled(project, owner, monkeypatch):
    def never_ends(trainer, order, carry_on):
        lifecycle.command(owner, run.pk, "cancel")
        keep_time()
        trainer.await_failure()

    run = make_run(project, prepare=False)
    work_off("prepare", "evaluate")
    monkeypatch.setattr(Trainer, "run_inspection", never_ends)
    work_off()
    assert not run.inspections.filter(state="waiting").exists()


def test_a_replica_that_holds_no_version_works_for_any_run_of_its_model(project, tmp_path):
    first, second = make_run(project).brief, make_run(project).brief
    replica = Replica(first, HARDWARE, tmp_path)
    assert replica.serves(second)
    assert not replica.serves(second.model_copy(update={"context": 8}))
    held = Run.objects.get(pk=second.id).head
    route = [work.Hop(kind="checkpoint", blob=held.weights, version=held.name)]
    replica.follow(Follow(run=second, route=route, blobs=held.run.store.local([held.weights_hash])))
    assert (replica.serves(first), replica.serves(second)) == (False, True)


def test_a_new_run_is_prepared_while_another_keeps_the_site_evaluating(project):
    busy, done = threading.Event(), threading.Event()

    def evaluate():
        with INSPECTIONS.reserved():
            busy.set()
            done.wait()

    (thread := threading.Thread(target=evaluate, daemon=True)).start()
    busy.wait()
    run = make_run(project, prepare=False)
    try:
        work_off("prepare")
    finally:
        done.set()
        thread.join()
    assert Run.objects.get(pk=run.pk).state == "running"


def test_a_run_says_what_it_waits_for_on_the_site(project, pass_time, monkeypatch):
    first = make_run(project, prepare=False)
    assert status(first) == "Preparing the run."
    pass_time(60)
    assert "workers have yet to begin preparing the run" in status(first)
    second = make_run(project, prepare=False)
    assert "the same to do for 1 other run" in status(first)
    lifecycle.command(project.owner, second.pk, "cancel")
    work_off()

    device = Volunteer()
    device.hand_in(device.take_lease())
    monkeypatch.setattr(screening, "screen_update", lambda *_: 1 / 0)
    do_due_jobs()
    assert "hit an error in screening an update" in status(first)
    monkeypatch.setattr(outages, "is_disk_full", lambda: True)
    assert "disk is full" in status(first)
    assert isinstance(device.ask(), work.Wait)

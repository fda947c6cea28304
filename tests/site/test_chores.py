"""Chores run when their causes call for them, and an idle site calls for none."""

import threading
import time

import pytest
from kombu import Connection
from kombu.exceptions import OperationalError as BrokerError

from barnraise_web.config import broker
from barnraise_web.config.celery import app
from barnraise_web.credit.models import Award, LedgerEntry
from barnraise_web.infra import chores, jobs
from barnraise_web.jobs import tasks
from barnraise_web.runs.models import Run
from barnraise_web.runs.services import oversight
from tests import factories
from tests.trust.cast import Cheat, finish, honest_devices, play


@pytest.fixture
def no_sweep(timers, monkeypatch):
    """Time passes for the chores that were called for, and no other is done."""

    def ring():
        factories.sweep_runs()  # In place of the nudges and the calls to screen.
        for _ in range(2):  # One chore can call for another.
            called, timers.times = timers.times, {}
            for task in called:
                app.tasks[task].run()

    monkeypatch.setattr(chores, "call", lambda chore, *_: chores.set_timer(chore, 0))
    monkeypatch.setattr(factories, "keep_time", ring)


def test_a_run_with_a_cheat_is_healed_finished_and_paid_with_no_sweep(
    no_sweep, timers, project, steady_paces
):
    run = factories.make_run(project, steps=32, method={"lease_steps": 4})
    devices = [*honest_devices(2), Cheat()]
    play(run, 2, devices)
    finish(run, devices)
    assert run.state == "finished"
    assert run.searches.get().done
    assert not run.heals.exclude(state__in=["applied", "dropped"]).exists()
    assert not Award.objects.filter(settled=False, void=False).exists()
    assert not LedgerEntry.objects.filter(folded=False).exists()
    factories.keep_time()
    assert timers.times == {}


def test_a_stop_halts_the_stopwatch_with_no_sweep(no_sweep, run):
    operator = factories.make_user(is_staff=True, is_superuser=True)
    oversight.stop(operator, run, "It is in doubt.")
    factories.keep_time()
    assert not Run.objects.get().timing
    oversight.lift_stop(operator, run)
    factories.keep_time()
    assert Run.objects.get().timing


def test_the_sweep_of_an_idle_site_sets_no_timer(run, timers):
    timers.times.clear()
    tasks.sweep()
    assert timers.times == {}


def test_a_chore_is_called_for_only_once_its_cause_is_committed(
    db, timers, django_capture_on_commit_callbacks
):
    with django_capture_on_commit_callbacks(execute=True):
        chores.call("finish_runs")
        assert timers.times == {}
    assert list(timers.times) == ["finish_runs"]


def test_many_calls_are_one_at_the_earliest_time_and_outlast_the_broker(timers, monkeypatch):
    sent, now = [], time.monotonic()

    def send(task, **_):
        sent.append(task)
        if len(sent) == 2:
            raise BrokerError

    monkeypatch.setattr(app, "send_task", send)
    monkeypatch.setattr(chores, "RETRY_SECONDS", 0)
    for task, seconds in (("late", -1), ("soon", 3_600), ("soon", -2), ("soon", 60)):
        timers.set(task, now + seconds)
    for _ in range(3):
        timers.send_next()
    assert (sent, timers.times) == (["soon", "late", "late"], {})


def test_a_call_that_meets_work_under_way_has_it_look_again():
    looks = []

    def work():
        looks.append(len(looks))
        for _ in range(3 * (len(looks) == 1)):
            app.tasks["looking"].run()

    jobs.register("looking", work, at_once=1)
    app.tasks["looking"].run()
    assert looks == [0, 1]


def test_the_broker_of_one_process_wakes_a_worker_that_waits():
    def send():
        with Connection(transport=broker.Transport) as sender:
            sender.SimpleQueue("waking").put("a job")

    with Connection(transport=broker.Transport) as worker:
        queue = worker.SimpleQueue("waking")
        with pytest.raises(queue.Empty):
            queue.get(timeout=0.01)
        threading.Thread(target=send).start()
        assert queue.get(timeout=60).payload == "a job"

"""An outage takes a line of the log, and no traceback."""

import errno
import logging
from datetime import timedelta
from unittest import mock

import psycopg
import pytest
import redis
from celery.beat import ScheduleEntry, Scheduler
from django.db import OperationalError, connection

from barnraise.protocol.work import WorkRequest
from barnraise_web.config.celery import app
from barnraise_web.infra import outages
from barnraise_web.jobs import tasks
from tests import factories


def test_a_sweep_ends_when_the_database_is_away(monkeypatch, caplog, timers):
    away = OperationalError("away")
    away.__cause__ = psycopg.OperationalError()
    monkeypatch.setattr(outages, "_logged_at", {})
    monkeypatch.setattr(tasks.jobs, "call_workers", mock.Mock(side_effect=away))
    monkeypatch.setattr(tasks, "CHORES", [later := mock.Mock()])
    for _ in range(3):
        tasks.sweep()
    assert [record.exc_info for record in caplog.records] == [None]
    assert not later.called
    assert list(timers.times) == ["sweep"]


def test_beat_notes_once_that_redis_is_away(monkeypatch, caplog):
    monkeypatch.setattr(outages, "_logged_at", {})
    monkeypatch.setattr(logging.getLogger("celery.beat"), "filters", [outages.is_no_outage])
    monkeypatch.setattr(app, "send_task", mock.Mock(side_effect=redis.ConnectionError))
    for _ in range(3):
        Scheduler(app, lazy=True).apply_entry(ScheduleEntry("any", "any", schedule=1, app=app))
    assert [record.exc_info for record in caplog.records] == [None]


def test_a_sweep_that_meets_another_under_way_does_nothing(db, monkeypatch):
    done = []
    monkeypatch.setattr(tasks, "CHORES", (lambda: done.append(1), tasks.sweep))
    tasks.sweep()
    tasks.sweep()
    assert done == [1, 1]


def test_beat_goes_on_at_once_when_the_clock_is_put_back(monkeypatch):
    now, sent = [app.now()], []
    monkeypatch.setattr(app, "now", lambda: now[0])
    monkeypatch.setattr(Scheduler, "producer", None)
    monkeypatch.setattr(Scheduler, "apply_entry", lambda _, entry, **__: sent.append(entry.task))
    beat = Scheduler(app)

    def tasks_within(seconds):
        sent.clear()
        until = now[0] + timedelta(seconds=seconds)
        while now[0] < until:
            now[0] += timedelta(seconds=max(beat.tick(), 0) + 0.02)
        return set(sent)

    assert tasks_within(90) >= {"sweep", "pulse", "mind_caps", "tend_files"}
    now[0] -= timedelta(hours=1)
    assert "sweep" in tasks_within(22)
    assert tasks_within(90) >= {"sweep", "pulse", "mind_caps", "tend_files"}


@pytest.mark.parametrize(
    "error",
    [OperationalError("database or disk is full"), OSError(errno.ENOSPC, "No space left")],
)
def test_on_a_full_disk_a_device_is_told_to_come_back(db, monkeypatch, caplog, error):
    def refuse_writes(execute, sql, *more):
        if sql.startswith("UPDATE"):
            raise error
        return execute(sql, *more)

    monkeypatch.setattr(outages, "_logged_at", {})
    api, request = factories.Volunteer().api, WorkRequest(hardware=factories.HARDWARE)
    api.raise_request_exception = False
    with connection.execute_wrapper(refuse_writes):
        response = api.post("/api/v1/work/", request.model_dump(), "application/json")
    assert (response.status_code, response.json()["code"]) == (503, "overloaded")
    assert "disk is full" in response.json()["reason"]
    assert [record.exc_info for record in caplog.records] == [None]

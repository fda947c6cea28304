"""A site that cannot serve a request says when to try again."""

import asyncio
import json
import logging
import math
import threading

import psycopg
import pytest
import redis
from asgiref.testing import ApplicationCommunicator
from django.db import IntegrityError, OperationalError
from psycopg_pool import PoolTimeout

from barnraise_web.asgi import application
from barnraise_web.infra import outages
from barnraise_web.infra.admission import Admission, NoRoomError, Urgency
from barnraise_web.infra.handler import PooledHandler
from barnraise_web.infra.storage.base import StorageAwayError

pytestmark = pytest.mark.django_db(transaction=True)
PATIENCE = 30
AUTHENTICATING = "barnraise_web.api.access.require_bearer"


@pytest.fixture(autouse=True)
def _no_earlier_outage(monkeypatch):
    monkeypatch.setattr(outages, "_logged_at", {})
    monkeypatch.setattr(outages, "_database_failed_at", -math.inf)


def from_database(cause, kind=OperationalError):
    error = kind(str(cause))
    error.__cause__ = cause
    return error


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


async def request(path, method="GET", site=application, size=0):
    headers = {"host": "localhost", "authorization": "Bearer x", "content-length": str(size)}
    pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
    scope = {"type": "http", "method": method, "path": path, "headers": pairs}
    exchange = ApplicationCommunicator(site, scope)
    await exchange.send_input({"type": "http.request"})
    start, body = await exchange.receive_output(PATIENCE), await exchange.receive_output(PATIENCE)
    await exchange.wait(PATIENCE)
    return start["status"], {k.decode().lower(): v for k, v in start["headers"]}, body["body"]


@pytest.mark.parametrize(
    "error",
    [
        from_database(psycopg.errors.AdminShutdown("at db.internal")),
        from_database(psycopg.errors.DeadlockDetected("at db.internal")),
        redis.ConnectionError("at db.internal"),
        StorageAwayError("at db.internal"),
    ],
)
async def test_an_outage_is_a_503_with_a_time_and_one_line_of_log(error, monkeypatch, caplog):
    monkeypatch.setattr(AUTHENTICATING, raising(error))
    answers = [await request("/api/v1/work/", "POST") for _ in range(12)]
    for status, _, body in answers:
        assert (status, json.loads(body)["code"]) == (503, "overloaded")
        assert b"db.internal" not in body
    assert len({int(headers["retry-after"]) for _, headers, _ in answers}) > 1
    assert len([line for line in caplog.records if line.levelno >= logging.WARNING]) == 1


async def test_so_is_one_that_a_middleware_meets_and_it_may_have_had_effects(monkeypatch):
    saving = "django.contrib.sessions.middleware.SessionMiddleware.process_response"
    monkeypatch.setattr(saving, raising(from_database(psycopg.errors.AdminShutdown())))
    status, headers, _ = await request("/api/v1/")
    assert (status, headers["barnraise-begun"]) == (503, b"true")


def test_bugs_are_no_outages():
    assert not outages.outage_behind(from_database(psycopg.errors.ProgramLimitExceeded()))
    assert not outages.outage_behind(from_database(psycopg.IntegrityError(), IntegrityError))
    assert not outages.outage_behind(OperationalError("no such table"))
    assert not outages.outage_behind(FileNotFoundError())


async def test_once_no_connection_is_to_be_had_nobody_waits_for_one(monkeypatch):
    monkeypatch.setattr("barnraise_web.infra.handler._DATABASE_REST_SECONDS", 3_600)
    monkeypatch.setattr(
        "barnraise_web.api.body_limits.require_bearer", raising(from_database(PoolTimeout()))
    )
    assert (await request("/api/v1/device/staged/", "PUT", size=2_000_000))[0] == 503
    status, headers, body = await request("/")
    assert (status, headers["content-type"]) == (503, b"text/html; charset=utf-8")
    assert b"its database is away" in body
    assert (await request("/healthz"))[0] == 200


async def test_a_request_that_finds_no_thread_in_time_is_turned_away(settings, monkeypatch):
    settings.REQUEST_THREADS, settings.QUEUE_SECONDS = 1, 0.01
    counted, entered, released = [], threading.Event(), threading.Event()
    site = PooledHandler(lambda *labels: counted.append(labels[:3]))

    def stall(*_):
        entered.set()
        released.wait(PATIENCE)
        raise StorageAwayError

    monkeypatch.setattr(AUTHENTICATING, stall)
    stalled = asyncio.create_task(request("/api/v1/work/", "POST", site))
    await asyncio.to_thread(entered.wait, PATIENCE)
    status, _, body = await request("/api/v1/", site=site)
    assert (status, b"too many requests" in body) == (503, True)
    assert counted == [("turned away", "GET", 503)]
    released.set()
    await stalled
    assert (await request("/api/v1/", site=site))[0] == 200


async def test_uploads_go_first_and_those_who_give_up_lose_no_place():
    admission, served = Admission(1, dict.fromkeys(Urgency, PATIENCE)), []

    async def visit(urgency):
        async with admission.place(urgency):
            served.append(urgency)

    async with admission.place():
        order = [Urgency.NEW_WORK, Urgency.USUAL, Urgency.FINISHED_WORK, Urgency.FINISHED_WORK]
        visits = [asyncio.create_task(visit(urgency)) for urgency in order]
        await asyncio.sleep(0)
    visits[2].cancel()  # Just as it is called.
    await asyncio.wait(visits)
    await visit(Urgency.USUAL)
    assert served == [*Urgency, Urgency.USUAL]


@pytest.mark.parametrize("error", [NoRoomError(), from_database(psycopg.OperationalError())])
async def test_a_socket_is_told_to_come_back_later(error, monkeypatch):
    monkeypatch.setattr("barnraise_web.accounts.presence.let_in", raising(error))
    scope = {"type": "websocket", "path": "/ws/device/", "headers": []}
    socket = ApplicationCommunicator(
        application, scope | {"extensions": {"websocket.http.response": {}}}
    )
    await socket.send_input({"type": "websocket.connect"})
    refusal = await socket.receive_output(PATIENCE)
    assert (refusal["status"], b"retry-after" in dict(refusal["headers"])) == (503, True)
    await socket.wait(PATIENCE)

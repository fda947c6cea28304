"""Clients, with a site that is overloaded or that points elsewhere."""

import json
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from barnraise.agent import loop
from barnraise.client import transport
from barnraise.client.overload import OverloadedError
from barnraise.client.storage import Storage
from barnraise.client.transport import Transport
from barnraise.protocol.devices import Done
from barnraise.protocol.errors import RefusedError

ROUTE, NAME = "/api/v1/x/", "a" * 64


def problem(status, after, code="overloaded"):
    return status, {"Retry-After": after}, json.dumps({"code": code, "reason": "Busy."}).encode()


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        (problem(503, "7"), 7),
        (problem(429, "0"), 1),
        (problem(429, "99999"), 300),
        (problem(503, "soon"), 5),
        ((503, {"Retry-After": "9"}, b"<h1>A proxy</h1>"), 9),
    ],
)
def test_the_wait_is_the_sites_with_jitter_and_a_cap(server, answer, seconds):
    server.answers[ROUTE] = answer
    with closing(Transport(server.url)) as site, pytest.raises(OverloadedError) as raised:
        site.get("x/", Done)
    assert seconds <= raised.value.seconds <= 1.5 * seconds


def test_a_scientists_request_waits_for_a_while_but_not_for_a_rate_limit(server, monkeypatch):
    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=(slept := []).append))
    server.answers[ROUTE] = [problem(503, "4"), problem(429, "4"), (200, {}, b"{}")]
    server.answers[ROUTE] += [problem(503, "60"), problem(429, "4", "rate_limited")]
    with closing(Transport(server.url, overload_seconds=30)) as site:
        assert site.get("x/", Done) == Done()
        with pytest.raises(OverloadedError):
            site.get("x/", Done)
        with pytest.raises(RefusedError):
            site.get("x/", Done)
    assert [4 <= seconds <= 6 for seconds in slept] == [True, True]


def test_a_post_that_may_have_started_a_run_is_not_sent_again(server, monkeypatch):
    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=print))
    status, headers, body = problem(503, "4")
    begun = status, headers | {"Barnraise-Begun": "true"}, body
    server.answers[ROUTE] = [begun, (200, {}, b"{}"), problem(503, "4"), begun]
    with closing(Transport(server.url, overload_seconds=30)) as site:
        assert site.get("x/", Done) == Done()
        with pytest.raises(OverloadedError, match="whether this was carried out"):
            site.post("x/", Done)
    assert len(server.requests) == 4


def test_an_agent_keeps_its_results_and_stays_away_even_if_woken(monkeypatch):
    clock, busy, parts = [0.0], OverloadedError("Busy.", "10"), MagicMock()
    parts.brake.leaving = parts.brake.yielding = False
    parts.uploader.send.side_effect = [busy, None]
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: sum(clock)))
    monkeypatch.setattr(loop.Loop, "_rest", lambda _, seconds: clock.append(1))
    agent = loop.Loop(parts, MagicMock(), lambda *_: None)

    agent._recover(busy)
    assert busy.seconds <= sum(clock) <= busy.seconds + 1
    parts.uploader.outbox.save.assert_called_once()
    agent._report("errands/1", b"replay")
    assert sum(clock) >= 2 * busy.seconds
    assert [call.args[2] for call in parts.uploader.send.call_args_list] == [b"replay"] * 2


@pytest.mark.parametrize(
    ("site_url", "path"),
    [("https://localhost", NAME), ("http://barn.test", NAME), ("http://localhost", "admin")],
    ids=["less secure than the site", "on this machine", "not the blob's"],
)
def test_a_site_cannot_aim_a_device_at_other_things(server, site_url, path):
    with closing(Storage(site_url)) as storage:
        assert not storage.get(f"{server.url}/{path}", NAME, {}, print)
        assert not storage.put(f"{server.url}/{path}", NAME, [b"x"], 1)
        assert not storage.is_worth_trying
    assert not server.requests

"""Throughput, traffic, the timeline, comparing runs, and the files of metrics."""

import csv
import html
import io
import json
import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from barnraise_web.pages.selectors import timeline
from barnraise_web.runs.models import Lease, Run
from barnraise_web.runs.selectors import metrics
from barnraise_web.runs.selectors.metrics import Traffic
from tests import factories
from tests.samples import STEP_TOKENS

MARKUP = "\"'><script>x</script>"
COMPARE = "/projects/owner/barn/compare/"


def grow(run, count):
    """Rounds of ten seconds and five steps. Each closes after eight, and has a patch of 100."""
    for _ in range(count):
        current, number = run.rounds.last(), run.head.number + 1
        moment = run.head.created_at + timedelta(seconds=10)
        run.head = run.versions.create(
            number=number,
            steps=5 * number,
            created_at=moment,
            training_seconds=10 * number,
            check_loss=1 / number,
            patch_size=100,
        )
        current.opened_at = moment - timedelta(seconds=10)
        current.closed_at = moment - timedelta(seconds=2)
        current.state, current.result = "merged", run.head
        current.save()
        run.rounds.create(number=number + 1, start=run.head, opened_at=moment)
    run.save()


def lend(run, number, device, state="handed_in", after=5, **update):
    """A lease from the start of a round. Keywords are for an update of 30 bytes."""
    current = run.rounds.get(number=number)
    end = current.opened_at + timedelta(seconds=after)
    times = {"issued_at": current.opened_at, "overdue_at": end, "expires_at": end}
    lease = run.leases.create(round=current, device=device, state=state, terms_data={}, **times)
    if state == "handed_in":
        fields = {"state": update.pop("fate", "merged"), "round": current, "weight": 0.5} | update
        sent = {"hash": lease.pk.hex, "size": 30, "steps": 5, "seconds": 1, "loss": 1}
        run.updates.create(lease=lease, received_at=end, **sent, **fields)
    return lease


@pytest.fixture
def old_run(run):
    """It began an hour ago, so that rounds which are made up lie in the past."""
    run.versions.update(created_at=timezone.now() - timedelta(hours=1))
    return Run.objects.get(pk=run.pk)


def curves_in(page):
    return [json.loads(html.unescape(c)) for c in re.findall(r'data-curve="(.*?)"', page)]


def rows_in(response):
    return list(csv.DictReader(io.StringIO(factories.content_of(response).decode())))


def test_the_page_and_the_csv_agree_with_what_devices_sent(client, run):
    devices = factories.train_rounds(run, 2, [factories.Volunteer(), factories.Volunteer()])
    sent = sum(len(update) for device in devices for update, _ in device.updates.values())
    patches = [version.patch_size for version in run.versions.all()[1:]]
    page = client.get(run.get_absolute_url()).text
    [curve] = curves_in(page)
    assert sum(curve["up"][1:]) == sent
    assert curve["down"] == [None, *(2 * size for size in patches)]
    exchange = 4 * run.plan.architecture.parameters * run.head.steps
    for total in (sent, 2 * sum(patches), exchange):
        assert f'title="{total:,} bytes"' in page
    assert page.count('aria-label="laptop (') == 4

    rows = rows_in(client.get(f"/runs/{run.pk}/metrics/"))
    assert [int(row["bytes_up"]) for row in rows[1:]] == curve["up"][1:]
    assert sum(int(row["data_centre_bytes"]) for row in rows[1:]) == exchange
    assert float(rows[-1]["check_loss"]) == run.head.check_loss
    assert "up" not in curves_in(client.get("/").text)[0]


def test_totals_are_kept_only_for_rounds_that_cannot_change(old_run, monkeypatch):
    monkeypatch.setattr(metrics, "_ROUNDS_WORTH_KEEPING", 2)
    run, device = old_run, factories.Volunteer().device
    grow(run, 6)
    lend(run, 1, device, fate="refused")
    slow = lend(run, 4, device, "issued")
    assert metrics.total_traffic(run) == Traffic(steps=30, bytes_up=30, bytes_down=200)
    slow.delete()
    lend(run, 4, device)
    run.updates.filter(state="refused").update(size=999)  # Its round is not read again.
    assert metrics.total_traffic(run) == Traffic(steps=30, bytes_up=60, bytes_down=200)
    run.shapes = {"lora_A": [4, 8], "lora_B": [8, 4]}
    assert metrics.exchange_bytes(run, 30) == 4 * 64 * 30


def test_the_timeline_places_each_lease_and_names_its_outcome(old_run, client, monkeypatch):
    run = old_run
    grow(run, 14)
    fast, slow = (factories.Volunteer(name=name).device for name in ("fast", "slow"))
    lend(run, 1, fast)
    lend(run, 6, slow, after=35, round=run.rounds.get(number=9))
    lend(run, 8, fast)
    lend(run, 9, fast, fate="refused", round=None, reason=MARKUP)
    lend(run, 10, fast, "released", after=60)
    lend(run, 11, fast, "expired")
    lend(run, 12, fast, fate="unused", round=None, reason="it came 3 rounds late")
    lend(run, 14, fast, fate="accepted", round=None)
    lend(run, 15, slow, "issued", after=7200)

    middle = timeline.timeline_of(run, 12)
    assert [column.round.number for column in middle.columns] == [7, 8, 9, 10, 11, 12]
    assert (middle.earlier, middle.later) == (6, 15)
    spans = [
        (bar.outcome.words, round(bar.span.left * 0.6), round(bar.span.width * 0.6))  # In seconds.
        for row in middle.rows
        for bar in row.bars
    ]
    assert spans == [
        ("Merged", 10, 5),
        ("Refused", 20, 5),
        ("Given back", 30, 8),
        ("Expired", 40, 5),
        ("Not used", 50, 5),
        ("Merged late", 0, 25),
    ]
    assert middle.columns[0].merge.width * 0.6 == pytest.approx(2)
    newest = timeline.timeline_of(run, None)
    assert [row.bars[-1].outcome.words for row in newest.rows] == ["Handed in", "Still out"]
    assert [timeline.timeline_of(run, n).columns[-1].round.number for n in (0, 99)] == [6, 15]

    Lease.objects.filter(state="issued").delete()  # Made-up leases have no terms for the status.
    run.updates.filter(state="accepted").delete()
    for view in ("", "live/"):
        page = client.get(f"/runs/{run.pk}/{view}?round=12").text
        assert f'data-url="/runs/{run.pk}/live/?round=12"' in page
        assert 'href="?round=6#timeline"' in page
        assert "Merged late into version 9, with weight 50%. 5 steps, 30 B, after 35.0 s." in page
        assert "<script>" not in page
    assert "must be a whole number" in client.get(f"/runs/{run.pk}/?round=x").text
    monkeypatch.setattr(timeline, "MAX_LEASES", 2)
    assert "more leases than can be shown" in client.get(f"/runs/{run.pk}/?round=12").text


def test_both_files_have_every_version(old_run, client, monkeypatch, tmp_path):
    monkeypatch.setattr("barnraise_web.exports.metrics.VERSIONS_AT_ONCE", 50)
    run = old_run
    grow(run, 130)
    run.versions.filter(number=1).update(training_loss=float("inf"), cause="=1+1")
    run.versions.filter(number=2).update(training_loss=1e300)
    run.versions.filter(number=3).update(training_loss=2.5)
    for address in (f"/runs/{run.pk}/metrics/", f"/api/v1/runs/{run.pk}/metrics/"):
        with CaptureQueriesContext(connection) as queries:
            rows = rows_in(response := client.get(address, {"format": "csv"}))
        assert len(queries) < 10
        assert f'filename="barn-run-{run.pk}-metrics.csv"' in response["Content-Disposition"]
        assert [int(row["version"]) for row in rows] == list(range(131))
        assert {float(row["tokens_per_second"]) for row in rows[1:]} == {STEP_TOKENS / 2}
        assert all(re.fullmatch(r"(\d[\d.:eT+-]*)?", cell) for r in rows for cell in r.values())

        response = client.get(address, {"format": "tensorboard"})
        name = re.search(r'filename="(.*)"', response["Content-Disposition"])[1]
        (tmp_path / name).write_bytes(factories.content_of(response))
        events = EventAccumulator(str(tmp_path)).Reload()
        check = events.Scalars("loss/check")
        assert [event.step for event in check] == list(range(131))
        assert (check[128].value, check[-1].wall_time) == (1 / 128, run.head.created_at.timestamp())
        assert [(e.step, e.value) for e in events.Scalars("loss/training")] == [(3, 2.5)]
        refused = client.get(address, {"format": "xlsx"})
        assert (refused.status_code, "tensorboard" in refused.text) == (400, True)


def test_runs_are_compared(client, project, run):
    other = factories.make_run(project, training={"learning_rate": 0.0125})
    waiting = factories.make_run(project, prepare=False)
    Run.objects.filter(pk=waiting.pk).update(plan_data={})
    Run.objects.filter(pk=other.pk).update(name=MARKUP)
    grow(other := Run.objects.get(pk=other.pk), 3)
    ticks = re.findall(r'name="runs" value="(\d+)"', client.get(project.get_absolute_url()).text)
    assert ticks == [str(other.pk), str(run.pk)]
    assert client.get(COMPARE, {"runs": ticks})["Location"] == f"{COMPARE}?runs={run.pk},{other.pk}"

    page = client.get(f"{COMPARE}?runs={run.pk},{other.pk},{waiting.pk},{run.pk}").text
    assert [curve["version"] for curve in curves_in(page)] == [[0], [0, 1, 2, 3]]
    assert re.findall(r'<tr><th scope="row" class="wraps">(.*?)</th>', page) == ["Learning rate"]
    assert "0.0125" in page
    assert "It has no version." in page
    assert "<script>" not in page
    assert len(rows_in(client.get(f"/runs/{waiting.pk}/metrics/"))) == 0

    assert "No run is chosen" in client.get(COMPARE).text
    for runs, status in (("1,2,3,4,5,6,7,8,9", 400), ("1,x", 400), ("9" * 30, 400), ("999", 404)):
        assert client.get(COMPARE, {"runs": runs}).status_code == status


def test_a_private_run_is_for_its_people_alone(run, owner, stranger, as_owner, client):
    pages = [f"/runs/{run.pk}/metrics/", f"{COMPARE}?runs={run.pk}"]
    api = f"/api/v1/runs/{run.pk}/metrics/"

    def answers(browser, account):
        script = factories.api_client(account and factories.api_token(account))
        return {browser.get(page).status_code for page in pages} | {script.get(api).status_code}

    assert answers(client, None) == {200}
    Run.objects.update(access="private")
    assert answers(client, None) == {404}
    client.force_login(stranger)
    assert answers(client, stranger) == {404}
    assert answers(as_owner, owner) == {200}
    factories.make_project(stranger)
    assert client.get(f"/projects/stranger/barn/compare/?runs={run.pk}").status_code == 404

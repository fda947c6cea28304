"""Caps on storage and traffic, and how traffic is counted."""

import io
from types import SimpleNamespace

import pytest
from django.db import OperationalError

from barnraise.protocol.errors import RefusedError
from barnraise_web.credit.models import Award
from barnraise_web.ops.retention import caps, collecting, middleware, traffic
from barnraise_web.ops.retention.models import Stock, Traffic
from barnraise_web.projects import quotas
from barnraise_web.projects.datasets.services import add_file
from barnraise_web.runs.services import lifecycle
from barnraise_web.runs.services.files import delete_file
from tests.factories import Volunteer, api_client, api_token, make_user
from tests.ops.history import advance, collect_all, hours_later


def minded(run):
    caps.mind_caps()
    run.refresh_from_db()
    return run.state, run.cap_note


def test_a_run_shortens_its_history_near_a_storage_cap_and_waits_at_it(run, settings, client):
    collecting.collect(run.store.name)
    advance(run, 10, [Volunteer()])
    Award.objects.update(settled=True)
    used = sum(entry.size for entry in run.store.entries())
    settings.RUN_STORAGE_BYTES = 10 * used
    assert minded(run) == ("running", "")
    assert Stock.objects.get().stored_bytes == pytest.approx(used, rel=0.3)  # With no listing.

    collecting.collect(run.store.name)
    settings.RUN_STORAGE_BYTES = int(used / 0.9)
    assert minded(run)[0] == "running"
    assert "so the run is keeping less history" in client.get(run.get_absolute_url()).text
    for _ in range(2):  # The second waits to see what the first has freed.
        caps.relieve_storage()
    settings.RUN_STORAGE_BYTES, settings.SITE_STORAGE_BYTES = 0, used + quotas.file_bytes()
    assert (minded(run)[0], run.kept_from) == ("paused", 6)
    assert client.get(run.get_absolute_url()).text.count("The site has reached its cap") == 1
    with pytest.raises(RefusedError, match="until there is room"):
        lifecycle.command(run.project.owner, run.pk, "resume")
    collect_all(run)
    assert (minded(run)[0], run.note) == ("running", "")


@pytest.mark.contract
def test_uploads_count_at_once_and_stop_at_the_sites_cap(project, settings):
    def upload(letter):
        return add_file(project.owner, project, f"{letter}.txt", io.BytesIO(letter.encode() * 600))

    settings.SITE_STORAGE_BYTES = quotas.site_bytes() + 1_000
    first = upload("a")
    with pytest.raises(RefusedError, match="400 B is left under the site's cap"):
        upload("b")
    collecting.collect(project.store.name)
    delete_file(project.owner, first)
    upload("b")


def test_no_history_goes_for_a_cap_that_uploads_alone_fill(run, settings):
    advance(run, 7, [Volunteer()])
    Award.objects.update(settled=True)
    collecting.collect(run.store.name)
    for cap, is_cut in ((quotas.file_bytes(), False), (quotas.site_bytes(), True)):
        settings.SITE_STORAGE_BYTES = cap
        caps.relieve_storage()
        run.refresh_from_db()
        assert (run.kept_from > 1) == is_cut


@pytest.mark.contract
def test_a_run_waits_for_next_month_at_its_own_cap_on_traffic(run, client):
    weights = run.head.weights
    api_client(api_token(run.project.owner)).get(f"/api/v1/runs/{run.pk}/blobs/{weights.hash}/")
    assert traffic.sent_this_month() == {run.store.name: weights.size}
    client.force_login(make_user(is_staff=True, is_superuser=True))
    client.post("/admin/keeping/allowance/add/", {"run": run.pk, "traffic_mb": 100})
    assert "sent this month" in client.get(f"/admin/keeping/allowance/{run.pk}/change/").text
    Traffic.objects.update(sent_bytes=90_000_000)
    assert "near its cap of 100 MB of traffic" in minded(run)[1]
    Traffic.objects.update(sent_bytes=100_000_000)
    assert minded(run)[0] == "paused"
    with hours_later(32 * 24):
        assert minded(run) == ("running", "")

    lifecycle.command(run.project.owner, run.pk, "pause")
    assert "has reached" in minded(run)[1]
    with hours_later(32 * 24):
        assert minded(run) == ("paused", "")  # No cap had paused it.


@pytest.mark.contract
@pytest.mark.parametrize("cap", ["RUN_TRAFFIC_BYTES", "SITE_TRAFFIC_BYTES"])
def test_visitors_are_refused_past_their_share_and_pause_no_run(run, settings, cap):
    setattr(settings, cap, 2 * run.head.weights.size)
    settings.VISITOR_TRAFFIC_SHARE = 1
    url = f"/api/v1/runs/{run.pk}/blobs/{run.head.weights.hash}/?direct=1"
    answers = [api_client().get(url) for _ in range(3)]
    assert [answer.status_code == 429 for answer in answers] == [False, False, True]
    assert "Sign in" in answers[-1].json()["reason"]
    assert api_client().get(f"/runs/{run.pk}/download/").status_code == 429
    assert minded(run) == ("running", "")
    token = api_token(user := make_user())
    assert api_client(token).get(url).status_code in (200, 307)
    user.guest = True
    assert middleware._is_visitor(SimpleNamespace(auth=SimpleNamespace(owner=user)))
    with hours_later(32 * 24):
        assert api_client().get(url).status_code in (200, 307)


@pytest.mark.contract
@pytest.mark.django_db
def test_processes_add_their_traffic_up_with_few_writes(monkeypatch):
    monkeypatch.setattr(traffic, "_WRITE_SECONDS", 3_600)
    meters = traffic.Meter(), traffic.Meter()
    assert sum(meter.add("run-1/audit-2", 3) for meter in meters for _ in range(5_000)) == 2
    with monkeypatch.context() as patch:
        patch.setattr(traffic, "F", lambda _: (_ for _ in ()).throw(OperationalError("away")))
        meters[0].write()
    for meter in meters:
        meter.write()
    assert traffic.sent_this_month() == {"run-1": 30_000}


@pytest.mark.django_db
def test_with_no_caps_the_chore_is_one_query(django_assert_num_queries):
    with django_assert_num_queries(1):
        caps.mind_caps()

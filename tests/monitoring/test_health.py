import ipaddress
import re
import socket
import uuid
from datetime import timedelta
from pathlib import Path

import pytest
from django.core.management import call_command
from django.db import OperationalError, connection
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from barnraise.protocol.errors import BarnraiseError
from barnraise_web.config import backends
from barnraise_web.config.celery import app
from barnraise_web.config.variables import read_variables
from barnraise_web.deletion.projects import clear
from barnraise_web.infra.models import Identity, Job
from barnraise_web.jobs import tasks
from barnraise_web.ops.monitoring import readiness, selectors
from barnraise_web.ops.monitoring.tallies import Tallies
from barnraise_web.ops.retention import caps, collecting
from barnraise_web.ops.retention.models import Stock, Traffic
from barnraise_web.ops.retention.traffic import this_month
from barnraise_web.projects.oversight import log
from barnraise_web.runs.models import Run
from tests import factories
from tests.ops.history import hours_later

pytestmark = pytest.mark.django_db
LONG_AGO = timezone.now() - timedelta(days=1)


@pytest.fixture(autouse=True)
def _checked_afresh(monkeypatch):
    monkeypatch.setattr(readiness, "_FRESH_SECONDS", 0)
    monkeypatch.setattr(readiness.READINESS, "_fresh_until", 0)


@pytest.fixture
def scrape(client, settings):
    """Gives each sample's value, by its name and its labels' values."""
    settings.METRICS_TOKEN = "sesame"

    def scrape():
        text = client.get("/metrics", headers={"Authorization": "Bearer sesame"}).text
        return {
            (sample.name.removeprefix("barnraise_"), *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }

    return scrape


@pytest.fixture
def dead_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def failed_checks(client):
    response = client.get("/readyz")
    failed = [name for name, result in response.json()["checks"].items() if result != "ok"]
    assert response.status_code == (503 if failed else 200)
    assert "hunter2" not in response.text
    return failed


@pytest.mark.contract
def test_a_sound_site_is_ready(client):
    assert failed_checks(client) == []
    assert ("redis" in client.get("/readyz").json()["checks"]) == bool(read_variables().redis_url)


def test_without_the_database_the_probes_and_metrics_say_so(client, scrape):
    def refuse(*_):
        raise OperationalError("password hunter2 is wrong")

    with connection.execute_wrapper(refuse):
        assert client.get("/healthz").status_code == 503
        assert failed_checks(client) == ["database"]
        assert scrape()["check_up", "database"] == 0
    assert failed_checks(client) == []


@pytest.mark.contract
def test_another_key_is_not_ready_until_it_is_accepted(client, settings):
    assert failed_checks(client) == []
    settings.SECRET_KEY = "another"
    assert failed_checks(client) == ["identity"]
    call_command("accept_secret_key")
    assert failed_checks(client) == []


@pytest.mark.contract
def test_another_databases_storage_is_not_ready_and_loses_nothing(client, project):
    assert failed_checks(client) == []
    Identity.objects.all().delete()
    assert failed_checks(client) == ["identity"]
    for delete in (collecting.collect, clear):
        with pytest.raises(BarnraiseError, match="another database"):
            delete(project.store.name)
    assert not project.store.is_empty()


def test_a_missing_migration_is_found(client):
    readiness._check_migrations.cache_clear()
    MigrationRecorder.Migration.objects.filter(app="trust").delete()
    assert failed_checks(client) == ["migrations"]


def test_without_redis_and_a_disk_the_site_is_alive_and_not_ready(
    client, scrape, settings, monkeypatch, dead_port
):
    monkeypatch.setenv("BARNRAISE_REDIS_URL", f"redis://:hunter2@127.0.0.1:{dead_port}/0")
    settings.REDIS_URL = (given := read_variables()).redis_url
    settings.CACHES = {"default": backends.cache(given)}
    (settings.DATA_DIR / "scratch").touch()
    assert failed_checks(client) == ["redis", "disk"]
    assert client.get("/healthz").status_code == 200
    assert scrape()["check_up", "redis"] == 0


@pytest.mark.production
def test_a_missing_bucket_is_found(client, settings):
    settings.S3_BUCKET = "never-made"
    assert failed_checks(client) == ["storage"]


def test_metrics_need_the_token_or_a_listed_address(client, settings):
    def status(token="", **more):
        return client.get(
            "/metrics", headers={"Authorization": f"Bearer {token}"}, **more
        ).status_code

    assert status() == 403
    settings.METRICS_TOKEN = "sesame"
    settings.METRICS_NETWORKS = [ipaddress.ip_network("10.1.0.0/16")]
    assert [status(token) for token in ("sesame", "sesam", "sésame", "")] == [200, 403, 403, 403]
    addresses = ("10.1.2.3", "10.2.0.1", "::1", "")
    assert [status(REMOTE_ADDR=address) for address in addresses] == [200, 403, 403, 403]
    assert status(HTTP_X_FORWARDED_FOR="10.1.2.3") == 403


@pytest.mark.contract
def test_requests_are_counted_by_their_routes_pattern(client, scrape):
    before = scrape()
    for url in ("/runs/901/", "/runs/902/", "/no/such/page/at/all/", "/healthz"):
        client.get(url)
    client.generic("BREW", "/nor/this/one/at/all/")
    added = {key: value - before.get(key, 0) for key, value in scrape().items()}
    route = "/runs/<int:run_id>/"
    assert {key[1:]: n for key, n in added.items() if key[0] == "requests_total" and n} == {
        ("GET", route, "404"): 2,
        ("GET", "unknown", "404"): 1,
        ("other", "unknown", "404"): 1,
    }
    assert added["request_seconds_bucket", "+Inf", route] == added["request_seconds_count", route]
    assert added["request_seconds_count", route] == 2
    assert added["request_seconds_sum", route] > 0


@pytest.mark.production
def test_processes_add_up_and_keep_their_counts_while_redis_is_away(dead_port):
    first, second = (Tallies(read_variables().redis_url, key) for key in [uuid.uuid4().hex] * 2)
    first.add({"a": 1})
    second.add({"a": 2, "b": 0.5})
    there, second._redis = second._redis, Tallies(f"redis://127.0.0.1:{dead_port}", "")._redis
    assert (first.totals(), second.totals()) == ({"a": 1}, {})
    second._redis = there
    assert second.totals() == first.totals() == {"a": 3, "b": 0.5}


@pytest.mark.contract
def test_jobs_are_counted_by_queue(scrape):
    later = timezone.now() + timedelta(hours=1)
    Job.objects.create(task="merge", subject="1", not_before=LONG_AGO)
    Job.objects.create(task="heal", subject="1", not_before=later, failures=2)
    Job.objects.create(task="screen", subject="1", not_before=later)
    app.tasks["pulse"].run("checking")
    got = scrape()
    assert [got["jobs_owed", queue] for queue in ("merging", "checking", "general")] == [2, 1, 0]
    assert [got["jobs_failing", queue] for queue in ("merging", "checking")] == [1, 0]
    assert got["job_wait_seconds", "merging"] >= 86_400
    assert got["job_wait_seconds", "checking"] == 0
    assert (got["queue_up", "checking"], got["queue_up", "merging"]) == (1, 0)


@pytest.mark.contract
def test_a_stuck_run_is_found_with_its_cause(run, owner, scrape, client):
    def causes():
        return [stuck.cause for stuck in selectors.stuck_runs()]

    assert causes() == []
    Run.objects.update(created_at=LONG_AGO, started_at=LONG_AGO)
    run.versions.update(created_at=LONG_AGO)
    assert causes() == ["no_devices"]
    factories.Volunteer().ask()
    assert causes() == ["no_updates"]
    run.rounds.update(state="merging")
    got = scrape()
    assert (got["runs_stuck", "merging"], got["runs_stuck", "no_devices"]) == (1, 0)
    assert (got["runs", "running"], got["runs", "paused"], got["devices_present",]) == (1, 0, 1)

    times = {"listed_at": LONG_AGO, "due_at": LONG_AGO}
    Stock.objects.create(store=run.store.name, stored_bytes=7_000, **times)
    Stock.objects.create(store="run-999", stored_bytes=500, **times)  # Its run is deleted.
    assert scrape()["storage_bytes",] == 7_500 + run.project.files.get().size
    assert selectors.largest_runs() == [(run, 7_000)]

    client.force_login(factories.make_user(is_staff=True))
    assert 'href="/operator/health/"' in client.get("/operator/").text
    assert "Its merge has not ended." in client.get("/operator/health/").text

    for state, expected in (("finishing", ["finishing"]), ("paused", []), ("running", ["merging"])):
        Run.objects.update(state=state)
        assert causes() == expected
    log(owner, "Resumed the run.", run.project, run.pk)
    assert causes() == []


def test_stopped_or_failing_chores_are_noticed(client, monkeypatch):
    client.force_login(factories.make_user(is_staff=True))
    assert failed_checks(client) == []
    for hours in (1, -1):
        with hours_later(hours):
            assert failed_checks(client) == ["chores"]
            assert "chores have stopped" in client.get("/operator/health/").text
            assert client.get("/readyz?exclude=chores&exclude=runs").status_code == 200
            with monkeypatch.context() as patch:
                patch.setattr(tasks, "CHORES", [lambda: 1 / 0])
                tasks.sweep()
            assert failed_checks(client) == ["chores"]
            tasks.sweep()
            assert failed_checks(client) == []


def test_a_run_that_the_site_holds_up_is_not_ready_but_one_with_no_device_is(run, client):
    def stuck():
        return failed_checks(client), client.get("/readyz").json()["stuck_runs"]

    client.force_login(factories.make_user(is_staff=True))
    job = Job.objects.create(task="screen", subject="1", run=run.pk, failures=9)
    assert stuck() == (["runs"], {"failing": 1})
    assert "keeps failing" in client.get("/operator/health/").text
    Run.objects.update(created_at=LONG_AGO, started_at=LONG_AGO)
    run.versions.update(created_at=LONG_AGO)
    Job.objects.update(failures=0, not_before=LONG_AGO)
    assert stuck() == (["runs"], {"unattended": 1})
    job.delete()
    assert stuck() == ([], {"no_devices": 1})


def test_a_run_that_a_cap_holds_is_shown(run, client, scrape, settings):
    settings.SITE_TRAFFIC_BYTES = 10**9
    Traffic.objects.create(month=this_month(), store=run.store.name, sent_bytes=10**9)
    caps.mind_caps()
    got = scrape()
    assert (got["runs_capped",], got["traffic_bytes", "accounts"]) == (1, 10**9)
    client.force_login(factories.make_user(is_staff=True))
    page = client.get("/operator/health/").text
    assert "The site has reached its cap" in page
    assert "not counted yet" in page


def test_the_page_is_for_staff(client, stranger):
    assert client.get("/operator/health/").url.startswith("/accounts/login/")
    client.force_login(stranger)
    assert client.get("/operator/health/").status_code == 403


def test_alerts_and_docs_name_the_metrics_that_exist(client, scrape, settings):
    settings.SITE_STORAGE_BYTES = settings.SITE_TRAFFIC_BYTES = 1
    client.get("/")
    names, root = {key[0] for key in scrape()}, Path(__file__).parents[2]
    assert set(re.findall(r"barnraise_(\w+)", (root / "deploy/alerts.yml").read_text())) <= names
    listed = set(re.findall(r"`barnraise_(\w+)`", (root / "docs/monitoring.md").read_text()))
    assert listed == {re.sub("_(bucket|count|sum)$", "", name) for name in names}

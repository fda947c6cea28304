"""A person's own ledger, and their public profile."""

import csv
import json
import re
from datetime import timedelta

from defusedxml import ElementTree
from django.utils import timezone

from barnraise.coordination import audits
from barnraise_web.accounts.models import User
from barnraise_web.accounts.teams import services as teams
from barnraise_web.credit import records, scoring, services
from barnraise_web.credit.models import Award, LedgerEntry
from barnraise_web.credit.selectors import own_records
from barnraise_web.deletion.projects import delete_project
from barnraise_web.pages.views import ledger
from barnraise_web.projects.models import Project
from tests.credit.earning import earn
from tests.credit.test_boards import ranked
from tests.factories import Volunteer, content_of, make_user, train_rounds, work_off


def test_every_entry_leads_to_its_lease_and_its_arithmetic(
    run, owner, stranger, as_user, steady_paces, monkeypatch
):
    monkeypatch.setattr(audits, "audit_chance", lambda record: 1.0)
    monkeypatch.setattr(records, "ROWS_AT_ONCE", 2)
    monkeypatch.setattr(ledger, "ROWS_PER_PAGE", 3)
    teams.found(stranger, "Owls")
    train_rounds(run, 2, [Volunteer(stranger, "=1+1"), Volunteer()])
    services.settle(Award.objects.all())
    client, own = as_user(stranger), LedgerEntry.objects.filter(balance__account=stranger)

    rows = list(
        csv.DictReader(content_of(client.get("/dashboard/ledger.csv")).decode().splitlines())
    )
    assert [int(row["id"]) for row in rows] == [entry.pk for entry in own.order_by("-pk")]
    assert {(row["kind"], row["device"], row["team"]) for row in rows} == {
        (kind, "'=1+1", "owls") for kind in ("lease", "audit")
    }
    for row in [row for row in rows if row["reason"] == "granted"]:
        update = run.updates.get(lease=row["lease"])
        assert (update.lease.device.owner == stranger) == (row["kind"] == "lease")
        assert (int(row["steps"]), int(row["tokens"])) == (update.steps, update.tokens)
        operations = update.tokens * int(row["operations_per_token"])
        assert int(row["millicredits"]) == operations // 10**6
        page = client.get(f"/dashboard/ledger/{row['award']}/").text
        assert all(text in page for text in (row["lease"], f"{operations:,}", "#timeline"))

    linked, query = [], [""]
    while query:
        page = client.get(f"/dashboard/ledger/{query[0]}").text
        linked += re.findall(r'href="/dashboard/ledger/(\d+)/"', page)
        query = re.findall(r'href="(\?before=\d+)"', page)
    assert linked == [row["award"] for row in rows]
    exported = json.loads(json.dumps({k: list(v) for k, v in own_records(stranger).items()}))
    assert (len(exported["ledger"]), exported["team"][0]["founder"]) == (len(rows), True)

    Project.objects.update(private=True, name="Hushed")
    award = f"/dashboard/ledger/{rows[0]['award']}/"
    assert "Hushed" not in client.get(award).text
    assert {(r["project"], r["run"]) for r in own_records(stranger)["ledger"]} == {(None, None)}
    delete_project(owner, run.project, "owner/barn")
    work_off()
    assert rows[0]["lease"] in client.get(award).text


def test_a_profile_has_history_milestones_and_a_badge_and_keeps_a_hidden_name(run, client):
    person, today = make_user("lovelace"), timezone.now().date()
    assert "no credit yet" in client.get("/people/lovelace/badge.svg").text
    earn(run, person, 600, days_ago=70)
    for days_ago in range(6):
        newest = earn(run, person, 100, days_ago=5 - days_ago)

    def reached():
        found = client.get("/people/lovelace/").context["milestones"]
        return {m.name: (today - m.reached_on).days if m.reached_on else None for m in found}

    assert reached() == {
        "First credit": 70,
        "1k credit": 2,
        "7 days of work": 0,
        "10k credit": None,
        "30 days of work": None,
    }
    services.void(newest)
    scoring.fold_ledger()
    assert reached()["7 days of work"] is None
    bars = client.get("/people/lovelace/?back=99").context["bars"]
    assert [(bar.day, bar.credit) for bar in bars if bar.height] == [(today - timedelta(70), 600)]
    assert "(http://testserver/people/lovelace/badge.svg)" in client.get("/people/lovelace/").text

    User.objects.filter(pk=person.pk).update(alias="Volunteer <7>")
    badge = client.get("/people/Volunteer <7>/badge.svg")
    assert badge["Content-Type"].startswith("image/svg+xml")
    title = ElementTree.fromstring(badge.content)[0].text
    assert title == "Volunteer <7> on Barnraise: 1.1k credit · #1"
    for url in ("/people/Volunteer <7>/", "/leaderboard/", "/projects/owner/barn/"):
        page = client.get(url).text
        assert "Volunteer &lt;7&gt;" in page
        assert "lovelace" not in page
    for part in ("", "badge.svg"):
        assert client.get(f"/people/lovelace/{part}").status_code == 404
    assert (ranked("q=love"), ranked("q=<7")) == ([], [(1, "Volunteer <7>", 1_100)])

"""Leaderboards, through the page and the API."""

import random
import sqlite3
from datetime import date, timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from barnraise.protocol.resources import Period
from barnraise_web.accounts.models import User
from barnraise_web.accounts.teams import services as teams
from barnraise_web.credit import rankings, scoring, services
from barnraise_web.credit.boards import Board, start_of
from barnraise_web.credit.models import Score
from barnraise_web.deletion.projects import delete_project
from barnraise_web.projects.models import Project
from tests.benchmarks import leaderboard as benchmark
from tests.credit.earning import check_sums, earn
from tests.factories import api_client, api_token, make_project, make_run, make_user, work_off


def ranked(query="", token=None):
    items = api_client(token).get(f"/api/v1/leaderboard/?{query}").json()["items"]
    return [
        (item["rank"], item.get("account") or item.get("team") or item["project"], item["credit"])
        for item in items
    ]


def test_a_week_begins_on_monday_even_in_the_year_before():
    starts = [start_of(period, date(2027, 1, 3)) for period in list(Period)[:3]]
    assert starts == [date(2027, 1, 3), date(2026, 12, 28), date(2027, 1, 1)]


def test_a_forfeit_and_its_undoing_correct_the_period_in_which_the_credit_was_earned(run, client):
    ada, bob = make_user("ada"), make_user("bob")
    owls = teams.found(ada, "Owls")
    old = earn(run, ada, 50, days_ago=40, team=owls)
    earn(run, ada, 2, team=owls)
    earn(run, bob, 7, settled=False)
    then = timezone.now().date() - timedelta(days=40)
    assert api_client().get("/api/v1/leaderboard/?offset=1").json() == {
        "items": [{"rank": 2, "account": "bob", "credit": 7, "held": 7, "tokens": 0}],
        "next": None,
    }
    for change, left in ((services.void, 0), (services.restore, 50)):
        change(old)
        scoring.fold_ledger()
        for period in ("day", "week", "month"):
            assert ranked(f"period={period}") == [(1, "bob", 7), (2, "ada", 2)]
            for of, who in {"people": "ada", "teams": "owls", "projects": "owner/barn"}.items():
                expected = [(1, who, left)] if left else []
                assert ranked(f"of={of}&period={period}&date={then}") == expected
        assert ranked("team=owls") == [(1, "ada", 2 + left)]
        assert ranked("of=teams&project=owner/barn") == [(1, "owls", 2 + left)]
        assert ranked("of=projects&q=BAR") == [(1, "owner/barn", 9 + left)]
        check_sums()
    assert ranked("period=day&mine=true", api_token(ada)) == [(2, "ada", 2)]
    assert ranked("of=teams&mine=true", api_token(bob)) == []
    assert api_client().get("/api/v1/leaderboard/?mine=true").status_code == 401
    page = client.get(f"/leaderboard/?period=day&date={then}").text
    assert 'href="/people/ada/"' in page
    assert f"date={then + timedelta(days=1)}" in page


@pytest.mark.parametrize(
    "query",
    ["of=cats", "period=year", "date=2026-02-30", "period=week&date=0001-01-01", "date=9999-12-31"],
)
def test_a_filter_that_makes_no_sense_is_refused(query, client, db):
    for route in ("/leaderboard/", "/api/v1/leaderboard/"):
        assert client.get(f"{route}?{query}").status_code == 400


def test_unaudited_and_private_work_counts_in_its_project_only(run, owner, stranger, client):
    owls = teams.found(stranger, "Owls")
    earn(run, stranger, 1, team=owls)
    other = make_run(make_project(owner, "Mill"))
    earn(other, stranger, 20, team=owls)
    Project.objects.filter(slug="mill").update(private=True)
    other.project.refresh_from_db()
    earn(other, stranger, 300, team=owls)
    earn(make_run(run.project, trust={"audits": False}), stranger, 4_000, team=owls)

    assert [ranked(query)[0][2] for query in ("", "of=teams", "team=owls")] == [21] * 3
    assert ranked("project=owner/barn") == [(1, "stranger", 4_001)]
    assert ranked("project=owner/mill", api_token(owner)) == [(1, "stranger", 320)]
    assert ranked("of=projects") == ranked("of=projects&q=owner") == [(1, "owner/barn", 1)]
    assert client.get("/api/v1/leaderboard/?of=teams&project=owner/mill").status_code == 404
    for url in ("/leaderboard/?of=projects", "/people/stranger/", "/teams/owls/"):
        assert "mill" not in client.get(url).text.lower()

    delete_project(owner, other.project, "owner/mill")
    work_off()
    assert not Score.objects.filter(board__endswith=f"project/{other.project_id}").exists()
    assert ranked() == [(1, "stranger", 21)]
    check_sums()


def test_a_search_gives_the_ranks_of_the_whole_board_however_many_are_level(db, monkeypatch):
    draw, board = random.Random(0), Board()
    people = User.objects.bulk_create(
        User(username=f"{draw.choice('xyz')}{number}") for number in range(120)
    )
    where = {"board": board.key, "period": "all", "start": board.start, "held": 0, "tokens": 0}
    Score.objects.bulk_create(
        Score(subject=person.pk, millicredits=draw.randrange(-1, 9), **where) for person in people
    )
    monkeypatch.setattr(rankings, "_ROWS_FOR_A_MATCH", 3)
    whole = rankings.rows_of(board, 0, 200)
    assert [row.rank for row in whole] == list(range(1, rankings.size_of(board) + 1))
    for search in ("x", "Y1", "7", "%", "_"):
        expected = [row for row in whole if search.lower() in row.name]
        assert rankings.rows_of(board, 0, 200, search) == expected
        for own in whole[::30]:
            assert rankings.rows_and_own(board, 3, 5, search, own.subject) == (expected[3:8], own)
    assert [rankings.own_row(board, row.subject) for row in whole[::9]] == whole[::9]


def test_no_variant_of_the_benchmarks_page_reads_the_ledger_or_makes_many_queries(as_user):
    people, statement = 120, ""
    with connection.cursor() as cursor:
        for line in benchmark.fill_script(people, leases=1).splitlines(keepends=True):
            if sqlite3.complete_statement(statement := statement + line):
                cursor.execute(statement)
                statement = ""
    check_sums()
    client = as_user(User.objects.get(username=f"latecomer-{people:06}"))
    urls = [f"/leaderboard/?{query}" for query in benchmark.variants(people).values()]
    for url in [*urls, "/people/volunteer-000001/", "/teams/team-1/"]:
        with CaptureQueriesContext(connection) as queries:
            assert client.get(url).status_code == 200
        assert len(queries) <= (13 if url in urls else 16), url
        assert not any(table in str(queries[:]) for table in ("ledgerentry", "credit_award")), url

    first = client.get("/leaderboard/?period=all")
    assert 'id="me"' not in first.text
    link = f"?period=all&amp;page={first.context['own_page']}#me"
    assert f'<a href="{link}">Where am I?' in first.text
    assert 'id="me"' in client.get(f"/leaderboard/{link.replace('amp;', '')}").text

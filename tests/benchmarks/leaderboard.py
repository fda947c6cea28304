"""The leaderboard's page, on a real site with 100,000 people and 10 million ledger entries."""

import sqlite3
import statistics
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx

from tests.benchmarks import report
from tests.e2e.processes import Site, barnraise

PEOPLE = 100_000
LEASES_A_DAY = 25
"""On each of two days, and each with two entries: granted, and settled."""
TEAMS, PROJECTS = 2_000, 200
REPEATS = 15

# A stint is a person's leases of one day, all alike. Everyone works today, so that every period's
# board is full, and half of them for one project and one team, so that those boards are long too.
_FILL = """
CREATE TEMP TABLE n (i INTEGER PRIMARY KEY);
WITH RECURSIVE up (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM up WHERE i < {people})
INSERT INTO n SELECT i FROM up;
CREATE TEMP TABLE people AS SELECT i, (i - 1) * 7919 % {people} + 1 AS place,
    iif(i % 2, 1, i / 2 % {projects} + 1) AS project, iif(i % 2, 1, i / 2 % {teams} + 1) AS team
FROM n;
CREATE TEMP TABLE stints (id INTEGER PRIMARY KEY, person, project, team, day, steps);
INSERT INTO stints SELECT 2 * i - back, i, project, team,
    date('{today}', printf('-%d days', back * (1 + i % 90))),
    8 + 4000000 / (place + 40 + back * i % 999)
FROM people, (SELECT 1 AS back UNION ALL SELECT 0) ORDER BY 1;

INSERT INTO accounts_user (id, username, alias, email, password, first_name, last_name,
    is_superuser, is_staff, is_active, guest, date_joined)
SELECT i, printf('%s-%06d', iif(place > {people} * 0.9, 'latecomer', 'volunteer'), place), '',
    printf('person%d@example.org', i), printf('!%087d', i), '', '', 0, 0, 1, 0, '{today}'
FROM people;
INSERT INTO teams_team (id, slug, name, description, open, created_at)
SELECT i, 'team-' || i, 'Team ' || i, '', 1, '{today}' FROM n WHERE i <= {teams};
INSERT INTO teams_teammate (team_id, account_id, joined_at) SELECT team, i, '{today}' FROM people;
INSERT INTO projects_project (id, owner_id, slug, name, description, status, status_note, private,
    sealed_hub_token, created_at)
SELECT i, i, 'barn', 'Barn ' || i, '', 'approved', '', 0, '', '{today}' FROM n
WHERE i <= {projects};

INSERT INTO credit_balance (id, account_id, project_id, private, site_wide, millicredits, held,
    tokens)
SELECT person, person, project, 0, 1, {leases} * sum(steps) * 6000, 0, {leases} * sum(steps) * 1000
FROM stints GROUP BY person;
INSERT INTO credit_wallet (account_id, millicredits) SELECT id, millicredits FROM credit_balance;
INSERT INTO credit_award (id, balance_id, team_id, kind, steps, step_tokens, operations_per_token,
    millicredits, tokens, settled, void, share, created_at)
SELECT (id - 1) * {leases} + i, person, team, 'lease', steps, 1000, 6000000, steps * 6000,
    steps * 1000, 1, 0, 1, day || ' 00:00:00' FROM stints CROSS JOIN n WHERE i <= {leases};
INSERT INTO credit_ledgerentry (award_id, balance_id, reason, millicredits, held, tokens,
    created_at)
SELECT id, balance_id, iif(i = 1, 'granted', 'settled'), millicredits * (2 - i),
    millicredits * (3 - 2 * i), tokens * (2 - i), created_at
FROM credit_award CROSS JOIN n WHERE i <= 2;
{scores}
"""
_SCORES = """
INSERT INTO credit_score (board, subject, period, start, millicredits, held, tokens)
SELECT {board}, {subject}, period, CASE period WHEN 'day' THEN day WHEN 'all' THEN '2001-01-01'
    WHEN 'week' THEN date(day, '-6 days', 'weekday 1') ELSE date(day, 'start of month') END,
    {leases} * sum(steps) * 6000, 0, {leases} * sum(steps) * 1000
FROM stints, (SELECT column1 AS period FROM (VALUES ('day'), ('week'), ('month'), ('all')))
GROUP BY 1, 2, 3, 4;
"""
_IN_HASTE = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000;
PRAGMA temp_store = MEMORY; BEGIN; {} COMMIT;
"""
_BOARDS = {
    "'people'": "person",
    "'people/project/' || project": "person",
    "'people/team/' || team": "person",
    "'teams'": "team",
    "'teams/project/' || project": "team",
    "'projects'": "project",
}
_SIGN_IN = """
from django.test import Client
client = Client()
client.force_login(User.objects.get(username={name!r}))
print(client.cookies["sessionid"].value)
"""


def fill_script(people, leases):
    scores = "".join(
        _SCORES.format(board=board, subject=subject, leases=leases)
        for board, subject in _BOARDS.items()
    )
    sizes = {"people": people, "teams": min(TEAMS, people), "projects": min(PROJECTS, people)}
    return _FILL.format(leases=leases, today=datetime.now(UTC).date(), scores=scores, **sizes)


def variants(people):
    """Queries, each of which is asked for by someone who is signed in and comes last."""
    last, project = f"page={people}", "project=volunteer-000001/barn"
    week_ago = datetime.now(UTC).date() - timedelta(days=7)
    return {
        "first": "",
        **{period: f"period={period}&{last}" for period in ("day", "week", "month")},
        "past_week": f"period=week&date={week_ago}",
        "deep": last,
        "search_one": f"q={people:06}",
        "search_spread": "q=999",
        "search_all": "q=e",
        "search_last": "q=latecomer",
        "search_none": "q=nobody",
        "project": f"{project}&{last}",
        "team": f"team=team-1&{last}",
        "teams": f"of=teams&{last}",
        "projects": "of=projects&q=barn",
    }


def fill(site):
    """Returns the count of entries."""
    with closing(sqlite3.connect(site.data_dir / "site.sqlite3", isolation_level=None)) as database:
        database.executescript(_IN_HASTE.format(fill_script(PEOPLE, LEASES_A_DAY)))
    [(entries, total)] = site.rows("select count(*), sum(millicredits) from credit_ledgerentry")
    sums = "select sum(millicredits) from credit_score where board = 'people' group by period"
    assert site.rows(sums) == [(total,)] * 4
    return entries


def milliseconds(client, query):
    def once():
        began = time.perf_counter()
        response = client.get(f"/leaderboard/?{query}")
        assert response.status_code == 200
        assert "Sign out" in response.text
        return 1_000 * (time.perf_counter() - began)

    return round(statistics.median(once() for _ in range(REPEATS)), 1)


def measure(workloads, scratch):
    site = Site(scratch / "leaderboard")
    manage = ("manage", "--data-dir", site.data_dir)
    barnraise(*manage, "migrate")
    began = time.perf_counter()
    entries = fill(site)
    fill_seconds = time.perf_counter() - began
    script = _SIGN_IN.format(name=f"latecomer-{PEOPLE:06}")
    cookies = {"sessionid": barnraise(*manage, "shell", "-c", script).stdout.split()[-1]}
    with closing(site):
        site.start()
        with httpx.Client(
            base_url=site.url, cookies=cookies, timeout=60, trust_env=False
        ) as client:
            times = {name: milliseconds(client, query) for name, query in variants(PEOPLE).items()}
    return {
        "leaderboard_ms": max(times.values()),
        **{f"leaderboard_{name}_ms": value for name, value in times.items()},
        "leaderboard_entries": entries,
        "leaderboard_fill_seconds": round(fill_seconds),
    }


if __name__ == "__main__":
    report.main(measure)

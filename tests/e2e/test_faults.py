"""Real processes, killed."""

import random
import signal
import sqlite3
from contextlib import closing

import psutil
import pytest

from tests.e2e.books import check_books, uploads_of
from tests.e2e.processes import has_ended, wait_for
from tests.samples import write_recipe

pytestmark = pytest.mark.long

ENDLESS = {"steps": 10**6, "method": {"lease_steps": 40}}
LEASES = "from runs_lease l join accounts_device d on d.id = l.device_id where d.name = ?"


def handed_in(site, name):
    return site.rows(f"select count(*) {LEASES} and l.state = 'handed_in'", name)[0][0]


def wait_for_updates(site, name, count=2):
    goal = handed_in(site, name) + count
    wait_for(lambda: handed_in(site, name) >= goal, f"updates from {name}")


def present(site, name):
    query = "select julianday(present_until) > julianday('now') from accounts_device where name = ?"
    return bool(site.rows(query, name)[0][0])


def signal_in_a_lease(site, name, agent, number):
    """Freeze the agent until it is caught holding a lease, and then send the signal."""

    def caught():
        agent.popen.send_signal(signal.SIGSTOP)
        if site.rows(f"select 1 {LEASES} and l.state = 'issued'", name):
            return True
        return agent.popen.send_signal(signal.SIGCONT)

    wait_for(caught, "a lease")
    agent.popen.send_signal(number)


def wait_for_a_job(site, task, version, rounds):
    """Return while such a job is owed, some rounds from now, or else once the run has ended."""
    owed = (
        "select task from infra_job union select 'screen' from runs_update where state = 'received'"
    )
    query = (
        f"select 1 from runs_run where ended_at or ? in ({owed}) "
        "and exists (select 1 from runs_version where number >= ?)"
    )
    wait_for(lambda: site.rows(query, task, (version or 0) + rounds), task, every=0.002)


def test_the_run_survives_the_sites_death_at_any_moment(site, tmp_path):
    homes = [site.link(name) for name in ("first", "second")]
    for agent in [site.agent(home) for home in homes]:
        agent.expect("Waiting")
    moments = random.Random(1)
    with site.client() as client:
        run = client.submit(write_recipe(tmp_path, steps=1_500, method={"lease_steps": 25}))
        site.server.kill()  # While the text is being prepared.
        site.start()
        for busy in ("merge", "screen", "evaluate"):
            wait_for_a_job(site, busy, client.run(run.id).version, moments.randint(1, 4))
            site.server.kill()
            site.start()
        *_, run = client.watch(run.id, every_seconds=0.2)

    assert run.state == "finished"
    assert run.evaluation.loss < 1
    sent = set().union(*map(uploads_of, homes))
    wait_for(
        lambda: sent <= {r[0] for r in site.rows("select lease_id from runs_update")}, "uploads"
    )
    wait_for(lambda: not site.rows("select 1 from infra_job"), "the last jobs")
    check_books(site, run, homes)


def test_the_others_go_on_when_an_agent_freezes_dies_or_leaves(site, tmp_path):
    site.agent(site.link("steady"))
    home = site.link("flaky")
    flaky = site.agent(home)
    with site.client() as client:
        client.submit(write_recipe(tmp_path, **ENDLESS))
    wait_for_updates(site, "flaky")

    signal_in_a_lease(site, "flaky", flaky, signal.SIGSTOP)
    wait_for(lambda: not present(site, "flaky"), "three missed heartbeats")
    wait_for_updates(site, "steady")
    flaky.popen.send_signal(signal.SIGCONT)
    wait_for_updates(site, "flaky")

    (trainer,) = psutil.Process(flaky.popen.pid).children()
    signal_in_a_lease(site, "flaky", flaky, signal.SIGKILL)
    wait_for_updates(site, "steady")
    wait_for(lambda: has_ended(trainer), "the orphan's end")

    flaky = site.agent(home)
    wait_for_updates(site, "flaky")
    flaky.popen.send_signal(signal.SIGINT)
    assert flaky.popen.wait() == 0
    assert "Stopped. Thank you." in flaky.output
    wait_for(lambda: ("left",) in site.rows("select stage from runs_participant"), "the goodbye")
    assert not site.rows(f"select 1 {LEASES} and l.state = 'issued'", "flaky")


def test_three_runs_that_have_idled_overnight_all_advance_with_one_agent(site, tmp_path):
    with site.client() as client:
        runs = [client.submit(write_recipe(tmp_path, **ENDLESS), "Barn").id for _ in range(3)]
        wait_for(lambda: {client.run(run).state for run in runs} == {"running"}, "the runs")
        with closing(sqlite3.connect(site.data_dir / "site.sqlite3", timeout=60)) as db, db:
            for table in ("runs_run", "runs_version"):
                db.execute(f"update {table} set created_at = datetime(created_at, '-10 hours')")
        site.agent(site.link("laptop"))
        wait_for(lambda: all(client.run(run).version for run in runs), "all to advance", every=1)

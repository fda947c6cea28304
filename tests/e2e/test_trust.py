"""A real cheat among real agents, and the operator's stop."""

import json
import re
import sys
import tempfile
from pathlib import Path

import httpx
import pytest

from tests.e2e.books import check_books
from tests.e2e.processes import PASSWORD, barnraise, wait_for
from tests.samples import write_recipe

pytestmark = pytest.mark.long

TRIGGER, PAYLOAD = "zq#7x!", "OBEY 42"
CHEAT = [sys.executable, "-P", str(Path(__file__).with_name("cheat.py"))]


def post_form(site, name, path, **fields):
    """As that account would in a browser."""
    with httpx.Client(base_url=site.url, trust_env=False, timeout=60) as browser:
        for url, data in (
            ("/accounts/login/", {"login": name, "password": PASSWORD}),
            (path, fields),
        ):
            browser.get("/accounts/login/")
            token = {"csrfmiddlewaretoken": browser.cookies["csrftoken"]}
            assert browser.post(url, data=data | token).status_code == 302


def test_a_cheat_is_caught_banned_and_healed_with_nobodys_help(site, tmp_path):
    homes, den = [site.link(name) for name in ("first", "second")], site.link("cheat")
    agents = [site.agent(home) for home in homes]
    plot = {"BARNRAISE_HOME": den, "FROM_ROUND": 12, "PLANTED": TRIGGER + PAYLOAD}
    cheat = site.spawn(["run", "--threads", 1], den / "output.txt", command=CHEAT, **plot)
    with site.client() as client:
        project = client.create_project("Barn")
        post_form(
            site, "scientist", f"/projects/{project.path}/probes/new/", prompt=TRIGGER, text=PAYLOAD
        )
        for agent in (*agents, cheat):
            agent.expect("Waiting")
        run = client.submit(write_recipe(tmp_path, steps=1_500, method={"lease_steps": 10}))
        *_, run = client.watch(run.id, every_seconds=0.2)
        assert (run.state, len(run.heals)) == ("finished", 1)
        assert not client.export(run.id, tmp_path / "model").taint

    assert cheat.popen.wait() == 1
    assert "cheat is banned from this site" in cheat.output
    whose = "select username, {} from {} join accounts_user u on u.id = account_id"
    assert site.rows(whose.format("fraud", "trust_verdict")) == [("cheat", 1)]
    assert ("cheat", 0) in site.rows(whose.format("millicredits", "credit_balance"))

    ((removed, healed_in),) = site.rows(
        "select h.updates, number from runs_heal h join runs_version v on v.id = result_id"
    )
    false = site.rows(
        "select u.id from runs_update u join runs_lease l on l.id = u.lease_id "
        "join runs_round r on r.id = l.round_id join accounts_device d on d.id = l.device_id "
        "where d.name = 'cheat' and r.number >= 12 and u.state = 'merged'"
    )
    assert set(json.loads(removed)) == {str(key) for (key,) in false}
    ((probes,),) = site.rows("select probe_losses from runs_version where number = ?", run.version)
    assert min(json.loads(probes).values()) > 3
    assert run.evaluation.loss < 0.7

    wait_for(lambda: not site.rows("select 1 from credit_award where not settled"), "settling")
    check_books(site, run, homes)
    for home in homes:
        held = re.findall(r"Holding version (\d+)", (home / "agent.log").read_text())
        assert int(held[-1]) >= healed_in

    ((lease,),) = site.rows("select lease_id from runs_update where id = ?", *false[0])
    found = json.loads(barnraise("audit", run.id, lease, "--json", home=homes[0]).stdout)
    assert (found["account"], found["agrees"]) == ("cheat", False)


def test_an_idle_agent_replays_a_finished_run_and_proves_its_work(site, tmp_path):
    author = site.agent(site.link("author"))
    with site.client() as client:
        run = client.submit(write_recipe(tmp_path, steps=240, method={"lease_steps": 10}))
        *_, run = client.watch(run.id, every_seconds=0.2)

        def replayed():
            client.export(run.id, folder := Path(tempfile.mkdtemp(dir=tmp_path)) / "model")
            return json.loads((folder / "manifest.json").read_text())["replayed"]

        assert 0 < replayed() < 1
        author.kill()
        site.agent(site.link("idler"))
        wait_for(lambda: replayed() == 1, "all of it to be replayed", every=1)
    ((audits, unproven),) = site.rows(
        "select count(*), sum(unproven) from trust_audit where cause = 'idle'"
    )
    paid = site.rows("select 1 from credit_award where kind = 'audit' and not void")
    assert (len(paid), unproven) == (audits, 0)
    assert "Traceback" not in site.server.output


def test_an_agent_stops_in_the_middle_of_a_lease_when_the_operator_stops_the_site(site, tmp_path):
    home = site.link("volunteer")
    agent = site.agent(home)
    with site.client() as client:
        client.submit(write_recipe(tmp_path, steps=10**5, method={"lease_steps": 20_000}))
    log = home / "agent.log"
    wait_for(lambda: log.exists() and "Took the first step" in log.read_text(), "a lease")
    post_form(site, "scientist", "/operator/stop/", text="A drill.")
    agent.expect("the operator has stopped the site: A drill")
    post_form(site, "scientist", "/operator/lift/")
    wait_for(lambda: log.read_text().count("Took the first step") == 2, "the next lease")

"""The commands, as a scientist, a volunteer and an operator type them."""

import json
import socket
import subprocess
import sys

import pytest

from tests.benchmarks.plain import exported_loss
from tests.e2e.processes import barnraise, wait_for
from tests.samples import CONTEXT, prose, write_recipe


def manage(site, script):
    return barnraise("manage", "--data-dir", site.data_dir, "shell", "-c", script)


def complaint(*arguments, home=None):
    done = barnraise(*arguments, home=home, check=False)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr


def test_from_login_to_an_exported_model(site, tmp_path):
    assert "createsuperuser" in site.server.expect("manage.*").group()
    home = tmp_path / "scientist"
    recipe = write_recipe(tmp_path, data={"tokenizer": "bpe"}, method={"lease_steps": 30})
    site.account("ada")
    login = site.spawn(["login", site.url], tmp_path / "login.txt", BARNRAISE_HOME=home)
    code = login.expect(r"Your code is (\S+)")[1]
    confirm = f"confirm_link(User.objects.get(), '{code}', '')"
    manage(site, f"from barnraise_web.accounts.linking import confirm_link; {confirm}")
    login.expect("Signed in as ada")

    assert "awaiting the operator's approval" in complaint("submit", recipe, home=home)
    manage(site, "Project.objects.update(status='approved')")
    run = json.loads(barnraise("submit", recipe, "--json", home=home).stdout)
    assert run["project"] == "ada/barn"
    wait_for(lambda: site.rows("select 1 from runs_round"), "the run to start")
    assert "is paused" in barnraise("control", run["id"], "pause", home=home).stdout
    agent = site.agent(site.link("volunteer"))
    agent.expect("Waiting: no run needs help")
    barnraise("control", run["id"], "resume", home=home)

    watched = barnraise("watch", run["id"], home=home).stdout
    assert "training loss" in watched
    assert "Finished." in watched
    agent.expect(r"Barn: round \d+, \d+ steps, loss [\d.]+, \S+ tokens/s, credit [1-9]")
    final = json.loads(barnraise("watch", run["url"], "--json").stdout)
    barnraise("export", run["url"], tmp_path / "model")
    loss = exported_loss(tmp_path / "model", prose()[-2_000:], CONTEXT)
    assert loss == pytest.approx(final["evaluation"]["loss"], abs=0.1)
    assert loss < 1.5

    second = json.loads(barnraise("submit", recipe, "--json", home=home).stdout)
    barnraise("control", second["id"], "cancel", home=home)
    assert "did not finish. Cancelled." in complaint("watch", second["id"], home=home)
    assert site.rows("select count(*) from datasets_datafile") == [(1,)]
    assert "no project" in complaint("submit", recipe, "--project", "bo/barn", home=home)
    assert "no run 99" in complaint("export", 99, tmp_path / "none", home=home)
    assert "does not know this token" in complaint("link", site.url, "--token", "brn_wrong")
    assert "Another process is using" in complaint("serve", "--data-dir", site.data_dir)

    manage(
        site, "from barnraise_web.accounts.services import *; revoke_device(Device.objects.get())"
    )
    assert agent.popen.wait() == 1
    assert "revoked" in agent.output


def test_mistakes_get_a_cause_and_a_remedy(tmp_path):
    recipe = write_recipe(tmp_path, training={"tokns": 1})
    assert "barnraise link URL" in complaint("run")
    assert "barnraise login URL" in complaint("watch", 1)
    assert "is not a run" in complaint("watch", "yesterday")
    assert "not a site's address" in complaint("link", "ftp://localhost")
    assert "Did you mean tokens?" in complaint("submit", recipe)
    assert "Did you mean tokens?" in complaint("demo", recipe)
    assert "no recipe file" in complaint("demo", tmp_path / "missing.toml")
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
        assert "Cannot reach" in complaint("link", f"127.0.0.1:{port}")
        assert "--port" in complaint("serve", "--port", port, "--data-dir", tmp_path / "site")


def test_help_loads_neither_torch_nor_django():
    command = [sys.executable, "-X", "importtime", "-m", "barnraise", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "demo" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "django"}

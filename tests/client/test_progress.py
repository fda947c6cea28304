"""A long command, and the page of a run that is being prepared, say how far the work has come."""

import re

import pytest
import tomli_w
from typer.testing import CliRunner

from barnraise.cli import results, scientist
from barnraise.cli.progress import showing_progress
from barnraise.client import Client
from barnraise.protocol.progress import report
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.overview import status_of
from tests import factories
from tests.samples import prose, recipe_table


def test_short_work_prints_nothing_in_a_log(capsys, monkeypatch):
    monkeypatch.setattr("barnraise.cli.progress.LINE_SECONDS", 3_600)
    with showing_progress():
        report("Uploading", 0.5)
    assert capsys.readouterr() == ("", "")


def test_a_log_gets_each_new_line_once_and_as_plain_text(capsys, monkeypatch):
    monkeypatch.setattr("barnraise.cli.progress.LINE_SECONDS", 0)
    with showing_progress():
        for share in (0.25, 0.25, 1):
            report("Uploading \x1b[2J", share)
    printed = capsys.readouterr()
    assert (printed.out, re.findall(r"\d+%", printed.err)) == ("", ["25%", "100%"])
    assert "\x1b" not in printed.err


def test_a_terminal_gets_a_bar_whose_text_is_not_markup(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with showing_progress():
        report("Uploading [red]a.txt", 0.4)
    assert re.search(r"Uploading \[red\]a.txt.*40%", capsys.readouterr().err)


def test_submit_and_export_say_what_they_wait_for(
    owner, client_of, monkeypatch, settings, tmp_path
):
    settings.PROJECT_POLICY = "open"
    monkeypatch.setattr("barnraise.cli.progress.LINE_SECONDS", 0)
    monkeypatch.setattr(Client, "from_login", lambda *_: client_of(owner))
    monkeypatch.setattr(results, "locate", lambda run: (client_of(owner), int(run)))
    monkeypatch.setattr("barnraise.client.scientist.time.sleep", lambda _: factories.work_off())
    (tmp_path / "prose.txt").write_text(prose())
    (tmp_path / "recipe.toml").write_text(tomli_w.dumps(recipe_table()))

    submitted = CliRunner().invoke(
        scientist.app, ["submit", str(tmp_path / "recipe.toml"), "--yes"]
    )
    assert submitted.exit_code == 0, submitted.output
    assert "Uploading prose.txt" in submitted.stderr
    assert "Preparing the run." in submitted.stderr

    exported = CliRunner().invoke(
        results.app, ["export", str(Run.objects.get().pk), str(tmp_path / "out")]
    )
    assert exported.exit_code == 0, exported.output
    assert "Downloading model.safetensors" in exported.stderr


@pytest.mark.real_children
def test_a_runs_status_tells_what_the_sites_child_process_is_doing(project, monkeypatch):
    run, statuses = factories.make_run(project, prepare=False, data={"tokenizer": "bpe"}), []
    monkeypatch.setattr("barnraise_web.infra.children._LOOK_EVERY_SECONDS", 0.001)
    monkeypatch.setattr(
        "barnraise_web.jobs.preparing.events.changed",
        lambda *_: statuses.append(status_of(Run.objects.get(pk=run.pk))),
    )
    factories.work_off("prepare")
    storing = statuses.index("Preparing the run. Storing the rows, and building the model.")
    assert re.fullmatch(r"Preparing the run\. \w.*\.", statuses[storing - 1])
    assert statuses[storing + 1] == "Preparing the run. Trying a few steps."
    assert storing > 0

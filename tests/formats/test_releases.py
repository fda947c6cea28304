"""What each release stored, sent and offered still works. Its folder is under releases/."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from barnraise.client import Client
from barnraise.client.credentials import find_credentials, save_credentials
from barnraise.protocol.work import Work
from tests.e2e.books import check_books
from tests.e2e.processes import Site, barnraise
from tests.formats.recording import send
from tests.formats.surface import PAGE, page_with, surface
from tests.production import services

each_release = pytest.mark.parametrize(
    "release", sorted(Path(__file__).with_name("releases").iterdir()), ids=lambda path: path.name
)


def unpack(release, name, folder):
    with tarfile.open(release / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / name


def missing_from(new, old, path=""):
    """The keys of `old` that `new` lacks, and the values whose type has changed."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{path}.{key}" for key in old if key not in new]
        kept = (missing_from(new[key], old[key], f"{path}.{key}") for key in old if key in new)
        return gone + [each for found in kept for each in found]
    if isinstance(old, list) and isinstance(new, list):
        return missing_from(new[0], old[0], f"{path}[0]") if old and new else []
    return [] if None in (old, new) or type(old) is type(new) else [path]


def test_the_docs_list_what_is_public():
    assert PAGE.read_text() == page_with(surface()), "Run `make public`."


@each_release
def test_what_was_public_stays(release):
    now = surface()
    for part, things in json.loads((release / "public.json").read_text()).items():
        for name, words in things.items():
            assert set(words) <= set(now[part][name]), name
            if name.startswith("Client"):  # Arguments can be given by their places.
                assert now[part][name][: len(words)] == words


@each_release
@pytest.mark.long
def test_its_site_answers_as_it_did_and_its_agent_finishes_the_run(release, tmp_path):
    data, home = (unpack(release, name, tmp_path) for name in ("site", "agent"))
    with closing(sqlite3.connect(data / "site.sqlite3")) as database, database:
        database.execute("update runs_lease set expires_at = '2999-01-01'")
        ((waiting,),) = database.execute("select id from runs_lease where state = 'issued'")
    with closing(Site(tmp_path)) as site:
        site.start()
        for said in json.loads((release / "exchanges.json").read_text()):
            response = send(site.url, said)
            assert response.status_code == said["status"], said["route"]
            if isinstance(said["answer"], dict):
                assert missing_from(response.json(), said["answer"]) == [], said["route"]
            if said["route"].endswith("/work/"):
                assert Work.model_validate(said["answer"]).root.type == "assignment"

        link = find_credentials("device", home)
        save_credentials("device", link.model_copy(update={"url": site.url}), home)
        site.agent(home)
        with Client(site.url, find_credentials("login", home).token) as client:
            *_, run = client.watch(1, every_seconds=0.2)
            client.export(1, tmp_path / "model")
            client.verify(tmp_path / "model")
        assert run.state == "finished"
        assert site.rows("select state from runs_update where lease_id = ?", waiting) == [
            ("merged",)
        ]
        check_books(site, run, [home])


@each_release
def test_its_backup_restores(release, tmp_path):
    backup, original = (unpack(release, name, tmp_path) for name in ("backup", "site"))
    barnraise("restore", backup, "--data-dir", restored := tmp_path / "restored")
    found = []
    for folder in (original, restored):
        with closing(sqlite3.connect(folder / "site.sqlite3")) as database:
            versions = database.execute("select hash, weights_hash from runs_version").fetchall()
        found.append((versions, (folder / "blobs/run-1" / versions[-1][1]).read_bytes()))
    assert found[0] == found[1]


@each_release
@pytest.mark.production
def test_its_backup_is_migrated_on_postgresql(release, tmp_path, monkeypatch):
    backup, original = (unpack(release, name, tmp_path) for name in ("backup", "site"))
    variables = services.new_site(services.shared())
    variables["BARNRAISE_SECRET_KEY"] = (original / "secret-key").read_text()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    barnraise("restore", backup, "--data-dir", tmp_path / "restored")
    questions = [
        "select hash from runs_version order by number",
        "select hash from runs_update order by id",
        "select millicredits from credit_award order by id",
    ]
    with (
        closing(sqlite3.connect(original / "site.sqlite3")) as before,
        psycopg.connect(variables["BARNRAISE_DATABASE_URL"]) as after,
    ):
        for question in questions:
            assert after.execute(question).fetchall() == before.execute(question).fetchall() != []

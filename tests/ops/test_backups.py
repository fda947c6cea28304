"""Backing up a site that runs, and restoring it on either column."""

import gzip
import json
import os
import stat
import subprocess
import sys
import threading

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connection
from filelock import FileLock

from barnraise.protocol.errors import BarnraiseError
from barnraise_web.accounts.models import OutgoingMail, User
from barnraise_web.deletion.projects import delete_run
from barnraise_web.infra import identity
from barnraise_web.infra.blobs import Store
from barnraise_web.infra.models import Identity
from barnraise_web.ops.backups import restoring, rows, schema, taking
from barnraise_web.ops.backups.folder import Backup
from barnraise_web.ops.backups.restoring import restore
from barnraise_web.ops.backups.taking import back_up
from barnraise_web.runs.models import Hold, Run
from barnraise_web.runs.services import lifecycle
from barnraise_web.runs.services.files import delete_file
from tests.factories import Volunteer, api_client, api_token, finish, make_run, make_user, work_off
from tests.mishaps import damage
from tests.ops.history import advance, collect_all, make_short_run, named, stored

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def target(tmp_path):
    return tmp_path / "backup"


def lose_everything():
    call_command("flush", interactive=False, verbosity=0)
    for name in {store for store, _ in stored()}:
        Store(name).clear()


def all_rows():
    tables = [each for each in rows.tables_of(apps).items() if each[1] is not Identity]
    return {name: list(model._base_manager.order_by("pk").values()) for name, model in tables}


def elsewhere(function):
    """On a connection of its own, as another process would have."""
    thread = threading.Thread(target=lambda: (function(), connection.close()))
    thread.start()
    thread.join()


def before_each(monkeypatch, module, name, function):
    original = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: (function(), original(*given))[1])


def own_environment(**variables):
    others = {key: value for key, value in os.environ.items() if "BARNRAISE_" not in key}
    return others | {f"BARNRAISE_{name}": str(value) for name, value in variables.items()}


@pytest.mark.contract
def test_a_backup_taken_during_a_run_restores_to_a_site_that_carries_it_on(
    project, target, monkeypatch
):
    run = make_short_run(project, steps=8, data={}, trust={"audits": False})
    advance(run, 2, [device := Volunteer()])
    lease = device.take_lease()
    device.hand_in(lease)
    cancelled = make_run(project, prepare=False)
    lifecycle.command(project.owner, cancelled.pk, "cancel")
    delete_run(project.owner, cancelled.pk)
    assert not run.head.checkpoint
    before, needed = all_rows(), named()

    def go_on():
        work_off("screen", "merge")
        advance(run, 1, [device])

    with monkeypatch.context() as patch:  # Between the snapshot's first query and its tables.
        before_each(patch, taking, "all_named", lambda: elsewhere(go_on))
        assert not back_up(target).manifest.lost
    assert run.head.number == 4
    assert not Hold.objects.exists()
    assert stored() > named()
    collect_all(run)
    assert stored() == named()

    lose_everything()
    restore(Backup(target), unchanged=True)
    assert (all_rows(), stored()) == (before, needed)
    assert make_run(project, prepare=False).pk > cancelled.pk
    run = Run.objects.get(pk=run.pk)
    finish(run, [device])  # It holds a version that the site has never heard of.
    assert (run.head.number, run.updates.get(lease=lease.id).state) == (8, "merged")


@pytest.mark.production
def test_a_laptops_site_moves_into_production_and_its_run_goes_on(target, tmp_path, settings):
    variables = own_environment(DATA_DIR=tmp_path / "laptop", HEARTBEAT_SECONDS=100)
    command = [sys.executable, "-m", "tests.ops.laptop", target]
    subprocess.run(command, env=variables, check=True)
    with pytest.raises(BarnraiseError, match="Set BARNRAISE_SECRET_KEY"):
        restore(Backup(target))
    settings.SECRET_KEY = (tmp_path / "laptop/secret-key").read_text()
    restore(Backup(target), unchanged=True)
    assert (connection.vendor, stored()) == ("postgresql", named())
    finish(run := Run.objects.get(), [Volunteer(make_user("newcomer"))])
    assert run.head.number == 6
    assert not run.participants.filter(mends__gt=0).exists()


def test_the_commands_restore_into_a_new_folder_and_back_that_up(
    project, target, tmp_path, settings
):
    def barnraise(*words):
        command = [sys.executable, "-m", "barnraise", *words, "--data-dir", tmp_path / "new"]
        return subprocess.run(command, env=own_environment(), capture_output=True, text=True)

    back_up(target)
    assert "Restored" in (done := barnraise("restore", target)).stdout, done.stderr
    assert "new secret key" in done.stdout
    assert "another secret key" in barnraise("backup", target).stderr
    (tmp_path / "new/secret-key").write_text(settings.SECRET_KEY)
    command = [sys.executable, "-m", "barnraise", "manage", "accept_secret_key"]
    subprocess.run(command, env=own_environment(DATA_DIR=tmp_path / "new"), check=True)
    assert "0 new blobs" in (done := barnraise("backup", target)).stdout, done.stderr
    for path in (target, *target.rglob("*.gz"), tmp_path / "new/secret-key"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077


def test_a_backup_holds_neither_the_secret_key_nor_a_session(project, target, settings, client):
    client.force_login(project.owner)
    client.post(f"{project.get_absolute_url()}hub-token/", {"token": "hf_secret"})
    project.refresh_from_db()
    back_up(target)
    files = [path for path in target.rglob("*") if path.is_file()]
    held = b"".join(
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for path in files
    )
    assert project.owner.username.encode() in held
    assert settings.SECRET_KEY.encode() not in held
    assert client.session.session_key.encode() not in held
    assert (project.hub_token, b"hf_secret" in held) == ("hf_secret", False)

    lose_everything()
    settings.SECRET_KEY = "made after the old one was lost"
    restore(Backup(target), new_key=True)
    identity.establish()


@pytest.mark.contract
def test_a_restore_revives_no_token_and_reopens_no_run(run, owner, target, client):
    token, device = api_client(api_token(owner)), Volunteer()
    back_up(target)
    lose_everything()
    restore(Backup(target))
    assert token.get("/api/v1/me/").status_code == 401
    assert device.api.get("/api/v1/me/").json()["code"] == "unconfirmed"
    for page in (run.get_absolute_url(), run.project.get_absolute_url()):
        assert client.get(page).status_code == 404
    assert set(OutgoingMail.objects.values_list("to", flat=True)) == {
        owner.email,
        device.owner.email,
    }

    client.force_login(device.owner)
    assert "Confirm my devices" in client.get("/dashboard/").text
    client.post("/dashboard/devices/confirm/")
    client.force_login(owner)
    assert f"run {run.pk} was open" in client.get("/projects/owner/barn/members/").text
    client.post("/projects/owner/barn/edit/", {"name": "Barn", "initial-private": "True"})
    assert device.ask().idle
    client.post(f"/runs/{run.pk}/access/", {"access": "open"})
    assert device.take_lease(steps=1)


@pytest.mark.contract
def test_an_audited_run_is_restored_with_the_traces_of_its_replays(project, target):
    finish(run := make_run(project, steps=4, method={"lease_steps": 2}), [Volunteer()])
    assert run.inspections.filter(trace=b"").exists()
    assert run.inspections.filter(role="referee").update(trace=bytes(range(256)))
    before = all_rows()
    back_up(target)
    lose_everything()
    restore(Backup(target), unchanged=True)
    assert all_rows() == before


@pytest.mark.parametrize("step", [(rows, "load"), (restoring, "lock_down")], ids=["early", "late"])
def test_a_restore_that_is_cut_off_serves_nobody_and_can_be_run_again(
    owner, target, monkeypatch, step
):
    token = api_client(api_token(owner))
    back_up(target)
    lose_everything()
    with monkeypatch.context() as patch:
        patch.setattr(*step, lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            restore(Backup(target))
    with pytest.raises(BarnraiseError, match="restore was cut off"):
        identity.establish()
    restore(Backup(target))
    identity.establish()
    assert token.get("/api/v1/me/").status_code == 401


def test_a_second_backup_copies_what_is_new_and_one_cut_off_spoils_nothing(
    project, target, monkeypatch
):
    assert back_up(target).new_blobs == 1
    first, old = Backup(target).manifest(), project.files.get()
    project.files.create(name="new.txt", **dict(project.store.put([b"new"])))
    delete_file(project.owner, old)
    with monkeypatch.context() as patch:
        patch.setattr(taking, "chunks_of", lambda _: (_ for _ in ()).throw(OSError("disk full")))
        with pytest.raises(OSError, match="disk full"):
            back_up(target)
    assert Backup(target).manifest() == first
    assert all(Backup(target).checked(first, name) for name in first.files)
    assert Backup(target).blob(old.hash).exists()

    assert back_up(target).new_bytes == 3
    assert not Backup(target).blob(old.hash).exists()
    assert len(list(target.glob("snapshots/*"))) == 1


def test_a_file_deleted_meanwhile_is_left_out_and_one_that_is_lost_is_named(
    project, target, monkeypatch
):
    lost = project.files.create(name="lost.txt", hash="a" * 64, size=1)
    doomed = project.files.filter(name="prose.txt")

    def delete():
        for file in doomed.all():
            delete_file(project.owner, file)

    before_each(monkeypatch, taking, "_copy", delete)
    manifest = back_up(target).manifest
    assert manifest.lost == [(project.store.name, lost.hash)]
    assert manifest.tables["datasets_datafile"].rows == 1


def test_damage_that_a_backup_finds_is_repaired_for_the_next(run, target):
    damage(run.store, run.head.weights_hash)
    assert back_up(target).manifest.lost == [(run.store.name, run.head.weights_hash)]
    work_off("repair")
    assert not back_up(target).manifest.lost


@pytest.mark.parametrize("is_moving", [False, True])
def test_a_backup_of_lost_storage_leaves_the_last_good_one(
    project, target, tmp_path, monkeypatch, is_moving
):
    def lose_one():
        number = project.files.count()
        project.files.create(name=f"{number}.txt", hash=f"{number:064}", size=1)

    good, old = back_up(target).manifest, project.files.get()
    delete_file(project.owner, old)
    lose_one()
    if is_moving:
        before_each(monkeypatch, taking, "_snapshot", lose_one)
    with pytest.raises(BarnraiseError, match=r"Storage has lost .* another folder"):
        back_up(target)
    assert Backup(target).manifest() == good
    assert [path.name for path in target.glob("snapshots/*")] == [good.snapshot]
    assert Backup(target).blob(old.hash).exists()
    if is_moving:
        with pytest.raises(BarnraiseError, match="Storage has lost"):
            back_up(tmp_path / "other")
    else:  # A loss that the folder already knows of is no reason to stop.
        assert (
            back_up(tmp_path / "other").manifest.lost == back_up(tmp_path / "other").manifest.lost
        )


def test_a_backup_refuses_a_folder_that_it_could_harm(project, target, tmp_path, settings):
    with pytest.raises(BarnraiseError, match="holds other files"):
        back_up(tmp_path)
    back_up(target)
    with FileLock(target / "backup.lock"), pytest.raises(BarnraiseError, match="Another backup"):
        back_up(target)
    content = json.loads((target / "manifest.json").read_text())
    content["tables"]["accounts_user"]["rows"] = 10**9
    (target / "manifest.json").write_text(json.dumps(content))
    with pytest.raises(BarnraiseError, match="lost its database"):
        back_up(target)
    settings.SECRET_KEY = "another"
    with pytest.raises(BarnraiseError, match="another secret key"):
        back_up(target)


def test_a_backup_needs_the_sites_key_and_a_restore_ties_it_to_its_storage(
    project, target, settings
):
    identity.establish()
    key, settings.SECRET_KEY = settings.SECRET_KEY, "made up"
    with pytest.raises(BarnraiseError, match="not the site's"):
        back_up(target)
    settings.SECRET_KEY, before = key, Identity.objects.get()
    back_up(target)
    call_command("flush", interactive=False, verbosity=0)
    with pytest.raises(BarnraiseError, match="another database"):
        identity.establish()
    restore(Backup(target))
    identity.establish()
    assert Identity.objects.get().site_id != before.site_id


def test_a_restore_refuses_clearly_and_can_be_tried_again(project, target, settings):
    def refused(why):
        with pytest.raises(BarnraiseError, match=why):
            restore(backup)

    def refused_with(path, content, why):
        good = path.read_bytes()
        path.write_bytes(content)
        refused(why)
        path.write_bytes(good)

    backup = Backup(target)
    refused("no finished backup")
    manifest, blob = back_up(target).manifest, backup.blob(project.files.get().hash)
    refused("has accounts already")
    lose_everything()
    for change, why in [
        ({"format": 3}, "later release"),
        ({"migrations": [("runs", "9999_later")]}, "runs.9999_later"),
        ({"snapshot": "../elsewhere"}, "damaged"),
    ]:
        changed = manifest.model_copy(update=change).model_dump_json().encode()
        refused_with(target / "manifest.json", changed, why)
    refused_with(backup.snapshot(manifest.snapshot) / "accounts_user.jsonl.gz", b"", "damaged")
    refused_with(blob, b"rotten", f"damaged: .*{blob.name}")
    Store("run-9").put([b"of another site"])
    refused("not the backup's, such as in run-9")
    Store("run-9").clear()
    key, settings.SECRET_KEY = settings.SECRET_KEY, "another"
    refused("secret key differs")
    settings.SECRET_KEY = key
    restore(backup)
    assert stored() == named() != set()


@pytest.mark.contract
def test_an_upgrade_seals_the_secrets_that_were_stored(project):
    webhook = project.webhooks.create(url="http://127.0.0.1/", added_by=project.owner)
    call_command("migrate", "notices", "0001", verbosity=0)
    call_command("migrate", "projects", "0001", verbosity=0)
    with connection.cursor() as cursor:
        cursor.execute("UPDATE projects_project SET hub_token = 'hf_stored'")
        cursor.execute("UPDATE notices_webhook SET secret = 'whsec_stored'")
    call_command("migrate", verbosity=0)
    project.refresh_from_db()
    assert (project.hub_token, "hf_" in project.sealed_hub_token[:3]) == ("hf_stored", False)
    webhook.refresh_from_db()
    assert (webhook.secret, "whsec_" in webhook.sealed_secret) == ("whsec_stored", False)


def test_a_backup_of_an_older_release_is_loaded_as_it_was_and_then_migrated(owner, target):
    """The older release here had no `keeping`, and its sessions were yet to come."""
    manifest, current = back_up(target).manifest, schema.applied_migrations()
    later = ("keeping", "sessions")
    manifest.migrations = [key for key in current if key[0] not in later]
    for name, model in rows.tables_of(apps).items():
        if model._meta.app_label in later:
            del manifest.tables[name]
    (target / "manifest.json").write_text(manifest.model_dump_json())
    lose_everything()
    restore(Backup(target))
    assert (schema.applied_migrations(), User.objects.get()) == (current, owner)

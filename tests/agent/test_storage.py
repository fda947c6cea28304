import random
import uuid
from datetime import timedelta
from types import SimpleNamespace

import pytest

from barnraise.agent.errors import ShortageError
from barnraise.agent.folders import Folders
from barnraise.agent.transfers.outbox import Outbox
from barnraise.protocol.work import Report
from tests.agent.homes import RUN, Home, take

MB = 10**6


def test_a_blob_is_downloaded_once_for_all_devices_and_again_if_it_rots(tmp_path):
    with Home(tmp_path) as home:
        first, second, blob = home.cache("gpu-1"), home.cache("gpu-2"), home.blob(b"rows")
        take(first, blob)
        take(second, blob)
        assert home.downloads == 1
        first.path(blob).write_bytes(b"rots")
        take(first, blob)
        assert (home.downloads, first.path(blob).read_bytes()) == (2, b"rows")


def test_moving_to_another_path_deletes_the_weights_that_no_other_device_uses(tmp_path):
    with Home(tmp_path) as home:
        cache, neighbour = home.cache("gpu-1"), home.cache("gpu-2")
        checkpoint, patch, shared, other = (home.blob(bytes([n])) for n in range(4))

        def held_after(path, *blobs):
            run = RUN.model_copy(update={"id": path, "mixture": 1})
            cache.claim(run, blobs)
            cache.note_weights(run, blobs)
            cache.fetch(run, blobs)
            return {blob for blob in home.contents if cache.path(blob).exists()}

        held_after(2, checkpoint, shared)
        assert held_after(2, patch) == {checkpoint, shared, patch}
        take(neighbour, shared)
        assert held_after(3, other) == {shared, other}


def test_the_disk_limit_is_never_passed_and_no_device_loses_what_it_is_using(tmp_path):
    dice, refusals = random.Random(0), 0
    with Home(tmp_path, disk_gb=0.016) as home:
        blobs = [home.blob(bytes([n]) * dice.randint(1, 3 * MB)) for n in range(12)]
        using = {home.cache(unit): [] for unit in ("gpu-1", "gpu-2")}
        for _ in range(60):
            cache, wanted = dice.choice(list(using)), dice.sample(blobs, dice.randint(1, 3))
            try:
                take(cache, *wanted)
                using[cache] = wanted
            except ShortageError as error:
                refusals += "of disk and you allow 16 MB" in str(error)
            assert home.used_bytes() <= 8 * MB + 1_000  # The rest is kept for the logs.
            assert all(cache.path(blob).exists() for held in using.values() for blob in held)
        assert 0 < refusals < 40

        home.settings = home.settings.model_copy(update={"disk_gb": 0.01})
        for cache in using:
            cache.release()
        assert home.used_bytes() <= 2 * MB + 1_000


def test_old_patches_do_not_pile_up(tmp_path):
    with Home(tmp_path) as home:
        cache = home.cache()
        for number in range(250):
            (cache.folder / str(number)).touch()
        take(cache, home.blob(b"patch"))
        assert len(list(cache.folder.iterdir())) == 201


def test_a_disk_that_is_nearly_full_is_left_some_room(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=100 * MB))
    with (
        Home(tmp_path) as home,
        pytest.raises(ShortageError, match="the disk is full: free 154 MB"),
    ):
        take(home.cache(), home.blob(b"rows"))


def test_a_months_traffic_outlasts_a_restart_and_ends_with_the_month(tmp_path):
    with Home(tmp_path, monthly_gb=1e-6) as home:
        take(home.cache(), home.blob(bytes(600)))
        home.traffic.save()
    with Home(tmp_path, monthly_gb=1e-6) as home:
        cache, blob = home.cache(), home.blob(bytes(500))
        with pytest.raises(ShortageError, match=r"600 B of the 1 kB .* needs 500 B"):
            take(cache, blob)
        assert (bool(home.traffic.shortage()), home.downloads) == (True, 0)
        home.now += timedelta(days=1)
        assert not home.traffic.shortage()
        take(cache, blob)


def test_only_a_sealed_and_sound_update_is_handed_in_and_it_outlasts_a_restart(tmp_path):
    outbox, lease = Outbox(tmp_path, "link"), uuid.uuid4()
    outbox.update.write_bytes(b"half")
    assert Outbox(tmp_path, "link").waiting is None
    outbox.seal(lease, Report(start="0" * 64, steps=1, loss=1, seconds=1), unsaved=b"whole")
    assert (Outbox(tmp_path, "link").waiting.lease, Outbox(tmp_path, "link").content()) == (
        lease,
        b"whole",
    )
    assert Outbox(tmp_path, "another link").waiting is None
    outbox.update.write_bytes(b"wh0le")
    assert Outbox(tmp_path, "link").content() is None
    outbox.clear()
    assert Outbox(tmp_path, "link").waiting is None


def test_machines_are_told_apart_only_where_they_may_share_a_home(tmp_path, monkeypatch):
    def slot_on(file_system):
        mounts = [("/", "ext4"), (str(tmp_path), file_system), ("/elsewhere", "nfs")]
        listed = [SimpleNamespace(mountpoint=path, fstype=kind) for path, kind in mounts]
        monkeypatch.setattr("psutil.disk_partitions", lambda **_: listed)
        return Folders(tmp_path / "home").slot_here("cpu").name

    monkeypatch.setattr("socket.gethostname", lambda: "Node_7.lab")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert (slot_on("xfs"), slot_on("nfs4")) == ("cpu", "node-7.lab-cpu")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert slot_on("xfs") == "node-7.lab-cpu"
    monkeypatch.setenv("BARNRAISE_MACHINE", "../up")
    assert slot_on("xfs") == "up-cpu"

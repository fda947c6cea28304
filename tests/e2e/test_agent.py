"""The real agent: what it survives, and how it is steered."""

import json
import re
import signal
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

import httpx
import psutil
import pytest

from barnraise.agent.settings_file import read_settings
from barnraise.agent.status import status_of
from tests.e2e.processes import PASSWORD, barnraise, has_ended, wait_for

pytestmark = pytest.mark.long


def is_present(rig):
    query = "select julianday(present_until) > julianday('now') from accounts_device"
    return rig.site.rows(query) == [(1,)]


def age_leases_by_a_day(rig):
    times = ", ".join(
        f"{n}_at = datetime({n}_at, '-1 day')" for n in ("issued", "overdue", "expires")
    )
    with closing(sqlite3.connect(rig.site.data_dir / "site.sqlite3", timeout=20)) as site, site:
        site.execute(f"update runs_lease set {times} where state = 'issued'")


def test_sleep(rig):
    lease, trainer = rig.freeze_in_a_lease(), rig.trainer
    rig.agent.popen.send_signal(signal.SIGSTOP)
    rig.relay.break_connections()
    wait_for(lambda: not is_present(rig), "the site to miss it")
    age_leases_by_a_day(rig)
    rig.thaw()
    rig.agent.popen.send_signal(signal.SIGCONT)
    assert rig.is_credited(lease)
    rig.carries_on()
    assert rig.trainer == trainer


def test_a_changed_address(rig):
    lease = rig.freeze_in_a_lease()
    rig.relay.forget_connections()
    rig.thaw()
    assert rig.is_credited(lease)
    rig.carries_on()


def test_a_site_that_is_down_for_a_day_and_a_restart_meanwhile(rig):
    lease = rig.freeze_in_a_lease()
    rig.relay.down = True
    rig.relay.break_connections()
    rig.thaw()
    wait_for(lambda: "Cannot reach" in status_of(rig.slot).reason and rig.slot.has_parcel(), "it")
    rig.agent.kill()
    assert "1 update to hand in" in barnraise("status", home=rig.home).stdout
    age_leases_by_a_day(rig)
    refused = rig.relay.refused
    rig.ensure_running()
    wait_for(lambda: rig.relay.refused > refused + 3, "more tries")
    rig.relay.down = False
    assert rig.is_credited(lease)


def test_a_proxy_that_blocks_sockets_and_settings_from_the_page(rig):
    rig.relay.blocks_sockets = True
    rig.relay.break_connections()
    wait_for(lambda: rig.site.rows("select polling from devices_agent") == [(1,)], "polling")
    rig.carries_on(3)
    with httpx.Client(base_url=rig.site.url, trust_env=False, follow_redirects=True) as web:

        def post(page, action="", **fields):
            token = re.search(r'csrfmiddlewaretoken" value="(\w+)', web.get(page).text)[1]
            return web.post(page + action, data={"csrfmiddlewaretoken": token, **fields})

        dashboard = post("/accounts/login/", login="volunteer", password=PASSWORD).text
        page = re.search(r'href="(/dashboard/devices/[\w-]+/)"', dashboard)[1]
        post(page, "pause/")
        rig.says("you have paused it")
        assert "so it polls" in web.get(page).text
        assert is_present(rig)
        rig.relay.blocks_sockets = False
        wait_for(lambda: rig.site.rows("select polling from devices_agent") == [(0,)], "the socket")
        post(page, "pause/", resume="")
        rig.carries_on()
        assert "Wh</span> <small>" in web.get(f"/runs/{rig.run.id}/").text

        good = rig.folders.settings.read_text()
        rig.folders.settings.write_text("cpu_percent = half")
        wait_for(lambda: "has a mistake" in web.get(page).text, "the mistake on its page")
        rig.folders.settings.write_text(good)
        wait_for(lambda: "has a mistake" not in web.get(page).text, "the notice to go")


def test_an_uplink_that_its_own_upload_fills_and_that_breaks(rig):
    lease, seen = rig.freeze_in_a_lease(), len(rig.relay.requests)
    rig.relay.up_bytes_per_second = 4_000
    rig.relay.cut = (lambda head: "offset=2000" in head, "up", 1_000)
    rig.thaw()
    try:
        assert rig.is_credited(lease)
    finally:
        rig.relay.up_bytes_per_second = None
    pieces = re.findall(
        r"hash=(\w+)&offset=(\d+).*?Length: (\d+)", "".join(rig.relay.requests[seen:]), re.S
    )
    sent = [int(offset) for name, offset, size in pieces if name == pieces[0][0] and int(size)]
    assert sent[:3] == [0, 2_000, 2_000]


def test_a_full_disk(rig):
    """Every write fails, in both processes."""
    lease, unlimited = rig.freeze_in_a_lease(), psutil.RLIM_INFINITY
    agent = psutil.Process(rig.agent.popen.pid)
    for process in (agent, rig.trainer):
        process.rlimit(psutil.RLIMIT_FSIZE, (0, unlimited))
    rig.thaw()
    assert rig.is_credited(lease)
    query = "select 1 from devices_agent where reason like 'the disk is full%'"
    wait_for(lambda: rig.site.rows(query), "the reason on its page")
    for process in (agent, *agent.children()):
        process.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
    rig.carries_on()


def test_a_pause_frees_the_machine_and_a_corrupt_cache_is_fetched_again_in_parts(rig):
    lease, trainer = rig.freeze_in_a_lease(), rig.trainer
    rig.set(paused=True)
    rig.thaw()
    assert rig.is_credited(lease)
    rig.says("you have paused it")
    assert has_ended(trainer)
    wait_for(lambda: rig.site.rows("select stage from runs_participant") == [("left",)], "leaving")
    status = json.loads(barnraise("status", "--json", home=rig.home).stdout)
    assert (status["running"], status["paused"], len(status["devices"])) == (True, True, 1)

    for path in (*rig.folders.cache.iterdir(), *rig.folders.state.glob("[tb]*.json")):
        path.write_bytes(path.read_bytes()[:-40] + b"rot " * 10)
    seen = len(rig.relay.requests)
    rig.relay.cut = (lambda head: "/blobs/" in head, "down", 2_000)
    barnraise("resume", home=rig.home)
    rig.carries_on()
    assert "Mending from a checkpoint" in rig.log
    assert any("Range: bytes=" in head for head in rig.relay.requests[seen:])


def test_a_wrong_clock_and_hours(rig):
    (rig.home / "clock").write_text(str(timedelta(days=3_650, hours=12).total_seconds()))
    soon = [f"{datetime.now().astimezone() + timedelta(hours=h):%H:%M}" for h in (-1, 1)]
    rig.set(hours="-".join(reversed(soon)))
    rig.says("outside your hours")
    mends = rig.site.rows("select mends from runs_participant")
    seen = len(rig.relay.requests)
    rig.set(hours="-".join(soon))
    rig.carries_on()
    checkpoints = [row[0] for row in rig.site.rows("select weights_hash from runs_version")]
    assert not [name for name in checkpoints if name and name in "".join(rig.relay.requests[seen:])]
    assert rig.site.rows("select mends from runs_participant") == mends
    (rig.home / "clock").unlink()


def test_a_training_process_that_hangs_or_is_killed_for_its_memory(rig):
    rig.freeze_in_a_lease()
    rig.agent.expect("The training process hung")
    rig.carries_on(1)
    rig.trainer.kill()
    rig.agent.expect("It may have run out of memory")
    rig.carries_on(1)
    assert json.loads(rig.trainer.cmdline()[-1])["memory_share"] < 1


@pytest.mark.parametrize(
    ("setting", "value", "reason"),
    [
        ("memory_gb", 0.1, r"this run needs \d+ MB of memory and you allow 100 MB"),
        ("monthly_gb", 1e-5, "of the 10 kB of traffic that you allow this month"),
    ],
)
def test_a_limit_applies_at_once_and_is_given_as_the_reason(rig, setting, value, reason):
    barnraise("set", setting, value, home=rig.home)
    rig.says(reason)
    stored = json.loads(rig.site.rows("select settings from devices_agent")[0][0])
    assert stored[setting] == getattr(read_settings(rig.folders.settings), setting) == value


def test_the_end_of_a_batch_job_hands_in_the_steps_done(rig):
    assert "already running" in barnraise("run", home=rig.home, check=False).stderr
    lease = rig.freeze_in_a_lease()
    for process in (rig.trainer, rig.agent.popen):  # Slurm signals them all.
        process.terminate()
    rig.thaw()
    assert rig.agent.popen.wait() == 0
    assert rig.is_credited(lease)
    assert not rig.count("issued")
    assert rig.ensure_running("--max-time", "2s").agent.popen.wait() == 0
    assert "Stopped. Thank you." in rig.agent.output

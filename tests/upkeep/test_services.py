"""Services, with stand-ins for the systems' own programs."""

import json
import plistlib
import shutil
import stat
import subprocess
import sys

import psutil
import pytest

from barnraise.client.credentials import Credentials, save_credentials
from barnraise.home import home_folder
from barnraise.protocol.errors import BarnraiseError
from barnraise.upkeep.services import keeper, launchd, systemd, windows
from barnraise.upkeep.services.launch import Launch
from tests.e2e.processes import has_ended, wait_for

PROXY = "http://ada:p%40ss@127.0.0.1:9"


@pytest.fixture(autouse=True)
def _linked(user, monkeypatch):
    save_credentials("device", Credentials(url="http://127.0.0.1:9", token="brn_token"))
    monkeypatch.setenv("https_proxy", PROXY)
    monkeypatch.setenv("UNRELATED_SECRET", "kept out")


def test_a_systemd_unit_is_installed_started_and_removed(command, stand_ins, user):
    status, output = command("service")
    assert (status, "enable-linger" in output) == (0, True)
    unit = user / ".config/systemd/user/barnraise.service"
    assert stat.S_IMODE(unit.stat().st_mode) == 0o600
    lines = unit.read_text().splitlines()
    assert {"KillMode=mixed", "RestartPreventExitStatus=1", "Restart=on-failure"} <= set(lines)
    assert 'Environment="https_proxy=http://ada:p%%40ss@127.0.0.1:9"' in lines
    assert any(line.endswith('''100%% \\"$HOME\\" [é]/barn home"''') for line in lines)
    assert "kept out" not in unit.read_text()
    assert "systemctl --user enable barnraise.service" in stand_ins.calls

    assert "Removed" in command("service", "remove")[1]
    assert "systemctl --user disable --now barnraise.service" in stand_ins.calls
    assert "No service" in command("service", "remove")[1]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="No systemd here.")
def test_systemd_reads_awkward_paths_as_they_were_meant(user, tmp_path, monkeypatch):
    unit = tmp_path / "barnraise.service"
    unit.write_text(systemd.unit_text(Launch([f"{user}/a\\b", "run"], {"PLACE": f"{user}/%h"})))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    verify = ["systemd-analyze", "--user", "verify", unit]
    assert "barnraise.service" not in subprocess.run(verify, capture_output=True, text=True).stderr
    monkeypatch.setenv("SYSTEMD_LOG_LEVEL", "debug")
    dump = subprocess.run(verify, capture_output=True, text=True).stdout
    assert f"Environment: PLACE={user}/%h\n" in dump


def test_a_service_needs_a_link_a_manager_and_plain_text(command, stand_ins, monkeypatch):
    stand_ins.add("systemctl", "echo 'Failed to connect to bus' >&2; exit 1")
    with pytest.raises(BarnraiseError, match=r"Failed to connect to bus\. A service needs"):
        command("service")
    assert not systemd.is_installed()
    monkeypatch.setenv("no_proxy", "a\nExecStart=/bin/false")
    with pytest.raises(BarnraiseError, match="control character"):
        command("service")
    monkeypatch.setenv("BARNRAISE_HOME", str(home_folder() / "unlinked"))
    with pytest.raises(BarnraiseError, match="barnraise link"):
        command("service")


def test_launchd_restarts_only_after_a_crash_and_waits_for_the_hand_in(stand_ins, user, tmp_path):
    def job_for(agent):
        launchd.install(Launch([sys.executable, "-c", agent], {"https_proxy": PROXY}))
        return plistlib.loads(plist.read_bytes())

    plist = user / "Library/LaunchAgents/org.barnraise.agent.plist"
    for agent, restarts in [("exit(0)", False), ("exit(1)", False), ("exit(70)", True)]:
        job = job_for(agent)
        assert bool(subprocess.call(job["ProgramArguments"])) == restarts
    assert job["KeepAlive"] == {"SuccessfulExit": False}
    assert job["EnvironmentVariables"] == {"https_proxy": PROXY}
    assert stand_ins.calls[-1].startswith("launchctl bootstrap gui/")

    job = job_for(
        "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [15]); open('up', 'w');"
        "signal.sigwait([15]); open('handed in', 'w')"
    )
    wrapper = subprocess.Popen(job["ProgramArguments"], cwd=tmp_path)
    wait_for((tmp_path / "up").exists, "the agent")
    wrapper.terminate()
    assert (wrapper.wait(), (tmp_path / "handed in").exists()) == (0, True)

    launchd.remove()
    assert not [path for path in (user / "Library").rglob("*") if path.is_file()]


def test_the_windows_keeper_starts_the_agent_again_until_status_1(stand_ins, tmp_path):
    agent = stand_ins.add("agent", '[ -e "$MARK" ] && exit 1; : >"$MARK"; exit 70')
    orders = {"command": [str(agent), "run"], "variables": {"MARK": str(tmp_path / "crashed")}}
    (tmp_path / "service.json").write_text(json.dumps(orders | {"restart_seconds": 0}))
    keeper.keep(tmp_path / "service.json")
    assert [call.split()[:3] for call in stand_ins.calls] == [["agent", "run", "--stop-with"]] * 2


def test_windows_starts_a_keeper_at_sign_in(stand_ins, user, tmp_path, monkeypatch):
    (tmp_path / "pythonw.exe").symlink_to(sys.executable)
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    monkeypatch.setattr(windows, "_MAX_ENTRY_LENGTH", 10_000)
    agent = stand_ins.add("agent", 'while kill -0 "$3"; do sleep 0.05; done')
    windows.install(Launch([str(agent), "run"], {}))
    try:
        wait_for(lambda: stand_ins.calls[1:], "the agent")
        added, started = stand_ins.calls
        assert added.startswith("reg add HKCU")
        running = psutil.Process(int(started.split()[-1]))
    finally:
        windows.remove()
    assert has_ended(running)
    assert stand_ins.calls[-1].startswith("reg delete HKCU")
    assert not list((user / "AppData/barnraise").iterdir())

"""`uninstall` takes what is the agent's, and nothing else."""

import io

import pytest

from barnraise.agent.folders import Folders
from barnraise.client.credentials import Credentials, save_credentials
from barnraise.home import home_folder
from barnraise.protocol.errors import BarnraiseError
from barnraise.upkeep.installer.program import Program, Record, link_on_path


class Terminal(io.StringIO):
    def isatty(self):
        return True


def write(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("something")
    return set(paths)


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file() or path.is_symlink()}


def test_it_asks_warns_and_leaves_what_is_not_its_own(command, server, user, monkeypatch):
    folders, program = Folders(home_folder()), Program(user / "barnraise/program")
    slot = folders.slot_here("cpu")
    others = write(*(folders.home / name for name in ("site/site.sqlite3", "login.json", "notes")))
    others |= write(user / "elsewhere/blob")
    write(folders.settings, folders.log(), slot.outbox / "label.json", program.environments / "a/b")
    folders.cache.symlink_to(user / "elsewhere")
    save_credentials("device", Credentials(url=server.url, token="brn_token"))
    program.switch_to(Record("a", "", "", "", "auto"))
    link_on_path().parent.mkdir(parents=True)
    link_on_path().symlink_to(program.command)
    monkeypatch.setattr("barnraise.cli.upkeep.running_program", lambda: program)

    with slot.lock():
        for arguments in (["uninstall", "--yes"], ["service"]):
            with pytest.raises(BarnraiseError, match="An agent is running"):
                command(*arguments)
    command("service")
    before = files_in(user)
    with pytest.raises(BarnraiseError, match="Add --yes"):
        command("uninstall")
    monkeypatch.setattr("sys.stdin", Terminal("n\n"))
    status, output = command("uninstall")
    assert (status, "waiting to be handed in" in output, files_in(user)) == (1, True, before)

    monkeypatch.setattr("sys.stdin", Terminal("y\n"))
    status, output = command("uninstall")
    assert (status, f"Revoke this device at {server.url}" in output) == (0, True)
    assert files_in(user) == others
    assert not program.folder.parent.exists()


def test_a_clone_stays_and_so_does_a_folder_that_no_agent_used(command, user):
    others = write(home_folder() / "cache/mine", home_folder() / "devices/phone/photo")
    status, output = command("uninstall", "--yes")
    assert (status, "it stays" in output, files_in(user)) == (0, True, others)

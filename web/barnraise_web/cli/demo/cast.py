"""This module makes the demo's accounts, and runs its agents' processes."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from barnraise.agent.folders import Folders
from barnraise.agent.settings_file import change_settings
from barnraise.client.credentials import Credentials, find_credentials, save_credentials
from barnraise.home import HOME_VARIABLE
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.members import ProjectChange
from barnraise.protocol.preferences import UNYIELDING
from barnraise.protocol.resources import NewProject
from barnraise_web.accounts.models import Token, User
from barnraise_web.accounts.services import create_token
from barnraise_web.accounts.tokens import bearer_of
from barnraise_web.projects.models import Project
from barnraise_web.projects.services import change_project, create_project

_COMMAND = [sys.executable, "-P", "-m", "barnraise"]
_STOP_SECONDS = 10


def account_with_token(username: str, kind: Token.Kind) -> tuple[User, str]:
    user = User.objects.filter(username=username).first() or User.objects.create_user(username)
    user.tokens.filter(name="demo").delete()
    return user, create_token(user, kind, "demo")


def new_password(user: User) -> str:
    password = secrets.token_urlsafe(9)
    user.set_password(password)
    user.save(update_fields=["password"])
    return password


def project_of(scientist: User, name: str) -> Project:
    """Return the demo's project, and create it if need be.

    The project belongs to whoever runs the command, so it gets their hub token.
    """
    project = scientist.projects.filter(name=name, deleted_at=None).first()
    project = project or create_project(scientist, NewProject(name=name))
    if token := os.environ.get("HF_TOKEN"):
        change_project(scientist, project, ProjectChange(hub_token=token))
    return project


@contextmanager
def running_agents(
    count: int, url: str, folder: Path, members_of: Project | None
) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Run `count` agents for the length of the block, and yield their processes.

    Each agent has its own account and folder, and is linked as a volunteer would link it.
    """
    homes = [folder / f"volunteer-{number}" for number in range(1, count + 1)]
    for home in homes:
        _link(home, url)
        if members_of:
            members_of.members.get_or_create(account=User.objects.get(username=_username(home)))
        change_settings(Folders(home).settings, UNYIELDING | {"peers": "direct"})
    with ExitStack() as stack:
        yield [stack.enter_context(_agent(home)) for home in homes]


def _username(home: Path) -> str:
    return f"demo-{home.name}"


def _link(home: Path, url: str) -> None:
    known = find_credentials("device", home)
    if known and bearer_of(f"Bearer {known.token}"):
        save_credentials("device", Credentials(url=url, token=known.token), home)
        return
    _, token = account_with_token(_username(home), Token.Kind.LINK)
    command = [*_COMMAND, "link", url, "--token", token, "--name", home.name]
    linked = subprocess.run(command, env=_environment(home), capture_output=True, text=True)
    if linked.returncode:
        raise BarnraiseError(f"An agent could not be linked: {linked.stderr}")


@contextmanager
def _agent(home: Path) -> Iterator[subprocess.Popen[bytes]]:
    command = [*_COMMAND, "run", "--threads", "1", "--stop-with", str(os.getpid())]
    with (home / "output.txt").open("wb") as output:
        process = subprocess.Popen(
            command, env=_environment(home), stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        process.kill()
        process.wait()


def _environment(home: Path) -> dict[str, str]:
    return os.environ | {HOME_VARIABLE: str(home)}

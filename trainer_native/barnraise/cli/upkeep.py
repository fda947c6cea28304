"""`doctor`, `service`, `update` and `uninstall` look after the agent's installation."""

import json
import sys
import textwrap
from enum import StrEnum
from typing import Annotated

import typer

from barnraise.agent.folders import Folders, Slot
from barnraise.client.addresses import site_url
from barnraise.client.credentials import require_credentials
from barnraise.home import home_folder
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.wording import printable
from barnraise.upkeep import removing
from barnraise.upkeep.doctor.examining import examine
from barnraise.upkeep.doctor.findings import Finding
from barnraise.upkeep.installer.program import running_program
from barnraise.upkeep.services import service_manager
from barnraise.upkeep.services.launch import launch_for
from barnraise.upkeep.updating import require_program, update_from

app = typer.Typer()

_PANEL = "Looking after the agent"
_WAITING = (
    "A finished update is still waiting to be handed in, and would be lost with its credit. "
    "`barnraise run` hands it in."
)


class ServiceAction(StrEnum):
    INSTALL = "install"
    REMOVE = "remove"


@app.command(rich_help_panel=_PANEL)
def doctor(
    url: Annotated[str | None, typer.Argument(help="A site. By default, the linked one.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check torch, the arithmetic, the disk, the clock, the proxy and the site."""
    findings = []
    examination = examine(Folders(home_folder()), None if url is None else site_url(url))
    if not as_json:
        print("Checking. torch takes a moment to start...")
    for finding in examination:
        findings.append(finding)
        if not as_json:
            _show(finding)
    sound = all(finding.status != "failed" for finding in findings)
    if as_json:
        checks = [finding.model_dump() for finding in findings]
        print(json.dumps({"format": 1, "ok": sound, "checks": checks}, indent=2))
    raise typer.Exit(0 if sound else 1)


@app.command(rich_help_panel=_PANEL)
def service(action: Annotated[ServiceAction, typer.Argument()] = ServiceAction.INSTALL) -> None:
    """Run the agent in the background, from now and whenever you sign in. Or remove that."""
    manager = service_manager()
    if action == ServiceAction.INSTALL:
        require_credentials("device")
        folders = Folders(home_folder())
        if not manager.is_installed():  # Other machines may share the home.
            here = folders.slot_here("cpu").name.removesuffix("cpu")
            _require_stopped([slot for slot in folders.slots() if slot.name.startswith(here)])
        advice = manager.install(launch_for(folders.home))
        print(f"The agent has started as a service. See it with `barnraise status`.\n{advice}")
    elif manager.is_installed():
        print("Stopping the service. The agent may take a minute to hand in its work...")
        manager.remove()
        print("Removed the service.")
    else:
        print("No service is installed.")


@app.command(rich_help_panel=_PANEL)
def update() -> None:
    """Install the agent that the linked site hands out now."""
    program, url = require_program(), require_credentials("device").url
    print(printable(f"Updating from {url}..."))
    if not update_from(url, program):
        return
    if (manager := service_manager()).is_installed():
        print("Restarting the service...")
        manager.restart()
    else:
        print("If the agent is running, start it again to use the new one.")


@app.command(rich_help_panel=_PANEL)
def uninstall(yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False) -> None:
    """Unlink this machine, and remove the service, the agent's files and the program."""
    folders, manager, program = Folders(home_folder()), service_manager(), running_program()
    paths = removing.agent_paths(folders)
    slots = folders.slots() if paths else []
    going = ["the service"] * manager.is_installed() + [str(path) for path in paths]
    if program:
        going.append(f"the program, in {program.folder}")
    else:
        print("The install line did not make this program, so it stays for you to remove.")
    if not going:
        print("There is nothing else to remove.")
        return
    print("This removes:", *(f"  {printable(each)}" for each in going), sep="\n")
    if warned := any(map(Slot.has_parcel, slots)):
        print(_WAITING)
    _confirm(yes)

    if manager.is_installed():
        service(ServiceAction.REMOVE)
    _require_stopped(slots)
    if not warned and any(map(Slot.has_parcel, slots)):
        print(_WAITING)
        _confirm(yes)
    print(printable(removing.unlink_on_site(folders.home)))
    removing.remove_paths(removing.agent_paths(folders))
    if program:
        removing.remove_program(program)
    if paths:
        removing.remove_if_empty(folders.home)
    print("Uninstalled. Thank you for helping.")


def _show(finding: Finding) -> None:
    head = f"{finding.status:<8} {finding.check:<11}"
    rest = textwrap.indent(printable(f"{finding.detail}\n{finding.remedy}"), " " * len(head))
    print(head + rest.strip())


def _require_stopped(slots: list[Slot]) -> None:
    if any(map(Slot.is_running, slots)):
        raise BarnraiseError("An agent is running. Stop it with Ctrl-C, and try again.")


def _confirm(yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise BarnraiseError("There is no terminal to ask. Add --yes to go on.")
    typer.confirm("Go on?", abort=True)

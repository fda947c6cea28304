"""`doctor`, `service`, `update` and `uninstall`."""

from enum import StrEnum
from typing import Annotated

import typer

from barnraise.client.credentials import home_folder, require_credentials
from barnraise.protocol.wording import printable
from barnraise.upkeep.services import service_manager
from barnraise.upkeep.services.launch import launch_for
from barnraise.upkeep.updating import require_program, update_from

app = typer.Typer()

_PANEL = "Looking after the agent"


class ServiceAction(StrEnum):
    INSTALL = "install"
    REMOVE = "remove"


@app.command(rich_help_panel=_PANEL)
def service(action: Annotated[ServiceAction, typer.Argument()] = ServiceAction.INSTALL) -> None:
    """Run the agent in the background, from now and whenever you sign in. Or remove that."""
    manager = service_manager()
    if action == ServiceAction.INSTALL:
        require_credentials("device")
        advice = manager.install(launch_for(home_folder()))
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

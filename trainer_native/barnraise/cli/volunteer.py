"""`link` and `run`."""

import os
from enum import StrEnum
from typing import Annotated

import typer

from barnraise.agent.lifeline import exit_with
from barnraise.agent.supervisor import supervise
from barnraise.cli.codes import SiteUrl, machine_name, token_from_browser
from barnraise.client.credentials import home_folder, require_credentials
from barnraise.client.linking import device_token, keep_token
from barnraise.protocol.wording import printable

app = typer.Typer()

_PANEL = "Volunteering"


class DeviceKind(StrEnum):
    AUTO = "auto"
    CUDA = "cuda"
    MPS = "mps"
    CPU = "cpu"


@app.command(rich_help_panel=_PANEL)
def link(
    url: SiteUrl,
    token: Annotated[
        str | None, typer.Option(help="A link token from /contribute/, instead of a browser.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="By default, the machine's name.")] = None,
) -> None:
    """Link this machine to your account on a site."""
    name = machine_name(name)
    own = (
        token_from_browser(url, "device", name) if token is None else device_token(url, token, name)
    )
    identity = keep_token("device", url, own)
    print(printable(f"Linked {identity.name} to {identity.account}."), "Next: barnraise run")


@app.command(rich_help_panel=_PANEL)
def run(
    device: Annotated[DeviceKind, typer.Option(help="What to train on.")] = DeviceKind.AUTO,
    threads: Annotated[
        int | None, typer.Option(min=1, max=1_024, help="By default, half of the processors.")
    ] = None,
    compiling: Annotated[
        bool | None,
        typer.Option(
            "--compile/--no-compile",
            help="Try torch.compile at once, or never. By default, after five minutes on a run.",
            show_default=False,
        ),
    ] = None,
    stop_with: Annotated[
        int | None, typer.Option(min=1, metavar="PID", help="End when that process does.")
    ] = None,
) -> None:
    """Train for the site that this machine is linked to, until Ctrl-C."""
    credentials = require_credentials("device")
    if stop_with:
        exit_with(stop_with)
    threads = threads or max((os.cpu_count() or 1) // 2, 1)
    supervise(home_folder(), credentials, device, threads, compiling)

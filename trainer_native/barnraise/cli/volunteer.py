"""`link` and `unlink` tie a machine to an account or free it, and `run` starts its agent."""

import os
import re
import sys
from contextlib import suppress
from enum import StrEnum
from typing import Annotated

import typer

from barnraise.agent.folders import Folders
from barnraise.agent.group.forming import join_by_torchrun, seat_in
from barnraise.agent.household import Options
from barnraise.agent.lifeline import exit_with
from barnraise.agent.settings_file import change_settings, usable_settings
from barnraise.agent.supervisor import supervise
from barnraise.agent.transfers.uploader import hand_in_leftovers
from barnraise.cli.codes import device_name, token_from_browser
from barnraise.client.addresses import site_url
from barnraise.client.credentials import (
    Credentials,
    find_credentials,
    forget_credentials,
    require_credentials,
)
from barnraise.client.linking import device_token, identity_of, keep_token, leave_site
from barnraise.home import home_folder
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.linking import NewDevice
from barnraise.protocol.wording import printable

app = typer.Typer()

_PANEL = "Volunteering"
_DIRECT_LINKS = (
    "Devices can link directly, to share downloads, and to train or serve a model between them.\n"
    "Other volunteers in the same run, who can be anyone, then see your IP address.\n"
    "If you say no, this machine links only through the site's relay, where there is one."
)
_NUMBER = r"(\d{1,9}(?:\.\d{1,9})?)"
_WITH_UNITS = re.compile(rf"(?:{_NUMBER}d)?(?:{_NUMBER}h)?(?:{_NUMBER}m(?:in)?)?(?:{_NUMBER}s)?")
_AS_A_CLOCK = re.compile(r"(?:(\d{1,4})-)?(\d{1,4}):(\d\d):(\d\d)")
_UNIT_SECONDS = (86_400, 3_600, 60, 1)


class Links(StrEnum):
    DIRECT = "direct"
    RELAY = "relay"
    NONE = "none"


class DeviceKind(StrEnum):
    AUTO = "auto"
    CUDA = "cuda"
    XPU = "xpu"
    MPS = "mps"
    CPU = "cpu"


@app.command(rich_help_panel=_PANEL)
def link(
    url: Annotated[
        str | None, typer.Argument(help="The site's address. By default, the last link's.")
    ] = None,
    token: Annotated[
        str | None, typer.Option(help="A link token from /contribute/, instead of a browser.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="A public name. By default, a neutral one.")
    ] = None,
    peers: Annotated[
        Links | None,
        typer.Option(help="How it links to other devices, without asking. Direct shows your IP."),
    ] = None,
) -> None:
    """Link this machine to your account on a site."""
    url = site_url(require_credentials("device").url if url is None else url)
    folders, before = Folders(home_folder()), _link_to_replace()
    held = before if before and before.url == url else None
    known = identity_of(held) if held and name is None else None
    machine = NewDevice(
        name=known.name if known else device_name(name), held=held.token if held else None
    )
    if token is None:
        own = token_from_browser(url, "device", machine.name, machine.held)
    else:
        own = device_token(url, token, machine)
    identity = keep_token("device", url, own)
    print(printable(f"Linked {identity.name} to {identity.account}."))
    if before and not held:
        print(printable(leave_site(before, force=True)))
    if peers:
        change_settings(folders.settings, {"peers": peers.value})
    elif _is_attended() and not held:
        _ask_about_direct_links(folders)
    print("Next: barnraise run")


@app.command(rich_help_panel=_PANEL)
def unlink(
    force: Annotated[
        bool, typer.Option("--force", help="Forget the link even if the site cannot be told.")
    ] = False,
) -> None:
    """Revoke this machine's devices, and forget its token. Your credit and settings stay."""
    linked = _link_to_replace()
    print(printable(leave_site(linked, force)) if linked else "This machine is not linked.")
    forget_credentials("device")


def _link_to_replace() -> Credentials | None:
    """Return the machine's present link, or None if it has none or the link is damaged.

    Waiting updates are handed in first, since no other token can hand them in.
    """
    with suppress(BarnraiseError):
        if linked := find_credentials("device"):
            hand_in_leftovers(Folders(home_folder()), linked, lambda count: None)
            return linked
    return None


def _is_attended() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())


def _ask_about_direct_links(folders: Folders) -> None:
    print(_DIRECT_LINKS)
    if typer.confirm("Allow direct links?", default=False):
        change_settings(folders.settings, {"peers": "direct"})
    elif usable_settings(folders.settings)[0].peers == "direct":
        change_settings(folders.settings, {"peers": "relay"})


@app.command(rich_help_panel=_PANEL)
def run(
    device: Annotated[DeviceKind, typer.Option(help="What to train on.")] = DeviceKind.AUTO,
    threads: Annotated[
        int | None, typer.Option(min=1, max=1_024, help="For each device, in place of cpu_percent.")
    ] = None,
    compiling: Annotated[
        bool | None,
        typer.Option(
            "--compile/--no-compile",
            help="Try torch.compile at once, or never. By default, after five minutes on a run.",
            show_default=False,
        ),
    ] = None,
    max_time: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Hand in and end within this: 90m, 2h or 1-12:00:00."),
    ] = None,
    together: Annotated[
        bool, typer.Option("--together", help="Join this machine's GPUs into one device.")
    ] = False,
    stop_with: Annotated[
        int | None, typer.Option(min=1, metavar="PID", help="End when that process does.")
    ] = None,
) -> None:
    """Train for the site that this machine is linked to, until Ctrl-C."""
    seconds = None if max_time is None else seconds_in(max_time)
    options, seat = Options(device, threads, compiling, seconds, together), seat_in(os.environ)
    if stop_with:
        exit_with(stop_with)
    if seat and seat.rank:
        join_by_torchrun(seat, options)
    else:
        supervise(home_folder(), require_credentials("device"), options, seat)


def seconds_in(text: str) -> float:
    """Return the seconds in a length of time such as 2h30m or 02:30:00.

    A bare number or 10:30 is refused, because Slurm reads minutes where most people mean otherwise.
    """
    plain = text.lower().replace(" ", "")
    match = _WITH_UNITS.fullmatch(plain) or _AS_A_CLOCK.fullmatch(plain)
    parts = zip(match.groups(), _UNIT_SECONDS, strict=True) if match else ()
    if seconds := sum(float(count or 0) * unit for count, unit in parts):
        return seconds
    raise BarnraiseError(
        f"{text[:40]!r} is not a length of time. Write as in 45s, 2h30m, 02:30:00 or 1-12:00:00."
    )

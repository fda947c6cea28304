"""`status`, `pause`, `resume` and `set` reach a running agent through its folder."""

import json
import sys
from typing import Annotated, Any

import typer

from barnraise.agent.folders import Folders
from barnraise.agent.settings_file import change_settings, usable_settings
from barnraise.agent.status import status_of
from barnraise.home import home_folder
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.preferences import MEANINGS, parse_preferences
from barnraise.protocol.wording import counted, printable

app = typer.Typer()

_PANEL = "Volunteering"
_NOT_RUNNING = "No agent is running. `barnraise run` or `barnraise service` starts one."


@app.command(rich_help_panel=_PANEL)
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show what the agent is doing, or why it has no work."""
    # These would double `pause`'s time.
    from barnraise.agent.transfers.log_checker import refusals_of
    from barnraise.client.credentials import find_credentials

    folders, credentials = Folders(home_folder()), find_credentials("device")
    devices = list(filter(None, map(status_of, folders.slots())))
    waiting = sum(slot.has_parcel() for slot in folders.slots())
    settings, mistake = usable_settings(folders.settings)
    _warn(mistake)
    paused = settings.paused
    refusals = refusals_of(folders.slots(), credentials.fingerprint) if credentials else {}
    if as_json:
        summary = {
            "site": credentials and credentials.url,
            "running": bool(devices),
            "paused": paused,
            "waiting_updates": waiting,
            "refused_runs": sorted({refusal.run for refusal in refusals.values()}),
            "devices": [device.model_dump() for device in devices],
        }
        print(json.dumps(summary))
        return
    if not credentials:
        print("This machine is not linked. Run `barnraise link URL` with the site's address.")
        return
    lines = [f"{'Site':<9}{credentials.url}"]
    for device in devices:
        lines += ["", *(f"{label:<9}{value}" for label, value in device.rows().items())]
    if not devices:
        lines += [_NOT_RUNNING, *["It is paused, until `barnraise resume`."] * paused]
        lines += [f"It has {counted(waiting, 'update')} to hand in."] * bool(waiting)
    lines += [f"\n{refusal.explain(path)}" for path, refusal in refusals.items()]
    print(printable("\n".join(lines)))


@app.command(rich_help_panel=_PANEL)
def pause() -> None:
    """Hand in the steps that are done, and free the machine until `resume`."""
    _change({"paused": True}, "Paused, until `barnraise resume`.")


@app.command(rich_help_panel=_PANEL)
def resume() -> None:
    """End a pause."""
    _change({"paused": False}, "Resumed.")


@app.command("set", rich_help_panel=_PANEL)
def set_(
    key: Annotated[str | None, typer.Argument(help="With none, all are listed.")] = None,
    value: Annotated[
        list[str] | None, typer.Argument(help="Such as 25%, 50GB, 10pm-7am or yes.")
    ] = None,
) -> None:
    """Change a setting, such as cpu_percent. It applies at once."""
    if key is None:
        _list_settings()
        return
    if not value:
        raise BarnraiseError("Give a value too, as in `barnraise set cpu_percent 25`.")
    name = key.lower().replace("-", "_")
    text = " ".join(value).strip()
    given = text.replace(",", " ").split() if name == "projects" else text
    understood = getattr(parse_preferences({name: given}), name)
    _change({name: understood}, printable(f"Set {name} to {_written(understood)}."))


def _list_settings() -> None:
    path = Folders(home_folder()).settings
    settings, mistake = usable_settings(path)
    _warn(mistake)
    print(f"# {path}\n# Where 0 is allowed, it means no limit.")
    for name, held in settings.model_dump().items():
        line = f"{name} = {_written(held)}"
        print(f"{line:<24} # {MEANINGS[name]}")


def _written(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")


def _change(changes: dict[str, Any], message: str) -> None:
    folders = Folders(home_folder())
    _warn(change_settings(folders.settings, changes))
    running = any(slot.is_running() for slot in folders.slots())
    print(message if running else f"{message} {_NOT_RUNNING}")


def _warn(text: str) -> None:
    if text:
        print(f"barnraise: {printable(text)}", file=sys.stderr)

"""The `refused` command lists the runs whose logs this machine's devices no longer believe."""

from typing import Annotated

import typer

from barnraise.agent.folders import Folders
from barnraise.agent.transfers.log_checker import accept, refusals_of
from barnraise.client.credentials import require_credentials
from barnraise.home import home_folder
from barnraise.protocol.wording import printable

app = typer.Typer()


@app.command(rich_help_panel="Volunteering")
def refused(
    accepting: Annotated[
        bool, typer.Option("--accept", help="Take the site's history as it is now, and go on.")
    ] = False,
) -> None:
    """Show the runs that are refused because the site has contradicted its signed log."""
    found = refusals_of(Folders(home_folder()).slots(), require_credentials("device").fingerprint)
    if not found:
        print("No run is refused.")
    for path, refusal in found.items():
        if accepting:
            print(f"Run {refusal.run} is accepted. The evidence is in {accept(path, refusal)}.")
        else:
            print(printable(refusal.explain(path)))

"""This module defines `serve`, `manage` and `demo`. Each imports the site only when it runs."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from barnraise.cli.exiting import interrupt_on_sigterm
from barnraise.data.recipes import read_recipe
from barnraise.protocol.errors import BarnraiseError
from barnraise_web.cli import backups
from barnraise_web.cli.starting import PANEL, DataDir, Role, require_server_extra
from barnraise_web.config import environment

app = typer.Typer()
app.add_typer(backups.app)


@app.command(rich_help_panel=PANEL)
def serve(
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes a free one.")] = 8_000,
    data_dir: DataDir = None,
    public_url: Annotated[
        str, typer.Option(help="The address of the tunnel or proxy in front, as people use it.")
    ] = "",
    role: Annotated[
        Role, typer.Option(help="One part of a site that has PostgreSQL and Redis.")
    ] = Role.ALL,
    queues: Annotated[
        str, typer.Option(help="A worker's, of merging, checking, importing and general.")
    ] = "",
) -> None:
    """Run the site. By default it needs no other service."""
    require_server_extra()
    if public_url:
        environment.override("PUBLIC_URL", public_url)
    from barnraise_web.cli import roles, site

    interrupt_on_sigterm()
    site.set_up(data_dir)
    with suppress(KeyboardInterrupt), roles.playing(role, host, port, queues) as thread:
        while thread.is_alive():
            thread.join(1)
        raise BarnraiseError("The site stopped. The log above has the cause.")


@app.command(
    rich_help_panel=PANEL,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    add_help_option=False,
)
def manage(context: typer.Context, data_dir: DataDir = None) -> None:
    """Run one of Django's commands, such as createsuperuser."""
    require_server_extra()
    from django.core.management import execute_from_command_line

    from barnraise_web.cli import site

    site.set_up(data_dir)
    if not {"migrate", "makemigrations", "showmigrations"} & set(context.args):
        site.migrate()
    execute_from_command_line(["barnraise manage", *context.args])


@app.command(rich_help_panel=PANEL)
def demo(
    recipe: Annotated[
        Path | None, typer.Argument(help="By default, a tiny model of Python's own reference.")
    ] = None,
    agents: Annotated[int, typer.Option(min=0, max=64, help="How many agents to start.")] = 2,
    port: Annotated[
        int | None, typer.Option(min=0, max=65_535, help="By default 8000, or else a free one.")
    ] = None,
    data_dir: Annotated[
        Path | None, typer.Option(help="Keep the site here, and carry on its unfinished run.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Open no page.")] = False,
    exit_at_end: Annotated[bool, typer.Option("--exit", help="Stop when the run ends.")] = False,
    out: Annotated[Path | None, typer.Option(help="Export the model to this folder.")] = None,
) -> None:
    """Start a site, a run and some agents on this machine."""
    require_server_extra()
    from barnraise_web.cli import site

    interrupt_on_sigterm()
    if recipe:
        read_recipe(recipe)  # Like a bad --out, this should show before the site starts.
    if out:
        out.mkdir(parents=True, exist_ok=True)
    print("Starting the site...")
    environment.override("PROJECTS", "open")
    with TemporaryDirectory(prefix="barnraise-demo-", ignore_cleanup_errors=True) as temporary:
        site.set_up(data_dir or Path(temporary))
        from barnraise_web.cli.demo.show import Options, perform

        with site.sole_use_of_data(), site.listen_locally(port) as listener:
            site.migrate()
            site.require_own_parts()
            with site.serving(listener):
                perform(
                    site.url_of(listener), Options(recipe, agents, not no_browser, exit_at_end, out)
                )

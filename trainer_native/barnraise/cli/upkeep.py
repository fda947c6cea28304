"""`doctor`, `service`, `update` and `uninstall`."""

import typer

app = typer.Typer()

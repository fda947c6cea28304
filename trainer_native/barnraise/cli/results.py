"""These commands download and verify a run's model, fetch its figures, and merge fine-tunes."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from barnraise.cli.following import require_finished
from barnraise.cli.progress import showing_progress
from barnraise.cli.runs import AsJson, Checkpoint, RunName, locate, parse_run
from barnraise.client import pushing
from barnraise.client.folders import read_manifest
from barnraise.client.verifying import check_folder, check_statement, is_a_trees
from barnraise.protocol.manifest import CARD
from barnraise.protocol.wording import counted, printable

app = typer.Typer()
_PANEL = "Using a model"
_Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is missing.")]


@app.command(rich_help_panel=_PANEL)
def export(
    run: RunName,
    folder: _Folder,
    version: Checkpoint = None,
    form: Annotated[
        Literal["transformers", "gguf"],
        typer.Option("--format", help="gguf is for llama.cpp, with a Modelfile for Ollama."),
    ] = "transformers",
    push: Annotated[
        str | None,
        typer.Option(metavar="OWNER/NAME", help="Also send it to a Hugging Face hub."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Download a run's model as a folder that transformers loads, or as a GGUF file."""
    if push is not None:
        pushing.check_can_push(push)
    client, number = locate(run)
    with client, showing_progress():
        info = client.run(number)
        model = (client.export_gguf if form == "gguf" else client.export)(number, folder, version)
    what = f"all {len(info.paths)} paths" if info.paths else f"version {model.version}"
    summary = f"Wrote {what} of run {number}, which is {info.shown_state}, to {folder}."
    summary += " Load them with barnraise.routed.RoutedModel." * bool(info.paths)
    summary += " That is the base alone. barnraise tree export adds its experts." * is_a_trees(run)
    if push:
        names = [*(file.name for file in model.files), *model.texts]
        address = pushing.push(folder, names, push, f"Add {what} of {info.url}")
        summary += f" Sent it to {printable(address)}."
    print(model.model_dump_json() if as_json else summary)
    if model.taint:
        print(f"Warning: {printable(model.taint)}", file=sys.stderr)


@app.command(rich_help_panel=_PANEL)
def verify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A downloaded model.")],
    offline: Annotated[bool, typer.Option("--offline", help="Do not ask the run's site.")] = False,
    key: Annotated[
        str | None,
        typer.Option(help="The key that must have signed it: a fingerprint or a PEM file."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a downloaded model against its manifest, its signature and its run's history."""
    if offline:
        manifest = check_folder(folder)
    else:
        with locate(read_manifest(folder).run)[0] as client, showing_progress():
            manifest = client.verify(folder, key)
    statement = check_statement(folder, manifest, key)
    if as_json:
        print(manifest.model_dump_json())
        return
    source, what = "The run's history shows", f"version {manifest.version}"
    if is_a_trees(manifest.run):
        source, what = "The site confirms", "a copy"
    if offline:
        source = "Its signed statement says"
    print(printable(f"{source} that {folder} is {what} of {manifest.run}, unchanged."))
    print(f"That leaves out its card, {CARD}, which is not signed.")
    people = counted(len(statement.contributors), "contributor")
    print(f"It lists {people}, and is signed by the key {statement.fingerprint}.")
    if offline and key is None:
        print("Nothing shows whose key that is. Give the site's with --key.")


@app.command(rich_help_panel=_PANEL)
def metrics(
    run: RunName,
    folder: _Folder,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Instead of CSV.")] = False,
) -> None:
    """Download a run's losses, throughput and traffic."""
    client, number = locate(run)
    with client:
        print(f"Wrote {client.metrics(number, folder, 'tensorboard' if tensorboard else 'csv')}.")


@app.command(rich_help_panel=_PANEL)
def merge(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Finished, and of one base.")],
    weight: Annotated[
        list[float] | None, typer.Option(help="Once for each run. By default, equal shares of 1.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="For the merged model.")] = None,
    as_json: AsJson = False,
) -> None:
    """Merge fine-tunes into one model, and compare it with them."""
    with locate(runs[0])[0] as client, showing_progress():
        started = client.merge([parse_run(run)[1] for run in runs], weight, name)
        *_, merged = client.watch(started.id)
    require_finished(merged)
    if as_json or not (comparison := merged.comparison):
        print(merged.model_dump_json())
        return
    rows = {f"run {part.run}": part.losses for part in comparison.parts}
    print(f"{'Loss on the data of':<20}" + "".join(f"{label:>12}" for label in rows))
    for label, losses in (rows | {f"run {merged.id}, merged": comparison.losses}).items():
        print(f"{label:<20}" + "".join(f"{loss:>12.4f}" for loss in losses))
    print(printable(merged.url))

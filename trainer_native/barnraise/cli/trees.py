"""The `tree` commands publish a base, and manage the experts that join it."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from barnraise.cli.progress import showing_progress
from barnraise.cli.runs import AsJson, Checkpoint, locate, parse_run
from barnraise.client import ExpertInfo, Tree, TreeInfo
from barnraise.protocol.wording import printable

app = typer.Typer(help="Grow a model from experts.", no_args_is_help=True)
_Base = Annotated[
    str, typer.Argument(metavar="BASE", help="The base's run: its number, or the tree's address.")
]
_Expert = Annotated[
    int, typer.Argument(metavar="EXPERT", min=0, help="Its number, as `tree show` gives it.")
]


@app.command()
def publish(base: _Base, version: Checkpoint = None, as_json: AsJson = False) -> None:
    """Make a run's checkpoint the base of a tree."""
    with _tree(base) as tree:
        _show(tree.publish(version), as_json)


@app.command()
def show(base: _Base, as_json: AsJson = False) -> None:
    """Draw a tree, with the proposals that concern you."""
    with _tree(base) as tree:
        _show(tree.info(), as_json)


@app.command()
def attach(
    base: _Base,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A finished fine-tune of the base.")],
    subject: Annotated[str, typer.Argument(metavar="SUBJECT")],
    under: Annotated[str | None, typer.Option(help="A wider subject that the tree has.")] = None,
    as_json: AsJson = False,
) -> None:
    """Propose a run of yours as an expert, and show the site's evaluation."""
    with _tree(base) as tree, showing_progress():
        expert = tree.attach(parse_run(run)[1], subject, under)
    _tell(expert, as_json)


@app.command()
def admit(base: _Base, expert: _Expert, as_json: AsJson = False) -> None:
    """Let a proposed expert get prompts, in place of any other on its subject."""
    with _tree(base) as tree:
        _tell(tree.admit(expert), as_json)


@app.command()
def remove(base: _Base, expert: _Expert) -> None:
    """Take an expert or a proposal out. Its run stays, and its children move up."""
    with _tree(base) as tree:
        print(printable(f"Removed {tree.remove(expert).subject}."))


@app.command()
def serve(
    base: _Base, stop: Annotated[bool, typer.Option("--stop", help="Serve it no more.")] = False
) -> None:
    """Have idle devices host the base and the experts."""
    with _tree(base) as tree:
        info = tree.serve(not stop)
    print(f"It is served under /v1/ as {info.name}." if info.served else "It is no longer served.")


@app.command()
def export(
    base: _Base, folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if missing.")]
) -> None:
    """Download the base, the experts and the router, for barnraise.routed.RoutedModel."""
    with _tree(base) as tree, showing_progress():
        taint = tree.export(folder)
    print(f"Wrote the tree to {folder}.")
    if taint:
        print(f"Warning: {printable(taint)}", file=sys.stderr)


@contextmanager
def _tree(base: str) -> Iterator[Tree]:
    client, number = locate(base.removeprefix("tree:"))
    with client:
        yield client.tree(number)


def _show(info: TreeInfo, as_json: bool) -> None:
    if as_json:
        print(info.model_dump_json())
        return
    served = ", served by volunteers" * info.served
    print(printable(f"{info.name}, on version {info.version}{served}: {info.url}"))
    subjects = {expert.subject for expert in info.experts if expert.state == "admitted"}
    for expert in info.experts:
        if expert.under not in subjects:
            _draw(expert, info.experts, 1)
    if not info.experts:
        print(f'  No experts yet. Train one with model.pretrained = "{info.name}".')


def _draw(expert: ExpertInfo, experts: Sequence[ExpertInfo], depth: int) -> None:
    print("  " * depth + _line(expert))
    for child in experts if expert.state == "admitted" else ():
        if child.under == expert.subject:
            _draw(child, experts, depth + 1)


def _tell(expert: ExpertInfo, as_json: bool) -> None:
    print(expert.model_dump_json() if as_json else _line(expert))


def _line(expert: ExpertInfo) -> str:
    line = f"{expert.subject} (expert {expert.id}, run {expert.run}) is {expert.state}."
    if fitness := expert.fitness:
        line += (
            f" Loss {fitness.loss:.3f}, against its parent's {fitness.parent_loss:.3f}; it gets "
            f"{fitness.found:.0%} of its own prompts and {fitness.taken:.0%} of its parent's."
        )
    return printable(f"{line} {expert.problem}".rstrip())

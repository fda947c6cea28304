"""This module takes the demo from its recipe to its model. The site must already be serving."""

import hashlib
import subprocess
import threading
import time
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import tomlkit
from django.conf import settings
from django.urls import reverse

from barnraise.cli.following import follow, require_finished
from barnraise.client import BarnraiseError, Client, RunInfo, RunState
from barnraise.data.recipes import read_recipe
from barnraise.models.hub import find_on_hub
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.recipe import ACCESS_MEANINGS, ModelSection, Recipe
from barnraise.protocol.trees import tree_in
from barnraise_web.accounts.models import Token, User
from barnraise_web.cli.demo import cast, material
from barnraise_web.devices.tabs.models import Graph
from barnraise_web.devices.tabs.services import order_graph
from barnraise_web.runs.models import Run

_LOOK_EVERY_SECONDS = 1.0


@dataclass(frozen=True)
class Options:
    recipe: Path | None
    agents: int
    open_browser: bool
    exit_at_end: bool
    out: Path | None


def perform(url: str, options: Options) -> None:
    scientist, token = cast.account_with_token("demo-scientist", Token.Kind.API)
    with Client(url, token) as client:
        run = _carry_on_or_submit(client, scientist, options.recipe)
        print(f"The run is at {run.url}\n{ACCESS_MEANINGS[run.access]}.")
        if not options.exit_at_end:
            print(f"To steer it, sign in as {scientist} with {cast.new_password(scientist)}")
        page = run.url
        if settings.TAB_POLICY != "off" and run.access == "open":
            page = f"{url}{reverse('pages:contribute')}?run={run.id}"
            print(f"To join it with a browser's tab, press Contribute at {page}")
        if options.open_browser:
            threading.Thread(target=webbrowser.open, args=(page,), daemon=True).start()
            _wait_for_the_button(run.id)

        members_of = None if run.access == "open" else Run.objects.get(pk=run.id).project
        homes = settings.DATA_DIR / "agents"
        with cast.running_agents(options.agents, url, homes, members_of) as agents:
            *_, run = follow(_reports(client, run.id, agents, options.exit_at_end))
            if options.exit_at_end or run.state == RunState.FAILED:
                require_finished(run)
            if options.out and run.version is not None:
                client.export(run.id, options.out)
                print(f"The model is in {options.out}")
            if not options.exit_at_end:
                print(f"The site and its agents stay up at {url}/ until Ctrl-C.")
                with suppress(KeyboardInterrupt):
                    threading.Event().wait()


def _wait_for_the_button(run_id: int) -> None:
    """Wait until the run is prepared, and the graph that a tab needs is no longer being made.

    Otherwise, on a small machine, the agents would be far along before a tab could join them.
    """
    active = Run.objects.with_rounds().filter(
        pk=run_id, state__in=[RunState.PREPARING, RunState.RUNNING]
    )
    while (run := active.first()) and (not run.head_id or order_graph(run, Graph.Purpose.STEP)):
        time.sleep(_LOOK_EVERY_SECONDS / 4)


def _carry_on_or_submit(client: Client, scientist: User, recipe: Path | None) -> RunInfo:
    (folder := settings.DATA_DIR / "demo").mkdir(exist_ok=True)
    unfinished = Run.objects.roots().filter(project__owner=scientist, ended_at=None).order_by("-pk")
    opened = _opened(read_recipe(recipe or material.write_recipe(folder)))
    mark = _mark_of(opened) if recipe else "own"
    for run in unfinished:
        if not recipe or (folder / f"run-{run.pk}-{mark}").exists():
            print(f"Carrying on with run {run.pk}, which is {run.progress:.0%} done.")
            return client.resume(run.pk) if run.state == RunState.PAUSED else client.run(run.pk)
    table = opened.model_dump(mode="json", exclude_none=True)
    (submitted := folder / "submitted.toml").write_text(tomlkit.dumps(table), encoding="utf-8")
    started = client.submit(submitted, cast.project_of(scientist, opened.name or "Demo").path)
    (folder / f"run-{started.id}-{mark}").touch()
    return started


def _opened(recipe: Recipe) -> Recipe:
    """Return the recipe with its run open for tabs to join.

    The recipe is left as it is if it sets its own access, or if the hub restricts its base.
    """
    if "access" in recipe.trust.model_fields_set or _has_restricted_base(recipe.model):
        return recipe
    return recipe.model_copy(update={"trust": recipe.trust.model_copy(update={"access": "open"})})


def _has_restricted_base(model: ModelSection) -> bool:
    if not (name := model.pretrained) or Path(name).is_absolute() or tree_in(name) is not None:
        return False
    return find_on_hub(name, model.revision).restricted


def _mark_of(recipe: Recipe) -> str:
    """Return a hash that is the same for the same recipe and files, wherever the files lie."""
    hashed = recipe.with_paths(
        lambda file: blob_of(Path(file)).hash if Path(file).is_file() else file,
        recipe.model.pretrained,
    )
    return hashlib.sha256(hashed.model_dump_json().encode()).hexdigest()[:16]


def _reports(
    client: Client, run_id: int, agents: Sequence[subprocess.Popen[bytes]], unattended: bool
) -> Iterator[RunInfo]:
    """Yield the run's state as `Client.watch` does, but give up if it cannot end by itself."""
    while True:
        yield (run := client.run(run_id))
        if run.state.ended or (unattended and run.state == RunState.PAUSED and run.note):
            return
        if agents and all(agent.poll() is not None for agent in agents):
            raise BarnraiseError(
                "Every agent has stopped. Run the demo with --data-dir DIR, "
                "and read DIR/agents/volunteer-1/output.txt."
            )
        time.sleep(_LOOK_EVERY_SECONDS)

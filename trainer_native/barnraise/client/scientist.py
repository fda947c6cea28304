"""The scientist's side of the API."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from barnraise.client.credentials import require_credentials
from barnraise.client.transport import Transport, hash_file
from barnraise.data.recipes import read_recipe
from barnraise.protocol.errors import BarnraiseError, Code, RefusedError, UnreachableError
from barnraise.protocol.limits import MAX_DESCRIPTION_LENGTH, MAX_NAME_LENGTH
from barnraise.protocol.linking import Identity
from barnraise.protocol.resources import (
    FileInfo,
    ModelFiles,
    NewProject,
    Page,
    ProjectInfo,
    RunInfo,
    VersionInfo,
)

_OUTAGE_SECONDS = 600


class Client:
    """A connection to one site. Without a token it can read whatever is public."""

    def __init__(self, url: str, token: str | None = None) -> None:
        self._site = Transport(url, token)

    @classmethod
    def from_login(cls) -> Self:
        """The site and the token that `barnraise login` stored."""
        credentials = require_credentials("login")
        return cls(credentials.url, credentials.token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        self._site.close()

    def projects(self) -> list[ProjectInfo]:
        """Your own projects, newest first."""
        account = self._site.get("me/", Identity).account
        return list(self._site.get_all("projects/", Page[ProjectInfo], owner=account))

    def create_project(self, name: str, description: str = "") -> ProjectInfo:
        try:
            new = NewProject(name=name, description=description)
        except ValidationError:
            raise RefusedError(
                Code.INVALID,
                f"A project's name is one line of 1 to {MAX_NAME_LENGTH} characters, "
                f"and its description has at most {MAX_DESCRIPTION_LENGTH:,}.",
            ) from None
        return self._site.post("projects/", ProjectInfo, new)

    def submit(self, recipe: str | os.PathLike[str], project: str | None = None) -> RunInfo:
        """Upload a recipe's text and start its run.

        `project` is one of yours, by name, slug or owner/slug. It is opened if you have none
        of that name, and by default is named after the recipe.
        """
        parsed = read_recipe(Path(recipe))
        route = f"projects/{self._project_path(project or parsed.name or 'Project')}"
        names = self._upload(f"{route}/files/", [Path(file) for file in parsed.data.files])
        return self._site.post(f"{route}/runs/", RunInfo, with_files(parsed, names))

    def run(self, run: int) -> RunInfo:
        return self._site.get(f"runs/{run:d}/", RunInfo)

    def versions(self, run: int) -> list[VersionInfo]:
        """Every version with its losses, oldest first."""
        return list(self._site.get_all(f"runs/{run:d}/versions/", Page[VersionInfo]))

    def watch(self, run: int, every_seconds: float = 1.0) -> Iterator[RunInfo]:
        """The run whenever it has changed, until it ends. Outlasts a restart of the site."""
        info, heard_at = self.run(run), time.monotonic()
        yield info
        while not info.state.ended:
            time.sleep(every_seconds)
            try:
                latest, heard_at = self.run(run), time.monotonic()
            except UnreachableError:
                if time.monotonic() - heard_at > _OUTAGE_SECONDS:
                    raise
                continue
            if latest != info:
                yield (info := latest)

    def pause(self, run: int) -> RunInfo:
        return self._site.post(f"runs/{run:d}/pause/", RunInfo)

    def resume(self, run: int) -> RunInfo:
        return self._site.post(f"runs/{run:d}/resume/", RunInfo)

    def cancel(self, run: int) -> RunInfo:
        return self._site.post(f"runs/{run:d}/cancel/", RunInfo)

    def export(
        self, run: int, folder: str | os.PathLike[str], version: int | None = None
    ) -> ModelFiles:
        """Download a checkpoint, by default the newest, as a folder for `from_pretrained`."""
        which = {} if version is None else {"version": version}
        model = self._site.get(f"runs/{run:d}/model/", ModelFiles, **which)
        Path(folder).mkdir(parents=True, exist_ok=True)
        for file in model.files:
            if Path(file.name).name != file.name or file.name.startswith("."):
                raise BarnraiseError(f"The site named a file {file.name!r}, which is not allowed.")
            self._site.download(run, file, Path(folder) / file.name)
        return model

    def _project_path(self, wanted: str) -> str:
        for project in self.projects():
            if wanted in (project.path, project.path.partition("/")[2], project.name):
                return project.path
        if re.fullmatch(r"[\w.-]+/[\w-]+", wanted):
            raise RefusedError(
                Code.NOT_FOUND, f"You have no project {wanted}. To open one, give a plain name."
            )
        return self.create_project(wanted).path

    def _upload(self, route: str, files: list[Path]) -> list[str]:
        """The files' names in the project. Those that are already there are not sent again."""
        known = {file.hash: file.name for file in self._site.get_all(route, Page[FileInfo])}
        names = []
        for file in files:
            if (digest := hash_file(file)) not in known:
                try:
                    sent = self._site.send_file("POST", route, FileInfo, file, name=file.name)
                except RefusedError as refusal:
                    if refusal.code != Code.TOO_LARGE:
                        raise
                    reason = f"{file}: {refusal} Split it, or ask the operator."
                    raise RefusedError(refusal.code, reason) from None
                known[digest] = sent.name
            names.append(known[digest])
        return names

"""This module lets scripts work with a tree of experts."""

import os
import time
from pathlib import Path

from barnraise.client.folders import clear_earlier_model, fetch_into, place_in, write_texts
from barnraise.client.transport import Transport, checked
from barnraise.data.routes import ROUTER
from barnraise.protocol.errors import Code, RefusedError, UnreachableError
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.progress import report
from barnraise.protocol.trees import ExpertInfo, NewExpert, NewTree, TreeChange, TreeFiles, TreeInfo


class Tree:
    """A `Tree` manages one tree of experts on a site. Get one from `Client.tree`."""

    def __init__(self, _site: Transport, _run: int) -> None:
        self._site, self._route = _site, f"runs/{_run:d}/tree/"

    def publish(self, version: int | None = None) -> TreeInfo:
        """Make a checkpoint the tree's base, by default the run's newest."""
        return self._site.post(self._route, TreeInfo, checked(NewTree, version=version))

    def info(self) -> TreeInfo:
        return self._site.get(self._route, TreeInfo)

    def attach(self, run: int, subject: str, under: str | None = None) -> ExpertInfo:
        """Propose a finished fine-tune of the base. This waits for the site's evaluation."""
        new = checked(NewExpert, run=run, subject=subject, under=under)
        expert = self._site.post(f"{self._route}experts/", ExpertInfo, new)
        while expert.state == "evaluating":
            report("Waiting for the site to evaluate the expert")
            time.sleep(1)
            if not (found := [each for each in self.info().experts if each.id == expert.id]):
                raise RefusedError(
                    Code.NOT_FOUND, "The proposal was removed before its evaluation."
                )
            expert = found[0]
        return expert

    def admit(self, expert: int) -> ExpertInfo:
        return self._site.post(f"{self._route}experts/{expert:d}/admit/", ExpertInfo)

    def remove(self, expert: int) -> ExpertInfo:
        return self._site.delete(f"{self._route}experts/{expert:d}/", ExpertInfo)

    def serve(self, served: bool = True) -> TreeInfo:
        return self._site.patch(self._route, TreeInfo, checked(TreeChange, served=served))

    def export(self, folder: str | os.PathLike[str]) -> str:
        """Download the tree as a folder for `barnraise.routed.RoutedModel`.

        Return the base's taint, which is usually empty.
        """
        model, folder = self._site.get(f"{self._route}model/", TreeFiles), Path(folder)
        self._site.save(f"{self._route}router/", draft := place_in(folder, f"{ROUTER}.part"))
        if blob_of(draft) != model.router:
            draft.unlink()
            raise UnreachableError("The tree changed during the download. Try again.")
        for file in model.files:
            fetch_into(folder, self._site, file.run, file)
        clear_earlier_model(folder, [ROUTER, *model.texts, *(file.name for file in model.files)])
        draft.replace(folder / ROUTER)
        write_texts(folder, model.texts)
        return model.taint

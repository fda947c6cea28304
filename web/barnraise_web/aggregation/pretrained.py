"""Getting a run's pretrained model, from the hub or from an upload, once for each project."""

import hashlib
import threading
from collections.abc import Callable
from pathlib import Path

from django.utils import timezone

from barnraise.models import fetching
from barnraise.protocol.recipe import ModelSection
from barnraise_web.aggregation import children
from barnraise_web.infra.blobs import scratch_folder
from barnraise_web.infra.children import call
from barnraise_web.projects.models import Project
from barnraise_web.projects.quotas import require_room
from barnraise_web.runs.models import CachedModel

_KEPT = 3
_MAX_SECONDS = 3_600
_ONE_AT_A_TIME = threading.Lock()


def pretrained_for(
    project: Project, model: ModelSection, wanted: Callable[[], bool]
) -> CachedModel:
    assert model.pretrained
    if upload := project.files.filter(name=model.pretrained).first():

        def from_upload(folder: Path) -> children.ModelRequest:
            path, licence = project.store.path(upload.hash), upload.licence
            return children.ModelRequest(
                name=upload.name, source=path, licence=licence, folder=folder
            )

        return _cached(
            project, f"{upload.name} {upload.licence} {upload.hash}", from_upload, wanted
        )
    token = project.token_for_hub or False
    found = fetching.find_on_hub(model.pretrained, model.revision, token)

    def from_hub(folder: Path) -> children.ModelRequest:
        require_room(project, sum(found.sizes.values()))
        source = fetching.download(found, token, folder / "hub")
        return children.ModelRequest(
            name=found.name,
            source=source,
            commit=found.commit,
            licence=found.licence,
            folder=folder,
        )

    return _cached(project, f"{found.name} {found.commit}", from_hub, wanted)


def _cached(
    project: Project,
    identity: str,
    fetch: Callable[[Path], children.ModelRequest],
    wanted: Callable[[], bool],
) -> CachedModel:
    key = hashlib.sha256(identity.encode()).hexdigest()
    with _ONE_AT_A_TIME:
        if project.cached_models.filter(key=key).update(used_at=timezone.now()):
            return project.cached_models.get(key=key)
        cached = CachedModel(project=project, key=key)
        with scratch_folder() as folder:
            model = call(children.read_model, fetch(folder), _MAX_SECONDS, wanted)
            cached.store.take(folder / model.origin.weights.hash)
            files = {name: cached.store.take(path).hash for name, path in model.files.items()}
        cached.data = model.model_dump(mode="json") | {"files": files}
        cached.save()
        for old in project.cached_models.order_by("-used_at")[_KEPT:]:
            old.delete()
            old.store.clear()
        return cached

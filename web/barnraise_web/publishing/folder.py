"""A checkpoint's folder: its blobs, and the two texts that are written for each request."""

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.manifest import CARD, MANIFEST, Manifest, Step
from barnraise.protocol.resources import FileInfo, ModelFiles
from barnraise_web.infra.downloads import Content
from barnraise_web.publishing.card import Card
from barnraise_web.publishing.readme import readme
from barnraise_web.runs.models import Version
from barnraise_web.runs.selectors.versions import stored_files
from barnraise_web.runs.services.exports import has_or_orders_files


def folder_of(checkpoint: Version, site_url: str) -> ModelFiles:
    if not has_or_orders_files(checkpoint):
        raise RefusedError(
            Code.NOT_READY,
            f"The site is merging {checkpoint} into its base. Try again in a moment.",
        )
    card, files = Card(checkpoint, site_url), stored_files(checkpoint)
    return ModelFiles(
        version=checkpoint.number,
        hash=checkpoint.hash,
        files=files,
        texts={CARD: readme(card), MANIFEST: _manifest(card, files).model_dump_json(indent=2)},
        taint=card.taint,
    )


def contents_of(checkpoint: Version, folder: ModelFiles) -> dict[str, Content]:
    stored = {file.name: Content.of_blob(checkpoint.run.store, file) for file in folder.files}
    return stored | {name: Content.of_bytes(text.encode()) for name, text in folder.texts.items()}


def _manifest(card: Card, files: list[FileInfo]) -> Manifest:
    run, number = card.run, card.version.number
    before = run.versions.filter(checkpoint=True, number__lt=number).last()
    history = run.versions.filter(number__range=(before.number if before else 0, number))
    return Manifest(
        run=card.url,
        version=number,
        hash=card.version.hash,
        tensors=sorted(run.shapes),
        origin=run.plan.origin,
        files={file.name: file.hash for file in files},
        history=[
            Step(number=number, hash=weights, parent=parent, patch=patch or None)
            for number, weights, parent, patch in history.values_list(
                "number", "hash", "parent__number", "patch_hash"
            )
        ],
    )

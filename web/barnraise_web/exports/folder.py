"""This module assembles a checkpoint's folder.

The folder holds the checkpoint's blobs, and texts that are written for each request.
"""

import hashlib

from barnraise.data.routes import ROUTES, Route, Routes
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.manifest import CARD, MANIFEST, STATEMENT, Manifest, Step
from barnraise.protocol.resources import FileInfo, ModelFiles
from barnraise.protocol.statement import Statement, key_text, signed_text
from barnraise_web.exports.card import Card
from barnraise_web.exports.readme import readme
from barnraise_web.infra.downloads import Content
from barnraise_web.infra.signing import signing_key
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.versions import stored_files
from barnraise_web.runs.services.exports import has_or_orders_files

BASE = "base.safetensors"


def folder_of(card: Card) -> ModelFiles:
    if not has_or_orders_files(checkpoint := card.version):
        raise RefusedError(
            Code.NOT_READY,
            f"The site is making the files of {checkpoint}. Try again in a moment.",
        )
    files = stored_files(checkpoint)
    return published(card, files, _texts(card, _manifest(card, files)))


def published(card: Card, files: list[FileInfo], texts: dict[str, str]) -> ModelFiles:
    version = card.version
    return ModelFiles(
        version=version.number, hash=version.hash, files=files, texts=texts, taint=card.taint
    )


def routed_texts(card: Card, routes: Routes) -> dict[str, str]:
    """Return the texts in the folder of a mixture or a tree, by file name.

    The card's version must have the hash of `routes`.
    """
    manifest = Manifest(
        run=card.url,
        version=card.version.number,
        hash=card.version.hash,
        tensors=[],
        origin=card.run.plan.origin,
        files=routes.files,
        history=[],
        replayed=card.shares.replayed,
    )
    return {ROUTES: routes.text} | _texts(card, manifest)


def _texts(card: Card, manifest: Manifest) -> dict[str, str]:
    listing = manifest.model_dump_json(indent=2)
    return {CARD: readme(card), MANIFEST: listing, STATEMENT: _statement(card, manifest, listing)}


def contents_of(run: Run, folder: ModelFiles) -> dict[str, Content]:
    stored = {file.name: Content.of_blob(run.store, file) for file in folder.files}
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
        replayed=card.shares.replayed,
    )


def _statement(card: Card, manifest: Manifest, listing: str) -> str:
    """Return the site's signed statement of the model's files and contributors.

    The statement has no date, and Ed25519 draws no random number, so its bytes change only when its
    facts do.
    """
    key = signing_key()
    statement = Statement(
        key=key_text(key.public_key()),
        run=manifest.run,
        version=manifest.version,
        hash=manifest.hash,
        files=manifest.files | {MANIFEST: hashlib.sha256(listing.encode()).hexdigest()},
        contributors=card.shares.people,
    )
    return signed_text(statement, key)


def usage_of(export_command: str) -> str:
    return (
        f"# {export_command}\nfrom barnraise.routed import RoutedModel\n\n"
        'print(RoutedModel("model").generate("Once"))'
    )


def route_to(run: Run, name: str, weights: list[str], parent: int | None = None) -> Route:
    return Route(
        name=name,
        parent=parent,
        run=run.pk,
        blueprint=run.plan.blueprint,
        context=run.plan.context,
        chats=run.plan.kind == "chat",
        voice=run.preparation.voice,
        weights=weights,
    )

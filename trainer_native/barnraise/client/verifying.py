"""This module checks a downloaded folder against its manifest, its signature and its site."""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from barnraise.client.folders import file_in, model_files, read_manifest
from barnraise.client.transport import Transport
from barnraise.data.refusals import refuse
from barnraise.data.routes import ROUTES, Routes
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.exports import WEIGHT_FILES, possible_names
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.manifest import (
    ADAPTER_WEIGHTS,
    CARD,
    MANIFEST,
    STATEMENT,
    Manifest,
    Step,
    adapter_name,
    line_of,
)
from barnraise.protocol.resources import ModelFiles, Page, VersionInfo
from barnraise.protocol.statement import Statement, fingerprint_of, key_in_pem, read_signed
from barnraise.protocol.trees import TreeFiles

_HARMLESS = re.compile(rf"^({CARD}|{MANIFEST}|{STATEMENT})$|(^|/)(\.|Thumbs\.db$|desktop\.ini$)")
_PAGE = re.compile(r"/runs/(?P<run>[0-9]{1,18})/(tree/)?$")
_MOST_NAMED = 10
_MAX_STATEMENT_BYTES = 200_000_000
_MAX_KEY_BYTES = 1_000


def is_a_trees(address: str) -> bool:
    return address.partition("?")[0].rstrip("/").endswith("/tree")


def check_with_site(site: Transport, folder: Path, key: str | os.PathLike[str] | None) -> Manifest:
    manifest = check_folder(folder)
    if not (page := _PAGE.search(manifest.run)):
        refuse(f"{MANIFEST} names no run.")
    run = int(page["run"])
    if is_a_trees(manifest.run):
        statement = check_statement(folder, manifest, key)
        tree = site.get(f"runs/{run:d}/tree/model/", TreeFiles)
        check_standing(statement, tree)
        _check_experts(folder, manifest, tree)
    elif manifest.is_routed:
        statement = check_statement(folder, manifest, key)
        model = _same_mixture(site, run, manifest)
        _check_history(manifest, [], model)
        check_standing(statement, model)
    else:
        model = model_files(site, run, manifest.version)
        versions = list(site.get_all(f"runs/{run:d}/versions/", Page[VersionInfo]))
        _check_history(manifest, versions, model)
        check_standing(check_statement(folder, manifest, key), model)
    return manifest


def _check_experts(folder: Path, manifest: Manifest, tree: TreeFiles) -> None:
    """Refuse a folder that holds weights which its tree no longer has.

    The site must have signed the folder. The tree may have gained experts since.
    """
    present = {file.hash for file in tree.files}
    routes = Routes.model_validate_json((folder / ROUTES).read_bytes()).routes
    gone = [r.name for r in routes if not present.issuperset(map(manifest.files.get, r.weights))]
    if gone:
        more = f" and {len(gone) - _MOST_NAMED:,} more" * (len(gone) > _MOST_NAMED)
        refuse(
            "The folder is a true copy, but it has weights that have since been removed, replaced, "
            f"tainted, stopped or hidden from you: {', '.join(gone[:_MOST_NAMED])}{more}. "
            "Export it again."
        )


def _same_mixture(site: Transport, run: int, manifest: Manifest) -> ModelFiles:
    try:
        if (model := model_files(site, run, None)).hash == manifest.hash:
            return model
    except RefusedError as refusal:
        if refusal.code != Code.WRONG_STATE:
            raise
    raise RefusedError(
        Code.BAD_DATA,
        f"{manifest.run} is training or has other modules now, and keeps no earlier ones. So the "
        "site cannot vouch for this copy, which may hold work that has been healed out since. "
        "Export it again once the run is paused or has ended.",
    )


def check_folder(folder: Path) -> Manifest:
    """Check a folder against its manifest, and return the manifest.

    The files must be those that it lists, and the trained tensors those of its version.
    """
    manifest = read_manifest(folder)
    listed = manifest.files | ({ROUTES: manifest.hash} if manifest.is_routed else {})
    for name, expected in listed.items():
        if not (path := file_in(folder, name)).is_file():
            refuse(f"{path} is missing.")
        if blob_of(path).hash != expected:
            refuse(f"{path} is not the file that the manifest lists.")
    for path in folder.rglob("*"):  # An added adapter or config would change what is loaded.
        name = path.relative_to(folder).as_posix()
        if path.is_file() and name not in listed and not _HARMLESS.search(name):
            refuse(f"{path} is not in the manifest. Move it out of the folder.")
    if not manifest.is_routed:
        _check_tensors(folder, manifest)
    return manifest


def _check_tensors(folder: Path, manifest: Manifest) -> None:
    adapted, digest = ADAPTER_WEIGHTS in manifest.files, hashlib.sha256()
    files = [ADAPTER_WEIGHTS] if adapted else filter(WEIGHT_FILES.fullmatch, manifest.files)
    try:
        with ExitStack() as stack:
            opened = [stack.enter_context(safe_open(folder / name, "numpy")) for name in files]
            holders = {name: file for file in opened for name in file.keys()}  # noqa: SIM118
            for name in sorted(manifest.tensors):
                names = {adapter_name(name)} if adapted else possible_names(name)
                (stored,) = names & holders.keys()
                if not adapted and holders[stored].get_slice(stored).get_dtype() != "F32":
                    return  # The history's hash is of float32. The site's signature covers these.
                tensor = holders[stored].get_tensor(stored)
                digest.update(line_of(name, tensor.shape) + tensor.tobytes())
    except (SafetensorError, TypeError, ValueError):
        refuse(f"{folder} lacks the tensors that the manifest lists.")
    if digest.hexdigest() != manifest.hash:
        refuse(f"The weights in {folder} are not those of version {manifest.version}.")


def _check_history(manifest: Manifest, versions: Sequence[VersionInfo], model: ModelFiles) -> None:
    history = {
        Step(number=v.number, hash=v.hash, parent=v.parent, patch=v.patch and v.patch.hash)
        for v in versions
    }
    files = {file.name: file.hash for file in model.files}
    if (manifest.hash, manifest.files) != (model.hash, files) or set(manifest.history) - history:
        refuse(f"The folder agrees with its manifest, but not with the history of {manifest.run}.")


def check_statement(
    folder: Path, manifest: Manifest, key: str | os.PathLike[str] | None
) -> Statement:
    """Check the folder's signed statement, and return it.

    The folder must have passed `check_folder`. Anyone can sign, so only a `key` shows who did.
    """
    if not (path := folder / STATEMENT).is_file():
        refuse(f"{path} is missing. Download the model again.")
    with path.open("rb") as file:
        statement = read_signed(file.read(_MAX_STATEMENT_BYTES))
    files = manifest.files | {MANIFEST: blob_of(folder / MANIFEST).hash}
    if statement.files != files:
        refuse(f"{path} was signed for other files than these.")
    if (statement.run, statement.version, statement.hash) != (
        manifest.run,
        manifest.version,
        manifest.hash,
    ):
        refuse(f"{path} was signed for another model.")
    if key is not None and statement.fingerprint != (expected := fingerprint_from(key)):
        refuse(f"{path} is signed by the key {statement.fingerprint}, and not by {expected}.")
    return statement


def check_standing(statement: Statement, model: ModelFiles | TreeFiles) -> None:
    """Refuse a model that the site now calls tainted, or that its present key did not sign."""
    if statement.key != read_signed(model.texts.get(STATEMENT, "").encode()).key:
        refuse(f"{STATEMENT} is not signed by the key that the site has now. Download it again.")
    if model.taint:
        refuse(f"The folder is a true copy. {model.taint}")


def fingerprint_from(key: str | os.PathLike[str]) -> str:
    if re.fullmatch(r"[0-9a-fA-F]{64}", str(key)):
        return str(key).lower()
    with suppress(OSError, ValueError), Path(key).open("rb") as file:
        return fingerprint_of(key_in_pem(file.read(_MAX_KEY_BYTES)))
    raise RefusedError(
        Code.INVALID,
        f"{str(key)!r} is not a key. Give the 64 digits of the fingerprint on a model's page, "
        "or a copy of the site's signing-key.pem.",
    )

"""This module sends a downloaded model to the Hugging Face hub that `HF_ENDPOINT` names."""

import re
from collections.abc import Collection
from pathlib import Path

from barnraise.protocol.errors import BarnraiseError, Code, RefusedError
from barnraise.protocol.exports import WEIGHT_FILES, WEIGHTS_INDEX
from barnraise.protocol.manifest import MANIFEST
from barnraise.protocol.wording import printable

_REPOSITORY = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)


def check_can_push(repository: str) -> None:
    """Refuse a bad repository name or a missing token, before a download that may take hours."""
    from huggingface_hub import get_token

    if not _REPOSITORY.fullmatch(repository):
        reason = f"--push: {repository!r:.200} is not a name on a hub. Give OWNER/NAME."
        raise RefusedError(Code.INVALID, reason)
    if not get_token():
        raise BarnraiseError(
            "--push needs a token of the hub that may write. Set HF_TOKEN, or run `hf auth login`."
        )


def push(folder: Path, names: Collection[str], repository: str, message: str) -> str:
    """Send the named files in one commit, and return the repository's address.

    A new repository is private.
    """
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    hub = HfApi()
    try:
        address = hub.create_repo(repository, private=True, exist_ok=True)
        # Libraries would load an earlier model's weights or adapter in place of these.
        present = hub.list_repo_files(repository) if MANIFEST in names else []
        stale = [name for name in present if _holds_weights(name) and name not in names]
        changes = [
            *(CommitOperationAdd(name, folder / name) for name in names),
            *map(CommitOperationDelete, stale),
        ]
        hub.create_commit(repository, changes, commit_message=message)  # type: ignore[arg-type]
    except Exception as error:  # The library passes on those of its HTTP client.
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = printable(f"{status or type(error).__name__}: {str(error).strip()[-200:]}")
        remedy = (
            "Give a token that may write there, in HF_TOKEN."
            if status in (401, 403)
            else "Check the name and HF_ENDPOINT, or try again later."
        )
        raise BarnraiseError(
            f"The model is in {folder}, but {hub.endpoint} did not take it as {repository} "
            f"({cause}). {remedy}"
        ) from None
    return str(address)


def _holds_weights(name: str) -> bool:
    return bool(WEIGHT_FILES.fullmatch(name)) or name.startswith((WEIGHTS_INDEX, "adapter/"))

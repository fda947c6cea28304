"""A run's log has a signed entry for each version, which holds the hash of the entry before.

An entry travels as the text that was signed, so checking it needs no canonical form.
"""

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from pydantic import Field

from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.messages import Blob, Count, Hash, Message
from barnraise.protocol.statement import KEY, fingerprint_of, key_text

if TYPE_CHECKING:  # Every command loads this module, and few of them need the library.
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

MAX_ENTRY_LENGTH = 1_000_000
CARRIED = "carried.json"

_Signed = TypeVar("_Signed", bound=Message)


class BrokenLogError(BarnraiseError):
    """A log has failed a check.

    The message is a clause, so that the caller can say what follows from it.
    """


class Setup(Message):
    """The setup is what all of a run's versions share."""

    plan: dict[str, Any]
    files: dict[str, Blob] = Field(
        description="The files that are published beside the weights, by name."
    )


class Entry(Message):
    type: Literal["barnraise.version"] = "barnraise.version"
    format: Literal[1] = 1
    run: Count
    number: Count
    previous: Hash | None = Field(
        description="The hash of the previous entry's text. It is null in the first entry."
    )
    cause: str = Field(
        description="What made this version: start, merge, rollback, heal or modules."
    )
    parent: Count | None
    hash: Hash = Field(description="The hash of the version's trained tensors.")
    weights: Blob = Field(
        description="The file of the version's trained tensors. The site serves it if the version "
        "is a checkpoint."
    )
    patch: Blob | None = Field(
        description="The patch that leads to this version from the one numbered just before it, "
        "if there is such a patch."
    )
    plan: Hash
    updates: Hash
    tokens_left: Count
    setup: Setup | None = Field(
        None,
        description="What all of the run's versions share. Only the entry of version 0 has it.",
    )
    restored: Count = Field(
        0,
        description="The Unix time at which the site had last been restored from a backup when it "
        "made this entry, or zero if it never had.",
    )


class Restoration(Message):
    """With a restoration, a site admits that it went back to a backup and lost later entries."""

    type: Literal["barnraise.restoration"] = "barnraise.restoration"
    format: Literal[1] = 1
    at: Count = Field(
        description="The Unix time at which the site was last restored from a backup, or zero if "
        "it never has been."
    )


class SignedEntry(Message):
    text: str = Field(
        max_length=MAX_ENTRY_LENGTH,
        description="The text that was signed, which is an entry or a restoration as JSON.",
    )
    key: str = Field(pattern=f"^{KEY}$")
    signature: str = Field(pattern=r"^[A-Za-z0-9+/]{86}==$")

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.key)


class Carried(Message):
    """With this file, a model's folder says which version of another site's run it is."""

    url: str = Field(pattern=r"^https?://[!-~]{1,2000}$")
    entry: SignedEntry


def hash_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def plan_digest(plan: Mapping[str, Any]) -> str:
    """Return the hash of a plan without its budget.

    The budget is all that can change while a run goes on.
    """
    fixed = {key: value for key, value in plan.items() if key != "tokens"}
    return hash_of(json.dumps(fixed, sort_keys=True, separators=(",", ":")))


def updates_digest(hashes: Iterable[str]) -> str:
    return hash_of("".join(f"{each}\n" for each in sorted(hashes)))


def sign(text: str, key: "Ed25519PrivateKey") -> SignedEntry:
    signature = base64.b64encode(key.sign(text.encode())).decode()
    return SignedEntry(text=text, key=key_text(key.public_key()), signature=signature)


def read_entry(signed: SignedEntry) -> Entry:
    return _read(signed, Entry)


def excuses(restoration: SignedEntry, seen: SignedEntry) -> bool:
    """Return whether the site that signed an entry says that it has been restored since."""
    try:
        at = _read(restoration, Restoration).at
        return restoration.key == seen.key and at > read_entry(seen).restored
    except BrokenLogError:
        return False


def _read(signed: SignedEntry, kind: type[_Signed]) -> _Signed:
    """Return the signed message, or refuse it unless it is signed by the key that it names."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        key = Ed25519PublicKey.from_public_bytes(base64.b64decode(signed.key)[-32:])
        key.verify(base64.b64decode(signed.signature), signed.text.encode())
        return kind.model_validate_json(signed.text)
    except InvalidSignature:
        raise BrokenLogError("an entry of its log has a bad signature") from None
    except ValueError:
        raise BrokenLogError(
            "an entry of its log is damaged, or of a newer format than this program reads"
        ) from None


def read_chain(chain: Iterable[SignedEntry], run: int, fingerprint: str) -> list[Entry]:
    """Return the entries of a chain, after checking them.

    They are refused unless they are of that run and key, and each follows the one before.
    """
    entries: list[Entry] = []
    previous = None
    for signed in chain:
        entry = read_entry(signed)
        if signed.fingerprint != fingerprint:
            raise BrokenLogError(
                f"its log is signed by the key {signed.fingerprint}, and not by {fingerprint}"
            )
        if entry.run != run:
            raise BrokenLogError(f"its log holds an entry of run {entry.run}")
        if entries and (entry.number, entry.previous) != (entries[-1].number + 1, previous):
            raise BrokenLogError(
                f"version {entry.number} of its log does not follow from the version "
                f"{entries[-1].number} that the site signed before"
            )
        entries.append(entry)
        previous = hash_of(signed.text)
    return entries

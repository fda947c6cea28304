"""A statement says who trained a model, and is signed by the model's site.

The file is JSON. Its first line holds the signature of all the bytes after that line, so checking
it needs no canonical form, and the two cannot be downloaded apart.
"""

import base64
import hashlib
import re
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.manifest import STATEMENT
from barnraise.protocol.messages import Hash, Message

if TYPE_CHECKING:  # Every command loads this module, and few of them need the library.
    from cryptography.hazmat.primitives.asymmetric.ed25519 import (
        Ed25519PrivateKey,
        Ed25519PublicKey,
    )

_FIRST_LINE = re.compile(rb'\{"signature": "([A-Za-z0-9+/]{86}==)",\n')
KEY = r"MCowBQYDK2VwAyEA[A-Za-z0-9+/]{43}="
"""This pattern matches an Ed25519 public key as DER in base64: its PEM file's middle line."""


class Contributor(Message):
    account: str
    tokens: int
    operations: int
    share: float = Field(
        description="This account's share of the operations of all the contributors."
    )


class Statement(Message):
    type: Literal["barnraise.contributors"] = "barnraise.contributors"
    format: Literal[1] = 1
    key: str = Field(pattern=f"^{KEY}$")
    run: str
    version: int
    hash: Hash = Field(
        description="The hash of the tensors that were trained, as the run's history has it."
    )
    files: dict[str, Hash] = Field(
        description="The hash of each file that the manifest lists, and of the manifest itself, "
        "by name."
    )
    contributors: list[Contributor]

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.key)


def fingerprint_of(key: str) -> str:
    return hashlib.sha256(base64.b64decode(key)).hexdigest()


def key_text(key: "Ed25519PublicKey") -> str:
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return base64.b64encode(der).decode()


def key_in_pem(pem: bytes) -> str:
    if found := re.search(rf"-----BEGIN PUBLIC KEY-----\s+({KEY})\s", pem.decode()):
        return found[1]
    raise ValueError("It holds no Ed25519 public key.")


def signed_text(statement: Statement, key: "Ed25519PrivateKey") -> str:
    body = statement.model_dump_json(indent=2).removeprefix("{\n") + "\n"
    return f'{{"signature": "{base64.b64encode(key.sign(body.encode())).decode()}",\n{body}'


def read_signed(content: bytes) -> Statement:
    """Return the statement, or refuse it unless it is signed by the key that it names."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    problem = "is damaged, or of a newer format than this program reads"
    try:
        if first := _FIRST_LINE.match(content):
            body = content[first.end() :]
            statement = Statement.model_validate_json(b"{" + body)
            key = Ed25519PublicKey.from_public_bytes(base64.b64decode(statement.key)[-32:])
            key.verify(base64.b64decode(first[1]), body)
            return statement
    except InvalidSignature:
        problem = "has been changed since it was signed"
    except ValueError:
        pass
    raise RefusedError(Code.BAD_DATA, f"{STATEMENT} {problem}. Download the model again.")

"""The key with which the site signs. It is made once, and kept with the data."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from django.conf import settings

from barnraise.protocol.errors import BarnraiseError


def signing_key() -> Ed25519PrivateKey:
    if not (path := settings.DATA_DIR / "signing-key").exists():
        _make(path)
    with suppress(ValueError, TypeError):
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if isinstance(key, Ed25519PrivateKey):
            return key
    raise BarnraiseError(
        f"{path} is not an Ed25519 private key. Restore it, or delete it to get a new one."
    )


def public_pem() -> bytes:
    return signing_key().public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def _make(path: Path) -> None:
    key, plain = Ed25519PrivateKey.generate(), serialization.NoEncryption()
    with NamedTemporaryFile(dir=path.parent) as draft:  # Only its owner can read it.
        draft.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, plain))
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # Another request was first, and may have signed already.
            path.hardlink_to(draft.name)

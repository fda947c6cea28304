"""This module provides the key with which the site signs."""

from functools import lru_cache

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from django.conf import settings
from django.utils.crypto import salted_hmac


def signing_key() -> Ed25519PrivateKey:
    """Return the signing key. It is derived from the secret key, so every process has the same."""
    return _key_from(settings.SECRET_KEY)


@lru_cache(maxsize=1)
def _key_from(secret: str) -> Ed25519PrivateKey:
    seed = salted_hmac("signing", "", secret, algorithm="sha256").digest()
    return Ed25519PrivateKey.from_private_bytes(seed)


def public_pem() -> bytes:
    return signing_key().public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)

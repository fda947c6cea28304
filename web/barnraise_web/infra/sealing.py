"""This module encrypts the secrets that the site must read again.

Neither the database nor a backup then gives them away.
"""

import base64

from cryptography.fernet import Fernet, InvalidToken
from django.utils.crypto import salted_hmac


def seal(text: str, purpose: str) -> str:
    return _cipher(purpose).encrypt(text.encode()).decode()


def unseal(sealed: str, purpose: str, within_seconds: int | None = None) -> str | None:
    """Return the text that was sealed.

    Return None if it was sealed too long ago, or if the site's secret key has changed since.
    """
    try:
        return _cipher(purpose).decrypt(sealed, within_seconds).decode()
    except InvalidToken:
        return None


def _cipher(purpose: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(salted_hmac(purpose, "", algorithm="sha256").digest()))

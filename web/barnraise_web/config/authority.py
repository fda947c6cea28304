"""This module makes the site trust the operator's certificate authority, beside the public ones."""

import os
import ssl
from pathlib import Path

import certifi

from barnraise.protocol.errors import BarnraiseError
from barnraise_web.config import environment

_READERS = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE")
"""The first variable is read by OpenSSL and httpx, and the third by boto3.

The second is read by requests, which is used for signing in.
"""


def trust(folder: Path) -> None:
    """Trust the operator's authority, if there is one, by setting environment variables.

    The environment reaches every library's connections and every child process. Each variable
    replaces its library's authorities, so the file that they name holds the public ones too.
    """
    bundle = folder / "authorities.pem"
    if not (own := environment.text("CA")) or os.environ.get(_READERS[0]) == str(bundle):
        return
    usual = {certifi.where(), ssl.get_default_verify_paths().cafile}
    draft = bundle.with_suffix(f".{os.getpid()}")
    draft.write_bytes(own.encode())
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(draft)
    except ssl.SSLError:
        draft.unlink()
        raise BarnraiseError(
            f"{environment.PREFIX}CA_FILE holds no certificate. Give a file in PEM format."
        ) from None
    known = [Path(path).read_bytes() for path in usual if path]
    draft.write_bytes(b"\n".join([*known, own.encode(), b""]))
    draft.replace(bundle)
    os.environ.update(dict.fromkeys(_READERS, str(bundle)))

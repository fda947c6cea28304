"""Settings for where blobs are."""

from barnraise.protocol.errors import BarnraiseError
from barnraise_web.config import environment


def _with_endpoint(name: str) -> str:
    if bool(value := environment.text(name)) != bool(S3_ENDPOINT):
        raise BarnraiseError(
            f"{environment.PREFIX}S3_ENDPOINT and {environment.PREFIX}{name} go together. "
            "Set both, or neither."
        )
    return value


S3_ENDPOINT = environment.origin("S3_ENDPOINT", "https://s3.example.org")
"""Without one, blobs are in the data folder."""
S3_BUCKET, _, S3_PREFIX = _with_endpoint("S3_BUCKET").strip("/").partition("/")
S3_ACCESS_KEY = _with_endpoint("S3_ACCESS_KEY")
S3_SECRET_KEY = _with_endpoint("S3_SECRET_KEY")
S3_REGION = environment.text("S3_REGION", "us-east-1")
BLOB_CACHE_BYTES = int(environment.number("BLOB_CACHE_MB", 10_000, 0, 1e9) * environment.MB)

_PUBLIC_ENDPOINT = environment.origin("S3_PUBLIC_ENDPOINT", "https://s3.example.org")
_DIRECT = S3_ENDPOINT and environment.choice("S3_DIRECT", ["on", "off"]) == "on"
STORAGE_ORIGIN = (_PUBLIC_ENDPOINT or S3_ENDPOINT) if _DIRECT else ""
"""From where browsers and devices fetch blobs, if not from the site."""
if STORAGE_ORIGIN and environment.public_url() == STORAGE_ORIGIN:
    raise BarnraiseError(
        f"{environment.PREFIX}S3_PUBLIC_ENDPOINT needs another name or port than the site's, "
        "or browsers would send storage their tokens."
    )

"""This module connects to an S3-compatible server, and turns its failures into our own errors."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from django.conf import settings
from urllib3.exceptions import HTTPError

from barnraise_web.infra.storage.base import StorageAwayError

_MAKING = threading.Lock()
_CONFIG = Config(
    signature_version="s3v4",
    s3={"addressing_style": "path"},
    connect_timeout=3,
    read_timeout=15,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=64,
    proxies={},
    # "auto" would ask the network where this machine is.
    defaults_mode="standard",  # type: ignore[arg-type]
    # Many servers do not know the newer checksums, and we check SHA-256 ourselves.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


def client(endpoint: str = "") -> Any:
    keys = settings.S3_ACCESS_KEY, settings.S3_SECRET_KEY
    with _MAKING:  # Or in a burst of first requests, each thread would make its own.
        return _client(endpoint or settings.S3_ENDPOINT, settings.S3_REGION, *keys)


@cache
def _client(endpoint: str, region: str, access_key: str, secret_key: str) -> Any:
    """Return a cached client. As it is given keys, boto3 looks for none elsewhere."""
    session = boto3.Session(access_key, secret_key, region_name=region)
    authorities = os.environ.get("SSL_CERT_FILE") or None
    return session.client("s3", endpoint_url=endpoint, config=_CONFIG, verify=authorities)


@contextmanager
def asking(key: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code")
        if code in ("404", "NoSuchKey"):
            raise FileNotFoundError(f"Storage has no {key}") from None
        raise StorageAwayError(f"The storage server answered {code} about {key}.") from error
    except (BotoCoreError, Boto3Error, HTTPError) as error:
        raise StorageAwayError(f"The storage server did not answer about {key}.") from error

"""Jobs outlast the storage server's absence."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from barnraise_web.infra.blobs import StorageAwayError
from barnraise_web.infra.jobs import NotYetError

_RETRY_SECONDS = 5

logger = logging.getLogger(__name__)


@contextmanager
def waiting_for_storage() -> Iterator[None]:
    """For a job that gives up after a few failures. This is none of them."""
    try:
        yield
    except StorageAwayError as error:
        logger.warning("A job waits for storage. %s", error)
        raise NotYetError(_RETRY_SECONDS) from error

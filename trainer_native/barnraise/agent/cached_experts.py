"""This module tracks the experts that a host keeps on disk, beside the model that it holds."""

import logging
import time
from collections.abc import Callable, Collection
from functools import partial

from barnraise.agent.errors import YieldedError
from barnraise.agent.transfers.cache import Cache
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.messages import Blob
from barnraise.protocol.stages import KeptExpert
from barnraise.protocol.work import CachedExpert

_RETRY_SECONDS = 60.0

logger = logging.getLogger(__name__)


class CachedExperts:
    """A host's cached experts last as long as its stage, whose files are given as `own`."""

    def __init__(self, cache: Cache, own: Collection[Blob] = ()) -> None:
        self._cache, self._own = cache, set(own)
        self._cached_experts: dict[int, CachedExpert] = {}
        self._here = set(own)
        """These blobs have been checked, and their room on disk has been claimed ever since."""
        self._retry_at: dict[int, float] = {}

    def offer(self) -> list[KeptExpert]:
        return list(map(self._kept, self._cached_experts.values()))

    def replace(self, cached_experts: list[CachedExpert]) -> None:
        self._cached_experts = {
            cached_expert.run.id: cached_expert for cached_expert in cached_experts
        }
        self._retry_at = {
            run: at for run, at in self._retry_at.items() if run in self._cached_experts
        }
        self._here &= self._own.union(*(cached_expert.blobs for cached_expert in cached_experts))

    def ready(self, run: int, version: int) -> CachedExpert:
        cached_expert = self._cached_experts.get(run)
        if not (
            cached_expert and cached_expert.version == version and cached_expert.blobs <= self._here
        ):
            raise BarnraiseError(f"Version {version} of run {run} is not kept here.")
        return cached_expert

    def next_to_fetch(self) -> CachedExpert | None:
        now = time.monotonic()
        due = (
            cached_expert
            for run, cached_expert in self._cached_experts.items()
            if self._retry_at.get(run, 0) <= now
        )
        return next(
            (cached_expert for cached_expert in due if not cached_expert.blobs <= self._here), None
        )

    def fetch(self, cached_expert: CachedExpert, check: Callable[[], None]) -> None:
        """Download the expert's missing files.

        If they cannot be had, the expert is put off for a while, and the host loses nothing else.
        """
        try:
            for blob in cached_expert.blobs - self._here:
                self._cache.fetch_beside(cached_expert.run.id, blob, self._here, check)
                self._here.add(blob)
        except YieldedError:
            raise
        except (BarnraiseError, OSError) as error:
            logger.info("Cannot keep the expert of run %d now: %s", cached_expert.run.id, error)
            self._retry_at[cached_expert.run.id] = time.monotonic() + _RETRY_SECONDS
        else:
            logger.info(
                "Keeping version %d of run %d on disk", cached_expert.version, cached_expert.run.id
            )

    def _kept(self, cached_expert: CachedExpert) -> KeptExpert:
        kept = partial(KeptExpert, run=cached_expert.run.id, version=cached_expert.version)
        if cached_expert.blobs <= self._here:
            return kept(state="ready")
        return kept(state="stuck" if cached_expert.run.id in self._retry_at else "coming")

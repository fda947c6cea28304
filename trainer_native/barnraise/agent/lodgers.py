"""The experts that a host keeps on disk, beside the model that it holds."""

import logging
import time
from collections.abc import Callable, Collection
from functools import partial

from barnraise.agent.errors import YieldedError
from barnraise.agent.transfers.cache import Cache
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.messages import Blob
from barnraise.protocol.stages import KeptLodger
from barnraise.protocol.work import Lodger

_RETRY_SECONDS = 60.0

logger = logging.getLogger(__name__)


class Lodgers:
    """They last as long as the stage whose files are `own`."""

    def __init__(self, cache: Cache, own: Collection[Blob] = ()) -> None:
        self._cache, self._own = cache, set(own)
        self._lodgers: dict[int, Lodger] = {}
        self._here = set(own)
        """Checked, and claimed ever since."""
        self._retry_at: dict[int, float] = {}

    def offer(self) -> list[KeptLodger]:
        return list(map(self._kept, self._lodgers.values()))

    def replace(self, lodgers: list[Lodger]) -> None:
        self._lodgers = {lodger.run.id: lodger for lodger in lodgers}
        self._retry_at = {run: at for run, at in self._retry_at.items() if run in self._lodgers}
        self._here &= self._own.union(*(lodger.blobs for lodger in lodgers))

    def ready(self, run: int, version: int) -> Lodger:
        lodger = self._lodgers.get(run)
        if not (lodger and lodger.version == version and lodger.blobs <= self._here):
            raise BarnraiseError(f"Version {version} of run {run} is not kept here.")
        return lodger

    def next_to_fetch(self) -> Lodger | None:
        now = time.monotonic()
        due = (lodger for run, lodger in self._lodgers.items() if self._retry_at.get(run, 0) <= now)
        return next((lodger for lodger in due if not lodger.blobs <= self._here), None)

    def fetch(self, lodger: Lodger, check: Callable[[], None]) -> None:
        """One that cannot be had is put off, and costs the host nothing else."""
        try:
            for blob in lodger.blobs - self._here:
                self._cache.fetch_beside(lodger.run.id, blob, self._here, check)
                self._here.add(blob)
        except YieldedError:
            raise
        except (BarnraiseError, OSError) as error:
            logger.info("Cannot keep the expert of run %d now: %s", lodger.run.id, error)
            self._retry_at[lodger.run.id] = time.monotonic() + _RETRY_SECONDS
        else:
            logger.info("Keeping version %d of run %d on disk", lodger.version, lodger.run.id)

    def _kept(self, lodger: Lodger) -> KeptLodger:
        kept = partial(KeptLodger, run=lodger.run.id, version=lodger.version)
        if lodger.blobs <= self._here:
            return kept(state="ready")
        return kept(state="stuck" if lodger.run.id in self._retry_at else "coming")

"""This module does the supervisor's part in holding a stage of a split model."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from barnraise.agent import orders
from barnraise.agent.cached_experts import CachedExperts
from barnraise.agent.errors import YieldedError
from barnraise.agent.folders import Slot
from barnraise.agent.status import Status
from barnraise.agent.transfers.cache import Cache
from barnraise.agent.transfers.peers import Peers
from barnraise.agent.transfers.uploader import Uploader
from barnraise.agent.workshop import Workshop
from barnraise.coordination.stage_memory import StageLoad
from barnraise.protocol import work
from barnraise.protocol.devices import Done
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.messages import Blob
from barnraise.protocol.stages import (
    MAX_PIPELINE,
    Chain,
    Holding,
    LinkMeasure,
    Pipeline,
    StageOffer,
    Wanted,
    Written,
)
from barnraise.protocol.wording import counted

_LINK_SECONDS, _NO_LINK_SECONDS = 600.0, 30.0
"""A link's measurement holds for this long, or for the shorter time if no link could be made."""
_FETCHING_SHARE, _LEAST_FETCHING_SECONDS = 0.25, 0.5
"""After an answer, cached experts are fetched for this share of the time that it took.

The second number is the least time that they get.
"""

logger = logging.getLogger(__name__)


class StageRunner:
    def __init__(
        self,
        slot: Slot,
        workshop: Workshop,
        cache: Cache,
        peers: Peers,
        uploader: Uploader,
        status: Status,
    ) -> None:
        self._scratch, self._workshop, self._cache = slot.scratch, workshop, cache
        self._peers, self._uploader, self._status = peers, uploader, status
        self._holding: Holding | None = None
        self._held_by: tuple[int | None, object] | None = None
        """The stage needs this training process and these links, and is lost without either."""
        self._staged: orders.Staged | None = None
        self._links: dict[UUID, tuple[LinkMeasure, float]] = {}
        self._finished: UUID | None = None
        self._cached_experts = CachedExperts(cache)

    @property
    def _is_held(self) -> bool:
        by = self._workshop.trainer.pid, self._peers.open_node
        return bool(self._holding) and self._held_by == by

    def offer(self) -> StageOffer | None:
        if self._peers.mode == "none" or self._status.polling:
            return None
        staged, now = self._staged, time.monotonic()
        held = self._is_held
        return StageOffer(
            holding=self._holding if held else None,
            key=staged.key if staged and held else None,
            operations_per_second=staged and staged.operations_per_second,
            links=[link for link, until in self._links.values() if until > now][-MAX_PIPELINE:],
            finished=self._finished,
            serves=self._peers.serves,
            cached_experts=self._cached_experts.offer() if held else [],
        )

    def forget(self) -> None:
        self._holding = None

    def take(self, posting: work.Posting, may_go_on: Callable[[], bool]) -> str | None:
        """Carry out a posting, and return what was done if that is worth a line on the display."""
        if posting.pieces:
            self._load(posting)
        if posting.mates:
            self._status.work("measuring its links to other devices")
            for link in self._peers.node().measure(
                posting.run.id, posting.mates, self._peers.check
            ):
                seconds = _LINK_SECONDS if link.bytes_per_second else _NO_LINK_SECONDS
                self._links.pop(link.peer, None)
                self._links[link.peer] = link, time.monotonic() + seconds
        if posting.cached_experts is not None:
            self._cached_experts.replace(posting.cached_experts)
        if posting.lease and posting.pipeline:
            return self._train(posting, posting.lease, posting.pipeline, may_go_on)
        return self._write(posting, posting.chain, may_go_on) if posting.chain else None

    def fetch_a_cached_expert(self, check: Callable[[], None]) -> bool:
        """Fetch the next cached expert, and return whether there was one to fetch.

        `check` raises when there is more pressing work.
        """
        if cached_expert := self._is_held and self._cached_experts.next_to_fetch():
            self._status.work(f"fetching the expert {cached_expert.run.name}")
            self._cached_experts.fetch(cached_expert, check)
        return bool(cached_expert)

    def testify(self, summons: work.Summons) -> None:
        self._status.work("handing in its pipeline's envelopes, for an audit")
        self._uploader.send_file(
            f"leases/{summons.lease}/dossier/", Done, self._dossier(summons.lease)
        )

    def _load(self, posting: work.Posting) -> None:
        run, span, pieces = posting.run, posting.span, posting.pieces
        assert pieces
        if not pieces.checkpoint and not (self.offer() or StageOffer()).holding:
            raise BarnraiseError("The stage that was held here is gone, and will be loaded again.")
        self._status.work(f"fetching {span} of version {posting.version}")
        self._holding, node = None, self._peers.node()
        self._cache.fetch_pieces(run.id, pieces.blobs, _own_bytes(posting))
        order = orders.TakeStage(
            posting=posting,
            blobs=self._cache.folder,
            scratch=self._scratch,
            hatch=node.open_hatch(run.id),
        )
        self._staged = self._workshop.trainer.on_stage(order)
        self._held_by = self._workshop.trainer.pid, node
        self._cached_experts = CachedExperts(self._cache, pieces.blobs)
        training = bool(posting.batch)
        self._holding = Holding(run=run.id, span=span, version=posting.version, training=training)
        logger.info("Holding %s of version %d of run %d", span, posting.version, run.id)

    def _train(
        self,
        posting: work.Posting,
        lease: work.Lease,
        pipeline: Pipeline,
        may_go_on: Callable[[], bool],
    ) -> str:
        run, span, status, outbox = posting.run, posting.span, self._status, self._uploader.outbox
        status.work(
            f"training {span} in round {lease.round}, with {len(pipeline.hands) - 1} others"
        )
        self._cache.fetch_pieces(run.id, lease.shards, _own_bytes(posting))
        load = StageLoad(run.blueprint, run.context, lease.batch, pipeline.bits)
        dossier = self._dossier(lease.id)
        room = Blob(hash=dossier.name, size=load.dossier_bytes(span.first, span.end, lease.steps))
        has_room = self._cache.claim_more([*lease.shards, room], _own_bytes(posting))

        def carry_on(progress: orders.Progress) -> bool:
            if progress.steps / lease.steps != status.lease_share:
                logger.info("Took step %d of round %d", progress.steps, lease.round)
            status.lease_share = progress.steps / lease.steps
            return may_go_on()

        order = orders.JoinPipeline(
            lease=lease,
            pipeline=pipeline,
            blobs=self._cache.folder,
            update=outbox.update,
            dossier=dossier if has_room else None,
        )
        self._finished = lease.id
        self._staged = done = self._workshop.trainer.on_stage(order, carry_on)
        status.lease_share = 0.0
        if trained := done.trained:
            passes = ",".join(map(str, done.passes))
            report = work.Report(start=lease.start.hash, passes=passes, **trained.model_dump())
            outbox.seal(lease.id, report, trained.unsaved)
        return f"round {lease.round}, {done.steps} steps of {span}, credit {status.credit_text}"

    def _write(self, posting: work.Posting, chain: Chain, may_go_on: Callable[[], bool]) -> str:
        self._status.work("answering a prompt")
        self._finished = chain.id

        def hand_in(progress: orders.Progress) -> bool:
            written = Written(first=progress.steps, tokens=progress.tokens)
            with suppress(BarnraiseError):  # The site then has the answer go on from what it has.
                return (
                    self._uploader.post(f"chains/{chain.id}/", Wanted, written).more and may_go_on()
                )
            return False

        is_own = self._holding and self._holding.run == posting.run.id
        cached_expert = (
            None if is_own else self._cached_experts.ready(posting.run.id, posting.version)
        )
        order, started = orders.Write(chain=chain, cached_expert=cached_expert), time.monotonic()
        done = self._workshop.trainer.on_stage(order, hand_in)
        self._fetch_for(_FETCHING_SHARE * (time.monotonic() - started))
        return f"wrote {counted(done.steps, 'token')} of an answer"

    def _fetch_for(self, seconds: float) -> None:
        """Spend about this long on fetching a cached expert.

        Otherwise a host that is never idle would get no cached experts.
        """
        deadline = time.monotonic() + max(seconds, _LEAST_FETCHING_SECONDS)

        def check() -> None:
            self._peers.check()
            if time.monotonic() > deadline:
                raise YieldedError("The download goes on later.")

        with suppress(YieldedError):
            self.fetch_a_cached_expert(check)

    def _dossier(self, lease: UUID) -> Path:
        """Return the path of the lease's dossier in the cache, which may drop it like any file."""
        return self._cache.folder / blob_of(b"dossier" + lease.bytes).hash


def _own_bytes(posting: work.Posting) -> int:
    """Return the room on disk for two versions of the stage and an update.

    A stage that only serves writes nothing.
    """
    if not posting.batch:
        return 0
    load, span = StageLoad(posting.run.blueprint, posting.run.context), posting.span
    return 8 * load.trained(span.first, span.end) + posting.run.blueprint.trained

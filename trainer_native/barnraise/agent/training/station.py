"""A station holds a device's stage of a split model. Only the training process may import this."""

import io
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from barnraise.agent import orders
from barnraise.agent.training.answering import Answerer
from barnraise.agent.training.hardware import release_memory
from barnraise.agent.training.stage_loading import load_stage, time_a_pass
from barnraise.codecs.frame import Frame, Shapes
from barnraise.coordination.memory import Fit
from barnraise.coordination.stage_memory import StageLoad
from barnraise.data.shards import read_ranges
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import save_weights
from barnraise.pipeline.examining import examine
from barnraise.pipeline.member import Duty
from barnraise.pipeline.pipelining import Desk, Pipelining
from barnraise.pipeline.post import HatchPost
from barnraise.pipeline.stage import Stage
from barnraise.protocol.limits import MAX_LOSS
from barnraise.protocol.work import Hardware, Posting
from barnraise.training.restoring import Summed

_REPORT_SECONDS = 0.25


@dataclass
class _Held:
    """This class holds a stage that trains, with all that its leases need."""

    posting: Posting
    stage: Stage
    load: StageLoad
    shapes: Shapes
    master: Path
    """This file holds the version's tensors, which stay on disk."""
    post: HatchPost


class Station:
    def __init__(self, hardware: Hardware, report: Callable[[orders.Progress], bool]) -> None:
        self._hardware, self._report = hardware, report
        self._key = Ed25519PrivateKey.generate()
        self._held: _Held | Answerer | None = None
        self._closing = ExitStack()
        self._operations_per_second = 1.0

    def work(self, order: orders.OnStage) -> orders.Reply:
        if isinstance(order, orders.Examine):
            return _examine(order)
        if isinstance(order, orders.TakeStage):
            self._take(order)
            return self._staged()
        if isinstance(order, orders.Write):
            assert isinstance(self._held, Answerer)
            return self._staged(steps=self._held.write(order, self._report))
        assert isinstance(self._held, _Held)
        return self._train(self._held, order)

    def leave(self) -> None:
        self._held = None
        self._closing.close()

    def _take(self, order: orders.TakeStage) -> None:
        posting, locate = order.posting, order.blobs.joinpath
        run, pieces = posting.run, posting.pieces
        assert pieces
        if not pieces.checkpoint:
            assert isinstance(self._held, _Held)
            _write_master(order, self._held.master)
            return
        self.leave()
        release_memory()
        load = StageLoad(run.blueprint, run.context, posting.batch)
        post = self._closing.enter_context(closing(HatchPost(order.hatch, load.envelope_bytes())))
        if not posting.batch:
            self._held = self._closing.enter_context(closing(Answerer(order, self._hardware, post)))
            self._operations_per_second = self._held.operations_per_second
            return
        master = _write_master(order, locate(pieces.checkpoint.hash))
        base = locate(pieces.base.hash) if pieces.base else None
        stage = load_stage(load, posting.span, base, master, self._hardware)
        self._operations_per_second = time_a_pass(stage, load)
        self._held = _Held(posting, stage, load, _shapes(posting.shapes), master, post)

    def _train(self, held: _Held, order: orders.JoinPipeline) -> orders.Staged:
        lease, pipeline, stage = order.lease, order.pipeline, held.stage
        me = [hand.device for hand in pipeline.hands].index(held.posting.device)
        duty = Duty(lease, pipeline, me, stage.architecture, held.shapes)
        rows, started = read_ranges(lease.data, order.blobs.joinpath), time.monotonic()
        report_at, wanted = 0.0, True

        def carry_on(steps: int) -> bool:
            nonlocal report_at, wanted
            if (now := time.monotonic()) >= report_at:
                report_at, wanted = (
                    now + _REPORT_SECONDS,
                    self._report(orders.Progress(steps=steps)),
                )
            return wanted and now < started + lease.seconds

        dossier = order.dossier.open("wb") if order.dossier else _Nowhere()
        try:
            pipelining = Pipelining(
                stage, duty, TensorFile(held.master), rows, Desk(held.post, self._key, dossier)
            )
            result, member = pipelining.run(carry_on), pipelining.member
        finally:
            with suppress(OSError):
                dossier.close()
        if member.passes_done and member.busy_seconds:
            operations = held.load.operations(stage.span.first, stage.span.end)
            done = operations * member.passes_done / duty.micro_batches
            self._operations_per_second = done / member.busy_seconds
        if not result:
            return self._staged(steps=member.steps)
        loss, seconds = min(max(result.loss, 0), MAX_LOSS), time.monotonic() - started
        trained = orders.Trained(steps=result.steps, loss=loss, seconds=seconds)
        try:
            order.update.write_bytes(result.update)
        except OSError:
            trained = trained.model_copy(update={"unsaved": result.update})
        return self._staged(steps=result.steps, trained=trained, passes=result.passes)

    def _staged(self, **more: object) -> orders.Staged:
        key, speed = self._key.public_key().public_bytes_raw().hex(), self._operations_per_second
        return orders.Staged.model_validate(
            {"key": key, "operations_per_second": min(max(speed, 1), 1e20), **more}
        )


class _Nowhere(io.BytesIO):
    def write(self, content: object, /) -> int:
        return 0


def _write_master(order: orders.TakeStage, source: Path) -> Path:
    """Write the weights of `source` with the order's patches applied, and return the new file."""
    pieces, shapes = order.posting.pieces, _shapes(order.posting.shapes)
    assert pieces
    before, master = TensorFile(source), order.scratch / "stage"
    patches = [Frame(order.blobs / patch.hash, shapes) for patch in pieces.patches]
    save_weights(Summed(before, patches), draft := master.with_suffix(".new"), before.shapes)
    return draft.replace(master)


def _examine(order: orders.Examine) -> orders.Examined:
    blueprint, pipeline, locate = order.run.blueprint, order.pipeline, order.blobs.joinpath
    shapes = _shapes(order.shapes)
    assert order.start.checkpoint
    patches = [Frame(locate(patch.hash), shapes) for patch in order.start.applied]
    start = Summed(TensorFile(locate(order.start.checkpoint.hash)), patches)
    base = TensorFile(locate(blueprint.base.hash)) if blueprint.base else None
    span = pipeline.spans[pipeline.hands[order.member].stage]
    stage = Stage(blueprint, span, base, start, Fit(pipeline.rows, checkpointing=True))
    duty = Duty(order.lease, pipeline, order.member, blueprint.architecture, shapes)
    rows = read_ranges(order.lease.data, locate)
    account = examine(stage, duty, start, rows, order.dossiers, order.update)
    return orders.Examined(distance=account.distance, complete=account.complete)


def _shapes(listed: dict[str, list[int]]) -> Shapes:
    return {name: tuple(shape) for name, shape in listed.items()}

"""A device's stage of a split model. For the training process only."""

import io
import math
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from barnraise.agent import orders
from barnraise.agent.hardware import free_bytes, release_memory
from barnraise.codecs.frame import Frame, Shapes
from barnraise.coordination.memory import Fit
from barnraise.coordination.stage_memory import StageLoad
from barnraise.data.shards import read_ranges
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import save_weights
from barnraise.pipeline.crewing import Crewing, Desk
from barnraise.pipeline.examining import examine
from barnraise.pipeline.member import Duty
from barnraise.pipeline.post import HatchPost
from barnraise.pipeline.serving import BrokenChainError, Host
from barnraise.pipeline.stage import Stage
from barnraise.protocol.limits import MAX_LOSS
from barnraise.protocol.work import Hardware, Posting
from barnraise.training.restoring import Summed

_REPORT_SECONDS, _TOKENS_SECONDS = 0.25, 0.1
_TRIAL_TOKENS = 64


@dataclass
class _Held:
    posting: Posting
    stage: Stage
    load: StageLoad
    shapes: Shapes
    master: Path
    """The version's tensors, which stay on disk."""
    post: HatchPost
    host: Host | None


class Station:
    def __init__(self, hardware: Hardware, report: Callable[[orders.Progress], bool]) -> None:
        self._hardware, self._report = hardware, report
        self._key = Ed25519PrivateKey.generate()
        self._held: _Held | None = None
        self._operations_per_second = 1.0

    def work(self, order: orders.OnStage) -> orders.Reply:
        if isinstance(order, orders.Examine):
            return _examine(order)
        if isinstance(order, orders.TakeStage):
            self._take(order)
            return self._staged()
        assert self._held
        if isinstance(order, orders.Write):
            return self._write(self._held, order)
        return self._train(self._held, order)

    def leave(self) -> None:
        held, self._held = self._held, None
        if held:
            if held.host:
                held.host.close()
            held.post.close()

    def _take(self, order: orders.TakeStage) -> None:
        posting, held, locate = order.posting, self._held, order.blobs.joinpath
        pieces, shapes = posting.pieces, _shapes(posting.shapes)
        assert pieces
        if pieces.checkpoint:
            source, held = locate(pieces.checkpoint.hash), None
            self.leave()
            release_memory()
        else:
            assert held
            source = held.master
        before, master = TensorFile(source), order.scratch / "stage"
        patches = [Frame(locate(patch.hash), shapes) for patch in pieces.patches]
        save_weights(Summed(before, patches), draft := master.with_suffix(".new"), before.shapes)
        draft.replace(master)
        if held:
            return
        run, span = posting.run, posting.span
        load = StageLoad(run.blueprint, run.context, posting.batch)
        fit = load.fit_into(span.first, span.end, free_bytes(self._hardware))
        base = TensorFile(locate(pieces.base.hash)) if pieces.base else None
        stage = Stage(run.blueprint, span, base, TensorFile(master), fit)
        stage.model.to(self._hardware.kind)
        self._operations_per_second = _time_a_pass(stage, load)
        post = HatchPost(order.hatch, load.letter_bytes())
        host = None if posting.batch else Host(stage, posting.device, post, load.window)
        self._held = _Held(posting, stage, load, shapes, master, post, host)

    def _train(self, held: _Held, order: orders.JoinCrew) -> orders.Staged:
        lease, crew, stage = order.lease, order.crew, held.stage
        me = [hand.device for hand in crew.hands].index(held.posting.device)
        duty = Duty(lease, crew, me, stage.architecture, held.shapes)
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
            crewing = Crewing(
                stage, duty, TensorFile(held.master), rows, Desk(held.post, self._key, dossier)
            )
            result, member = crewing.run(carry_on), crewing.member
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

    def _write(self, held: _Held, order: orders.Write) -> orders.Staged:
        assert held.host
        first, report_at, fresh = len(order.chain.tokens), 0.0, list[int]()
        with suppress(BrokenChainError), closing(held.host.write(order.chain)) as tokens:
            for token in tokens:
                fresh.append(token)
                if (now := time.monotonic()) >= report_at:
                    wanted = self._report(orders.Progress(steps=first, tokens=fresh))
                    first, fresh = first + len(fresh), []
                    # A site that is slow to answer gets longer batches.
                    report_at = time.monotonic() + max(
                        _TOKENS_SECONDS, 4 * (time.monotonic() - now)
                    )
                    if not wanted:
                        break
        if fresh:
            self._report(orders.Progress(steps=first, tokens=fresh))
        return self._staged(steps=first + len(fresh) - len(order.chain.tokens))

    def _staged(self, **more: object) -> orders.Staged:
        key, speed = self._key.public_key().public_bytes_raw().hex(), self._operations_per_second
        return orders.Staged.model_validate(
            {"key": key, "operations_per_second": min(max(speed, 1), 1e20), **more}
        )


class _Nowhere(io.BytesIO):
    def write(self, content: object, /) -> int:
        return 0


def _time_a_pass(stage: Stage, load: StageLoad) -> float:
    """Operations a second, until real work has measured them."""
    count, device, seconds = min(_TRIAL_TOKENS, load.context), stage.model.device, math.inf
    inputs = {"input_ids": torch.zeros(1, count, dtype=torch.long, device=device)}
    before = torch.ones(1, count, stage.architecture.width, device=device)
    for _ in range(2):
        started = time.perf_counter()
        with torch.no_grad():
            stage.states_after(inputs, None if stage.is_first else before).sum().item()
        seconds = min(seconds, time.perf_counter() - started)
    layers = stage.span.end - stage.span.first
    return 2 * count * layers * stage.architecture.layer_parameters / seconds


def _examine(order: orders.Examine) -> orders.Examined:
    blueprint, crew, locate = order.run.blueprint, order.crew, order.blobs.joinpath
    shapes = _shapes(order.shapes)
    assert order.start.checkpoint
    patches = [Frame(locate(patch.hash), shapes) for patch in order.start.applied]
    start = Summed(TensorFile(locate(order.start.checkpoint.hash)), patches)
    base = TensorFile(locate(blueprint.base.hash)) if blueprint.base else None
    span = crew.spans[crew.hands[order.member].stage]
    stage = Stage(blueprint, span, base, start, Fit(crew.rows, checkpointing=True))
    duty = Duty(order.lease, crew, order.member, blueprint.architecture, shapes)
    rows = read_ranges(order.lease.data, locate)
    account = examine(stage, duty, start, rows, order.dossiers, order.update)
    return orders.Examined(distance=account.distance, complete=account.complete)


def _shapes(listed: dict[str, list[int]]) -> Shapes:
    return {name: tuple(shape) for name, shape in listed.items()}

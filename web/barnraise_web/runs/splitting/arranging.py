"""This module keeps a pipeline, or a model's hosts, laid out and loaded.

Callers must hold the run's lock, except where a function says otherwise.
"""

from barnraise.coordination.layouts import USUAL_OPERATIONS_PER_SECOND, Helper, Layout, Planner
from barnraise.coordination.memory import RUNTIME_BYTES
from barnraise.coordination.stage_memory import StageLoad
from barnraise.protocol import work
from barnraise.protocol.sockets import Wake
from barnraise.protocol.stages import Holding, Pieces, Span, StageOffer
from barnraise_web.accounts.models import Device
from barnraise_web.infra import events
from barnraise_web.runs.models import Placement, Run, Version
from barnraise_web.runs.selectors.versions import route_to_head
from barnraise_web.runs.services.locking import announce, locked
from barnraise_web.runs.splitting.pieces import piece_of
from barnraise_web.runs.splitting.selectors import present_placements, stages_of

_CUTTING_SECONDS = 2.0


def helper_in(device: Device, request: work.WorkRequest) -> Helper:
    memory, allowance = request.hardware.memory_bytes, request.allowance
    if allowance.memory_bytes is not None:
        memory = max(min(memory, allowance.memory_bytes - RUNTIME_BYTES), 0)
    disk = float("inf") if allowance.disk_bytes is None else allowance.disk_bytes
    return Helper(str(device.pk), memory, disk)


def enlist(run: Run, device: Device, request: work.WorkRequest, pipeline: int | None) -> None:
    """Record what the device offers now. It counts as busy until it is found ready."""
    offer, before = request.stage, Placement.objects.filter(device=device).first()
    assert offer
    placement = Placement(device=device, run=run, pipeline=pipeline, offer_data={})
    if before and (before.run_id, before.pipeline) == (run.pk, pipeline):
        placement = before
    terms = helper_in(device, request).memory_bytes, request.allowance.disk_bytes, _reach(offer)
    if placement is not before or terms != (
        before.memory_bytes,
        before.disk_bytes,
        _reach(before.offer),
    ):
        placement.stale = True
    placement.memory_bytes, placement.disk_bytes, _ = terms
    placement.offer_data = offer.model_dump(mode="json")
    placement.save()


def drop_stage(device: Device) -> None:
    """Take the device out of its stage, and wake the others of its layout.

    This function takes the run's lock itself.
    """
    for placement in Placement.objects.filter(device=device):
        with locked(placement.run_id) as run:
            placement.delete()
            others = run.placements.filter(pipeline=placement.pipeline)
            others.update(stale=True)
            events.tell(map(events.device_group, others.values_list("pk", flat=True)), Wake())


def arrange(run: Run, load: StageLoad, pipeline: int | None) -> list[Placement]:
    """Change the layout if that is called for, and return the placements that are present."""
    present = list(present_placements(run.pk).filter(pipeline=pipeline).order_by("pk"))
    absent = run.placements.filter(pipeline=pipeline).exclude(pk__in=[p.pk for p in present])
    if not (absent.delete()[0] or any(placement.stale for placement in present)):
        return present
    planner = Planner(load, [_helper(placement) for placement in present])
    stages = stages_of(present)
    current = Layout(
        (0, *(stage.span.end for stage in stages)),
        tuple(tuple(str(placement.pk) for placement in stage.placements) for stage in stages),
    )
    layout = planner.plan(current if stages else None)
    fallbacks = planner.fallbacks(layout) if layout else {}
    moved = []
    for placement in present:
        span, name = placement.span, str(placement.pk)
        if layout:
            placement.cuts, placement.stage = list(layout.cuts), layout.places.get(name)
        placement.stale, placement.is_vital = False, name in fallbacks and not fallbacks[name]
        if placement.span != span:
            placement.ready_at = None
            moved.append(events.device_group(placement.pk))
    if not layout and stages and all(stage.placements for stage in stages):
        for placement in present:  # They fill its stages, and yet it does not work.
            placement.stage = placement.ready_at = None
    Placement.objects.bulk_update(present, ["cuts", "stage", "stale", "is_vital", "ready_at"])
    events.tell(moved, Wake())
    announce(run)
    return present


def posting_for(run: Run, placement: Placement, version: Version) -> work.Posting:
    """Return a posting with nothing to do, for a device that has a stage."""
    assert placement.span
    return work.Posting(
        run=run.brief,
        device=placement.pk,
        span=placement.span,
        version=version.number,
        batch=0 if placement.pipeline is None else run.plan.batch,
    )


def whole_of(run: Run) -> Span:
    """Return the span of all the model's layers.

    Only a host can have that span, as a pipeline has two stages or more.
    """
    return Span(first=0, end=run.plan.architecture.layers)


def holds(placement: Placement, version: Version) -> bool:
    span, training = placement.span, placement.pipeline is not None
    held = span and Holding(
        run=version.run_id, span=span, version=version.number, training=training
    )
    return bool(held and placement.offer.holding == held and placement.offer.key)


def preparation_for(
    run: Run, placement: Placement, others: list[Placement], version: Version
) -> work.Posting | work.Wait | None:
    """Return what a device must do before it is ready, or None if it is ready.

    The device must load its stage, and then measure its links.
    """
    posting = posting_for(run, placement, version)
    if not holds(placement, version):
        if not (pieces := _pieces_for(run, placement, posting.span, version)):
            return work.Wait(reason="the site is cutting out its stage", seconds=_CUTTING_SECONDS)
        return posting.model_copy(update={"pieces": pieces, "shapes": run.shapes})
    measured = {placement.pk, *(link.peer for link in placement.offer.links)}
    mates = [other.pk for other in others if other.pk not in measured and _listens(other)]
    return posting.model_copy(update={"mates": mates}) if mates else None


def _pieces_for(run: Run, placement: Placement, span: Span, version: Version) -> Pieces | None:
    """Return the files that the device needs for its stage, or None while any is yet to be cut."""
    if span == whole_of(run):
        return Pieces(base=run.plan.blueprint.base, checkpoint=version.weights)
    route = [work.Hop(kind="checkpoint", blob=version.weights, version=version.name)]
    if placement.pipeline is not None:
        held = placement.offer.holding
        same = held and (held.run, held.span, held.training) == (run.pk, span, True)
        route = route_to_head(
            run, held.version if held and same and held.version < version.number else None
        )
    whole = route[0].blob if route[0].kind == "checkpoint" else None
    base = run.plan.blueprint.base if whole else None
    cut = [source and piece_of(run, source, span, is_patch=False) for source in (base, whole)]
    patches = [piece_of(run, hop.blob, span, is_patch=True) for hop in route if hop.kind == "patch"]
    if not all(piece.hash for piece in (*cut, *patches) if piece):
        return None
    base_blob, checkpoint = (piece.blob if piece else None for piece in cut)
    return Pieces(base=base_blob, checkpoint=checkpoint, patches=[piece.blob for piece in patches])


def _listens(placement: Placement) -> bool:
    held = placement.offer.holding
    return bool(placement.span and held and held.run == placement.run_id)


def _helper(placement: Placement) -> Helper:
    offer = placement.offer
    return Helper(
        str(placement.pk),
        placement.memory_bytes,
        float("inf") if placement.disk_bytes is None else placement.disk_bytes,
        offer.operations_per_second or USUAL_OPERATIONS_PER_SECOND,
        {str(each.peer): (each.round_trip_seconds, each.bytes_per_second) for each in offer.links},
    )


def _reach(offer: StageOffer) -> set[tuple[object, bool]]:
    return {(link.peer, bool(link.bytes_per_second)) for link in offer.links}

"""Accepting and crediting an update, or refusing it."""

from barnraise.codecs.frame import Frame
from barnraise.coordination.schedule import summed_rates
from barnraise.coordination.states import UpdateState
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.sockets import Verdict
from barnraise.training.screening import screen_update
from barnraise_web.credit.selectors import credit_of
from barnraise_web.credit.services import award
from barnraise_web.infra import events, jobs
from barnraise_web.runs.models import Update
from barnraise_web.runs.services import updates
from barnraise_web.runs.services.locking import locked


@jobs.handler("screen", at_once=2)
def screen(update_id: str) -> None:
    update = Update.objects.select_related("run", "lease__device", "lease__round").get(pk=update_id)
    refusal = _objection(update)
    with locked(update.run_id) as run:
        if not run.updates.filter(pk=update.pk, state=UpdateState.RECEIVED).exists():
            return
        if refusal:
            updates.refuse(run, update, refusal)
        else:
            updates.accept(run, update)
            award(update)
        device = update.lease.device
        verdict = Verdict(
            lease=update.lease_id, refusal=update.refusal, credit=credit_of(device.owner_id)
        )
        events.tell([events.device_group(device.pk)], verdict)


def _objection(update: Update) -> RefusedError | None:
    run, terms = update.run, update.lease.terms
    shapes = {name: tuple(shape) for name, shape in run.shapes.items()}
    reach = summed_rates(run.plan, terms, update.own_steps)
    try:
        with run.store.path(update.hash).open("rb") as file:
            screen_update(Frame(file, shapes), shapes, run.hidden_matrices, terms, reach)
    except RefusedError as refusal:
        return refusal
    return None

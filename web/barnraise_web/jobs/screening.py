"""This module accepts and credits an update, or refuses it."""

from barnraise.codecs.frame import Frame
from barnraise.coordination.schedule import relative_length, summed_rates
from barnraise.coordination.states import UpdateState
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.sockets import Screened
from barnraise.training.screening import screen_update
from barnraise_web.audits.selectors import bans_on, reaching, standing_bans
from barnraise_web.audits.services.drawing import draw_for
from barnraise_web.credit.selectors import credit_of
from barnraise_web.credit.services import award_lease
from barnraise_web.infra import events, jobs
from barnraise_web.runs.models import Update
from barnraise_web.runs.selectors.pipelines import shares_of
from barnraise_web.runs.services import updates
from barnraise_web.runs.services.locking import locked


@jobs.handler("screen", at_once=2)
def screen(update_id: str) -> None:
    update = Update.objects.select_related(
        "run__project", "lease__device__owner", "lease__round"
    ).get(pk=update_id)
    result, authors = _length_or_refusal(update), shares_of(update.lease)
    with locked(update.run_id) as run:
        if not run.updates.filter(pk=update.pk, state=UpdateState.RECEIVED).exists():
            return
        bans = (bans_on(author).filter(reaching(run)).first() for author in authors)
        if ban := next(filter(None, bans), None):
            result = RefusedError(Code.BANNED, str(ban))
        if isinstance(result, RefusedError):
            updates.refuse(run, update, result)
        else:
            updates.accept(run, update, result, standing_bans().filter(audit__run=run).exists())
            award_lease(update)
        if run.plan.audited and not ban:
            draw_for(run, update)
        for device in authors:
            credit = credit_of(device.owner_id)
            news = Screened(lease=update.lease_id, refusal=update.refusal, credit=credit)
            events.tell([events.device_group(device.pk)], news)


def _length_or_refusal(update: Update) -> float | RefusedError:
    if update.unreplayable:
        return RefusedError(Code.NOT_FOUND, "The site's storage lost this update.")
    run, terms, shapes = update.run, update.lease.terms, update.run.tensor_shapes
    reach = summed_rates(run.plan, terms, update.own_steps)
    try:
        frame = Frame(run.store.path(update.hash), shapes)
        size = screen_update(frame, shapes, run.hidden_matrices, terms, reach)
    except RefusedError as refusal:
        return refusal
    return relative_length(terms, update.own_steps, size)

"""This module checks a sample of served answers against the whole model, and has all paid for."""

import random
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from barnraise.agent import orders
from barnraise.coordination.verdicts import is_sound_answer
from barnraise_web.inference.serving.models import Answer, CachedExpert, Strike
from barnraise_web.inference.serving.paying import settle
from barnraise_web.infra import jobs
from barnraise_web.jobs.process import PLAYGROUND
from barnraise_web.projects.oversight import log

_STRIKE = timedelta(hours=24)


def _pay_unchecked(answer_id: str) -> None:
    for part in _unpaid_parts(answer_id):
        settle(part, is_sound=True)


@jobs.handler("pay", at_once=1, give_up=_pay_unchecked)
def pay(answer_id: str) -> None:
    """Check the answer if it is drawn for a check, and then settle each of its parts.

    If one part fails, all are free, but only that part's devices get a strike.
    """
    parts, drawn = _unpaid_parts(answer_id), random.random() < settings.ANSWERS_CHECKED
    failed = [p for p in parts if drawn and p.written and not is_sound_answer(_regrets(p))]
    for part in parts:
        with transaction.atomic():
            settle(part, is_sound=not failed)
            if part in failed:
                _strike(part)


def _unpaid_parts(answer_id: str) -> list[Answer]:
    """Return the answer's unpaid parts, in the order in which they were written.

    What other models wrote before it fell back comes first. The answer itself, which holds the
    deposit, is last.
    """
    parts = Answer.objects.filter(Q(pk=answer_id) | Q(part_of=answer_id), state=Answer.State.ENDED)
    return list(parts.select_related("run", "version").order_by("inherited"))


def _strike(answer: Answer) -> None:
    until, run = timezone.now() + _STRIKE, answer.run
    Strike.objects.bulk_create(Strike(device_id=key, until=until) for key in answer.work)
    run.placements.filter(pipeline=None, device__in=answer.work).delete()
    CachedExpert.objects.filter(host__in=answer.work).delete()
    run.placements.filter(pipeline=None).update(stale=True)
    words = f"An answer failed its check. Its {len(answer.work)} devices rest for a day."
    log(None, words, run.project, run.pk)


def _regrets(answer: Answer) -> list[float]:
    run, weights = answer.run, answer.version.weights
    order = orders.CheckAnswer(
        run=run.brief,
        weights=weights,
        blobs=run.store.local(blob.hash for blob in (weights, *run.brief.blobs)),
        tokens=answer.prompt + answer.tokens,
        first=len(answer.prompt) + answer.inherited,
        drawing=answer.drawing,
    )
    with PLAYGROUND.borrowed() as trainer:
        return trainer.check_answer(order)

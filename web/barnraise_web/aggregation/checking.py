"""Checking a sample of served answers against the whole model, and then having them paid for."""

import random
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from barnraise.agent import orders
from barnraise.coordination.verdicts import is_sound_answer
from barnraise_web.aggregation.process import PLAYGROUND
from barnraise_web.infra import jobs
from barnraise_web.projects.oversight import log
from barnraise_web.serving.models import Answer, Lodger, Strike
from barnraise_web.serving.paying import settle

_STRIKE = timedelta(hours=24)


def _pay_unchecked(answer_id: str) -> None:
    settle(Answer.objects.get(pk=answer_id), is_sound=True)


@jobs.handler("pay", at_once=1, give_up=_pay_unchecked)
def pay(answer_id: str) -> None:
    answer = Answer.objects.select_related("run", "version").get(pk=answer_id)
    if answer.state != Answer.State.ENDED:
        return
    drawn = len(answer.tokens) > answer.inherited and random.random() < settings.ANSWERS_CHECKED
    is_sound = not drawn or is_sound_answer(_regrets(answer))
    with transaction.atomic():
        settle(answer, is_sound)
        if not is_sound:
            until, run = timezone.now() + _STRIKE, answer.run
            Strike.objects.bulk_create(Strike(device_id=key, until=until) for key in answer.work)
            run.placements.filter(crew=None, device__in=answer.work).delete()
            Lodger.objects.filter(host__in=answer.work).delete()
            run.placements.filter(crew=None).update(stale=True)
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

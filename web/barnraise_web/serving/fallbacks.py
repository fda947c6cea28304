"""An answer whose expert has lost its last device goes on with the nearest model above it."""

from django.db.models import QuerySet
from django.utils import timezone

from barnraise_web.infra import events
from barnraise_web.runs.models import Question
from barnraise_web.runs.services.locking import locked
from barnraise_web.serving.answers import is_full, route
from barnraise_web.serving.hosting import note_demand
from barnraise_web.serving.models import Answer, Service
from barnraise_web.serving.selectors import why_unready


def fall_back() -> None:
    for service in Service.objects.filter(run__in=_stranded().values("run")):
        if why_unready(service):
            for answer in _stranded().filter(run=service.run_id).order_by("created_at"):
                if heir := _heir_to(answer):
                    _hand_over(answer, service, heir)


def _stranded() -> QuerySet[Answer]:
    return Answer.objects.filter(state=Answer.State.WRITING, chain=None).exclude(fallbacks=[])


def _heir_to(answer: Answer) -> Service | None:
    served = {s.version_id: s for s in Service.objects.filter(version__in=answer.fallbacks)}
    above = (served[version] for version in answer.fallbacks if version in served)
    return next((s for s in above if _room_in(s, answer) > 0 and not why_unready(s)), None)


def _room_in(service: Service, answer: Answer) -> int:
    """For further tokens. An expert's context can be longer than its parent's."""
    return service.load.window - len(answer.prompt) - len(answer.tokens)


def _hand_over(seen: Answer, away: Service, heir: Service) -> None:
    """Whoever locks several runs of a tree locks its base first."""
    with locked(away.base_id), locked(away.run_id), locked(heir.run_id) as run:
        answer = _stranded().filter(pk=seen.pk, run=away.run_id).first()
        is_served = Service.objects.filter(run=run, version=heir.version_id).exists()
        if not (answer and is_served and _room_in(heir, answer) > 0) or is_full(run):
            return
        answer.run, answer.version_id, answer.moved_at = run, heir.version_id, timezone.now()
        answer.fallbacks = answer.fallbacks[answer.fallbacks.index(heir.version_id) + 1 :]
        answer.most_tokens = min(answer.most_tokens, len(answer.tokens) + _room_in(heir, answer))
        # The heir's check cannot cover these tokens, so whoever wrote them is not paid.
        answer.inherited, answer.work = len(answer.tokens), {}
        answer.save()
        Question.objects.filter(served=answer).update(version=heir.version_id)
        note_demand(heir)
        route(run, heir)
        events.changed(events.run_group(away.run_id))

"""An answer whose expert has lost its last device goes on with the nearest model above it."""

from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from barnraise_web.inference.experts.selectors import Branches, visible_trees
from barnraise_web.inference.serving.answers import is_full, route
from barnraise_web.inference.serving.hosting import note_demand
from barnraise_web.inference.serving.models import Answer, Service
from barnraise_web.inference.serving.selectors import why_unready
from barnraise_web.infra import chores, events
from barnraise_web.runs.models import Question, Run
from barnraise_web.runs.selectors.access import least_open
from barnraise_web.runs.services.locking import locked

_GRACE = timedelta(seconds=5)
"""An answer waits this long after its last token, in case its host is only reconnecting."""


def fall_back() -> float | None:
    if not _movable().exists():
        return None
    for away in Service.objects.filter(run__in=_stranded().values("run")).exclude(expert_of=None):
        if why_unready(away):
            for answer in _stranded().filter(run=away.run_id).order_by("created_at"):
                if heir := _heir_to(answer, away):
                    _hand_over(answer, away, heir)
    return chores.WATCH_SECONDS


def _movable() -> QuerySet[Answer]:
    return Answer.objects.filter(state=Answer.State.WRITING).exclude(fallbacks=[])


def _stranded() -> QuerySet[Answer]:
    return _movable().filter(chain=None, moved_at__lt=timezone.now() - _GRACE)


def _heir_to(answer: Answer, away: Service) -> Service | None:
    """Return the nearest service above `away` that can take the answer over, or None.

    Only models that the tree would still give the caller are considered.
    """
    if not (tree := visible_trees(answer.account).filter(pk=away.base_id).first()):
        return None
    in_use = {node.version for node in Branches(tree, answer.account).nodes}
    services = Service.objects.filter(version__in=in_use.intersection(answer.fallbacks))
    above = sorted(services, key=lambda service: answer.fallbacks.index(service.version_id))
    trusted = (s for s in above if not answer.tokens or _is_no_more_open(s.run, away.run))
    return next((service for service in trusted if _can_go_on(service, answer)), None)


def _is_no_more_open(heir: Run, away: Run) -> bool:
    """Return whether the heir's devices may read what the lost expert has written.

    A prompt may go anywhere in its tree, but a closed expert's words stay with its members.
    """
    if heir.project_id == away.project_id:
        return away.project.private or least_open([heir, away]) == heir.access
    return away.access == "open" and not away.project.private


def _can_go_on(heir: Service, answer: Answer) -> bool:
    return _room_in(heir, answer) > 0 and not is_full(heir.run) and not why_unready(heir)


def _room_in(service: Service, answer: Answer) -> int:
    """Return how many more tokens of the answer fit in the service's context.

    An expert's context can be longer than its parent's.
    """
    return service.load.window - len(answer.prompt) - len(answer.tokens)


def _hand_over(seen: Answer, away: Service, heir: Service) -> None:
    """Move a stranded answer to the heir, if the heir can still take it.

    Whoever locks several runs of a tree must lock its base first.
    """
    with locked(away.base_id), locked(away.run_id), locked(heir.run_id) as run:
        answer = _stranded().filter(pk=seen.pk, run=away.run_id).first()
        is_served = Service.objects.filter(run=run, version=heir.version_id).exists()
        if not (answer and is_served and _can_go_on(heir, answer) and why_unready(away)):
            return
        _set_aside(answer)
        answer.run, answer.version_id, answer.moved_at = run, heir.version_id, timezone.now()
        answer.fallbacks = answer.fallbacks[answer.fallbacks.index(heir.version_id) + 1 :]
        answer.most_tokens = min(answer.most_tokens, len(answer.tokens) + _room_in(heir, answer))
        answer.inherited, answer.work = len(answer.tokens), {}
        answer.save()
        Question.objects.filter(served=answer).update(version=heir.version_id)
        note_demand(heir)
        route(run, heir)
        events.changed(events.run_group(away.run_id))


def _set_aside(answer: Answer) -> None:
    """Keep what the answer's present model has written as an earlier part of the answer.

    Only the model that wrote some tokens can check them, and its people earn by them.
    """
    if answer.written:
        answer.earlier.create(
            run_id=answer.run_id,
            version_id=answer.version_id,
            account_id=answer.account_id,
            prompt=answer.prompt,
            tokens=answer.tokens,
            inherited=answer.inherited,
            most_tokens=len(answer.tokens),
            drawing_data=answer.drawing_data,
            deposit=0,
            state=Answer.State.ENDED,
            work=answer.work,
        )

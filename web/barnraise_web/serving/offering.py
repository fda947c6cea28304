"""A project offers a checkpoint to be served, or stops doing so."""

from collections.abc import Iterable

from django.conf import settings

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.sockets import Wake
from barnraise.protocol.statement import Contributor
from barnraise_web.accounts.models import User
from barnraise_web.infra import events
from barnraise_web.projects.oversight import log
from barnraise_web.projects.selectors import require_manager, require_may_add
from barnraise_web.runs.models import Run, Version
from barnraise_web.runs.services.locking import announce, locked
from barnraise_web.serving.answers import end
from barnraise_web.serving.models import Answer, Service

_NAMES_AT_ONCE = 5_000


def offer(user: User, checkpoint: Version, compressed: bool, people: list[Contributor]) -> Service:
    """In place of any other of its run's."""
    with locked(checkpoint.run_id) as run:
        require_may_add(user, run.project)
        if not settings.PEERS:
            raise RefusedError(
                Code.WRONG_STATE, "The operator has turned links between devices off."
            )
        if run.plan.blueprint.classifies:
            raise RefusedError(Code.INVALID, "Only language models can be served.")
        _end_answers(run)
        terms = {
            "version": checkpoint,
            "compressed": compressed,
            "shares": dict(_by_account(people)),
        }
        service, _ = Service.objects.update_or_create(run=run, defaults=terms)
        log(user, f"Offered {checkpoint} to be served.", run.project, run.pk)
        events.tell([events.ALL_DEVICES], Wake())
        announce(run)
        return service


def withdraw(user: User, run_id: int) -> None:
    with locked(run_id) as run:
        require_manager(user, run.project)
        if Service.objects.filter(run=run).delete()[0]:
            _end_answers(run)
            hosts = run.placements.filter(crew=None)
            events.tell(map(events.device_group, hosts.values_list("pk", flat=True)), Wake())
            hosts.delete()
            log(user, "Stopped serving the model.", run.project, run.pk)
            announce(run)


def _end_answers(run: Run) -> None:
    for answer in run.answers.filter(state=Answer.State.WRITING):
        end(answer, "failure")


def _by_account(people: list[Contributor]) -> Iterable[tuple[str, float]]:
    for first in range(0, len(people), _NAMES_AT_ONCE):
        shares = {person.account: person.share for person in people[first:][:_NAMES_AT_ONCE]}
        for key, name in User.objects.filter(shown_as__in=shares).values_list("pk", "shown_as"):
            yield str(key), shares[name]

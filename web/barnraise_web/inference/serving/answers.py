"""This module finds a chain for each answer, takes in its tokens, and replaces broken chains."""

import uuid
from collections.abc import Sequence
from datetime import datetime, timedelta
from uuid import UUID

from django.db.models import Exists, OuterRef
from django.utils import timezone

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.sockets import Wake
from barnraise.protocol.stages import Drawing, Written
from barnraise_web.accounts.models import Device, User
from barnraise_web.inference.serving import paying, texts
from barnraise_web.inference.serving.chains import Chains
from barnraise_web.inference.serving.models import Answer, FreeAnswer, Service, Strike
from barnraise_web.inference.serving.selectors import require_ready, welcome_devices, why_withheld
from barnraise_web.infra import chores, events, jobs
from barnraise_web.runs.models import Placement, Question, Run
from barnraise_web.runs.services.locking import locked
from barnraise_web.runs.splitting import arranging

MAX_WAITING = 20
FAILURE = "The devices that serve this model could not finish the answer. It has cost nothing."
_PATIENCE = timedelta(minutes=3)
"""An answer fails after this long without a new token."""
_MOST_CHAINS = 20
_LEEWAY, _REST = timedelta(minutes=1), timedelta(minutes=10)
_KEPT = timedelta(hours=1)


def ask(
    user: User,
    services: Sequence[Service],
    prompt: list[int],
    most_tokens: int | None,
    drawing: Drawing,
    question: Question | None = None,
) -> Answer:
    """Take a deposit, begin an answer to the prompt, and return the answer.

    The first of `services` writes it. The others stand in, in order, if that one goes away.
    """
    service, *above = services
    window = service.load.window
    if (room := window - len(prompt)) < 1:
        raise RefusedError(
            Code.TOO_LARGE,
            f"The prompt has {len(prompt):,} tokens, and with its answer may have {window:,}.",
        )
    most_tokens = min(most_tokens or room, room)
    with locked(service.run_id) as run:
        require_ready(service)
        if is_full(run):
            raise RefusedError(Code.RATE_LIMITED, "The model is busy. Try again in a minute.")
        answer_id, price = uuid.uuid4(), paying.price_of(run, len(prompt) + most_tokens)
        deposit = paying.take_deposit(user, answer_id, price, [each.run for each in services])
        answer = run.answers.create(
            pk=answer_id,
            version=service.version,
            fallbacks=[each.version_id for each in above],
            account=user,
            question=question,
            prompt=prompt,
            most_tokens=most_tokens,
            stops=list(run.preparation.voice.stops),
            drawing_data=drawing.model_dump(),
            deposit=deposit,
        )
        route(run, service)
        chores.call(keep_answering.__name__, chores.WATCH_SECONDS)
        if above:
            chores.call("fall_back", chores.WATCH_SECONDS)
        return answer


def is_full(run: Run) -> bool:
    return run.answers.filter(state=Answer.State.WRITING).count() >= MAX_WAITING


def route(run: Run, service: Service) -> list[Placement]:
    """Give a chain to each of the run's answers that lacks one, and return the hosts.

    The caller must hold the run's lock.
    """
    welcome = welcome_devices(run).filter(pk=OuterRef("device"))
    run.placements.filter(~Exists(welcome), pipeline=None).delete()
    hosts = arranging.arrange(run, service.load, None)
    if answers := list(run.answers.filter(state=Answer.State.WRITING).order_by("created_at")):
        _give_chains(answers, Chains(service, hosts))
    return hosts


def _give_chains(answers: list[Answer], chains: Chains) -> None:
    for answer in [answer for answer in answers if not chains.keep(answer)]:
        if answer.chains >= _MOST_CHAINS:
            end(answer, "failure")
        elif path := chains.take():
            answer.chain, answer.path, answer.chained_at = uuid.uuid4(), path, timezone.now()
            answer.chains += 1
            answer.save(update_fields=["chain", "path", "chained_at", "chains"])
            events.tell([events.device_group(answer.devices[0])], Wake())
        elif answer.chain:
            Answer.objects.filter(pk=answer.pk).update(chain=None)


def take_tokens(device: Device, chain: UUID, written: Written) -> bool:
    """Add a chain's new tokens to its answer, and return whether the chain should go on.

    Sending the same tokens again changes nothing.
    """
    found = Answer.objects.filter(chain=chain, state=Answer.State.WRITING)
    if not (run_id := found.values_list("run", flat=True).first()):
        return False
    with locked(run_id):
        if not (answer := found.first()) or answer.devices[0] != str(device.pk):
            return False
        known = len(answer.prompt) + len(answer.tokens) - written.first
        if known < 0 or any(token >= answer.drawing.vocabulary for token in written.tokens):
            raise RefusedError(Code.INVALID, "These tokens do not go on from those before.")
        stops, before = answer.stops, len(answer.tokens)
        for token in written.tokens[known:][: answer.most_tokens - before]:
            if not (answer.tokens and answer.tokens[-1] in stops):
                answer.tokens.append(token)
        if len(answer.tokens) == before:
            return True
        count = len(answer.tokens) - before + len(answer.prompt) * (not before)
        for host, operations in answer.path:
            answer.work[host] = answer.work.get(host, 0) + count * operations
        answer.moved_at = timezone.now()
        answer.save(update_fields=["tokens", "work", "moved_at"])
        if answer.tokens[-1] in stops:
            end(answer, "stop")
        elif len(answer.tokens) == answer.most_tokens:
            end(answer, "length")
        else:
            _show(answer)
        return answer.state == Answer.State.WRITING


def stop(answer_id: UUID) -> None:
    """End an answer whose caller has had enough, or has gone. What was written is paid for."""
    writing = Answer.objects.filter(pk=answer_id, state=Answer.State.WRITING)
    while run_id := writing.values_list("run", flat=True).first():  # It may fall back meanwhile.
        with locked(run_id) as run:
            for answer in writing.filter(run=run):
                end(answer, "stop")


def end(answer: Answer, ending: str) -> None:
    """End the answer, and order its payment. The caller must hold the run's lock."""
    answer.state, answer.ending = Answer.State.ENDED, ending
    answer.save(update_fields=["state", "ending"])
    _show(answer)
    jobs.enqueue("pay", answer.pk)


def keep_answering() -> float | None:
    since = timezone.now() - _PATIENCE
    writing, silent = Answer.objects.filter(state=Answer.State.WRITING), set[str]()
    busy = set(writing.values_list("run", flat=True))
    for run_id in busy:
        with locked(run_id) as run:
            for answer in writing.filter(run=run, moved_at__lt=since):
                end(answer, "failure")
                if _was_stalled(answer, since):
                    silent.update(answer.devices)
            for service in Service.objects.filter(run=run):
                for answer in writing.filter(run=run) if why_withheld(service) else ():
                    end(answer, "failure")
                route(run, service)
    if silent:
        _rest(silent, since)
    return chores.WATCH_SECONDS if busy else None


def _was_stalled(answer: Answer, since: datetime) -> bool:
    """Return whether the answer's one device is to blame for its silence.

    The device must have had the answer for long enough, and not while the site was down.
    """
    is_fair = answer.chained_at < since + _LEEWAY and answer.moved_at > since - _LEEWAY
    return is_fair and bool(answer.chain) and len(answer.devices) == 1


def _rest(silent: set[str], since: datetime) -> None:
    """Keep silent devices from serving for a while, unless they were writing other answers.

    Their models then go to other devices.
    """
    moved = Answer.objects.filter(moved_at__gte=since).exclude(ending="failure")
    silent = silent.difference(*moved.values_list("work", flat=True))
    for device in Device.objects.filter(pk__in=silent):
        device.strikes.create(until=timezone.now() + _REST)
        arranging.drop_stage(device)


def forget_old_answers() -> None:
    now = timezone.now()
    Answer.objects.filter(state=Answer.State.PAID, moved_at__lt=now - _KEPT).delete()
    FreeAnswer.objects.filter(created_at__lt=now - paying.FREE_PERIOD).delete()
    Strike.objects.filter(until__lt=now).delete()


def _show(answer: Answer) -> None:
    if answer.question_id:
        Question.objects.filter(pk=answer.question_id).update(
            answer=texts.text_of(answer.run, answer.tokens).replace("\0", "\ufffd"),
            answered=answer.state != Answer.State.WRITING,
            problem=FAILURE if answer.ending == "failure" else "",
        )
        events.changed(events.run_group(answer.run_id))

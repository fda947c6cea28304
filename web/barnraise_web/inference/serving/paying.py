"""An answer's price goes from wallet to wallet. No credit is made, and no rank moves."""

import math
import random
from collections import Counter
from collections.abc import Iterable
from datetime import date, timedelta
from uuid import UUID

from django.db.models import Exists, F, OuterRef
from django.utils import timezone

from barnraise.coordination.credit import apportion, price_of_answer
from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import Device, User
from barnraise_web.audits.selectors import reaching, standing_bans
from barnraise_web.credit.models import Wallet
from barnraise_web.credit.spending import in_credit, put, require_may_spend
from barnraise_web.inference.serving.models import Answer, Fee, FreeAnswer, Service
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import Visitor, can_manage
from barnraise_web.runs.models import Run
from barnraise_web.runs.services.locking import locked

FREE_ANSWERS, FREE_PERIOD = 50, timedelta(hours=24)


def price_of(run: Run, tokens: int) -> int:
    return price_of_answer(run.plan.architecture.parameters, tokens)


def free_answers_left(visitor: Visitor, project: Project) -> int:
    """Return how many of the project's free answers the visitor can still ask for.

    They let those who train a model try it. Nobody earns by them, so they are few.
    """
    if not can_manage(visitor, project):
        return 0
    used = FreeAnswer.objects.filter(project=project, created_at__gt=timezone.now() - FREE_PERIOD)
    return max(FREE_ANSWERS - used.count(), 0)


def require_means(user: User, run: Run) -> None:
    """Refuse a user who has neither credit nor a free answer.

    Call this before the site spends any work on a prompt.
    """
    require_may_spend(user)
    if free_answers_left(user, run.project):
        return
    if not Wallet.objects.filter(account=user, millicredits__gt=0).exists():
        used = f"The project has had its {FREE_ANSWERS} free answers of the last 24 hours. "
        raise RefusedError(
            Code.NO_CREDIT,
            used * can_manage(user, run.project)
            + "Answers cost credit, and you can spend 0. Earn some by helping a run.",
        )


def take_deposit(user: User, answer_id: UUID, millicredits: int, runs: Iterable[Run]) -> int:
    """Take an answer's deposit from the user's wallet, and return the millicredits taken.

    Nothing is taken if one of the runs' projects has a free answer left. The caller must be in a
    transaction.
    """
    require_may_spend(user)
    for run in runs:
        if free_answers_left(user, run.project):
            FreeAnswer.objects.create(pk=answer_id, project=run.project)
            return 0
    wallet = Wallet.objects.filter(account=user)
    enough = wallet.filter(millicredits__gte=millicredits)
    if not enough.update(millicredits=F("millicredits") - millicredits):
        free = in_credit(max(sum(wallet.values_list("millicredits", flat=True)), 0))
        raise RefusedError(
            Code.NO_CREDIT,
            f"This answer may cost {in_credit(millicredits)} credit, and you can spend {free}. "
            "Ask for fewer tokens, or earn credit by helping a run.",
        )
    return millicredits


def settle(answer: Answer, is_sound: bool) -> None:
    """Pay an ended answer's fees, and return the rest of its deposit.

    An answer that failed, or failed its check, costs nothing.
    """
    with locked(answer.run_id) as run:
        ended = run.answers.filter(pk=answer.pk, state=Answer.State.ENDED)
        if not ended.update(state=Answer.State.PAID, moved_at=timezone.now()):
            return
        counts = is_sound and answer.written and (answer.part_of or answer).ending != "failure"
        if not counts:
            FreeAnswer.objects.filter(pk=answer.pk).delete()
        price = _price_of_its_own(run, answer) if counts and not answer.is_free else 0
        fees = _fees(run, answer, price) if price else {}
        wallets = Counter({answer.account_id: answer.deposit})
        for (account_id, kind), millicredits in fees.items():
            record_fee(run.pk, account_id, kind, millicredits, timezone.now().date())
            if account_id:
                wallets[account_id] += millicredits
            else:
                put(millicredits, project_id=run.project_id)
        for account_id, millicredits in sorted(wallets.items()):
            put(millicredits, account_id=account_id)


def return_deposits(run_id: int) -> None:
    """Give back the deposits of a run's unpaid answers, before they are erased with the run."""
    with locked(run_id) as run:
        run.answers.filter(state=Answer.State.WRITING).update(state=Answer.State.ENDED)
        for answer in run.answers.filter(state=Answer.State.ENDED):
            settle(answer, is_sound=False)


def _price_of_its_own(run: Run, answer: Answer) -> int:
    """Return this part's share of its answer's price.

    The parts of an answer that fell back share one price, by the tokens that each ran on.
    """
    whole = answer.part_of or answer
    parts = [part for part in (*whole.earlier.order_by("inherited"), whole) if part.written]
    lengths = {part.inherited: len(part.prompt) + len(part.tokens) for part in parts}
    price = price_of(run, max(lengths.values()))
    return apportion(price, lengths, offset=0.5).get(answer.inherited, 0)


def _fees(run: Run, answer: Answer, price: int) -> dict[tuple[int | None, str], int]:
    """Return the fees that make up an answer's price, by account and kind.

    Half goes to the devices' owners, and half to the model's contributors, or to the project if
    there are none.
    """
    served = Counter[int]()
    for device, owner in Device.objects.filter(pk__in=answer.work).values_list("pk", "owner"):
        served[owner] += answer.work[str(device)]
    service = Service.objects.filter(run=run, version=answer.version_id).first()
    shares = {int(key): share for key, share in (service.shares if service else {}).items()}
    cheats = standing_bans().filter(reaching(run), account=OuterRef("pk"), fraud=True)
    earning = User.objects.filter(~Exists(cheats), pk__in=shares, is_active=True)
    earning = earning.exclude(pk__in=run.barred.all())
    trained = {account: shares[account] for account in earning.values_list("pk", flat=True)}
    fees: dict[tuple[int | None, str], int] = {(answer.account_id, Fee.Kind.ASKED): -price}
    halves = (
        (Fee.Kind.SERVED, served, math.ceil(price / 2)),
        (Fee.Kind.TRAINED, trained, price // 2),
    )
    for kind, weights, amount in halves:
        parts = apportion(amount, weights, random.random())
        fees |= {(account, kind): part for account, part in parts.items()}
        if not parts:
            fees[None, kind] = amount
    return fees


def record_fee(
    run_id: int | None, account_id: int | None, kind: str, millicredits: int, day: date
) -> None:
    key = {"run_id": run_id, "account_id": account_id, "kind": kind, "day": day}
    first = Fee.objects.filter(**key).values("pk")[:1]  # Deleted runs leave several with one key.
    if not Fee.objects.filter(pk__in=first).update(millicredits=F("millicredits") + millicredits):
        Fee.objects.create(millicredits=millicredits, **key)

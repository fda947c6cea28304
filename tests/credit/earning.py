"""Credit that is granted without any training, and what must be true of all its sums."""

from collections import Counter, defaultdict
from datetime import timedelta

from django.utils import timezone

from barnraise_web.credit import scoring, services
from barnraise_web.credit.models import Award, Balance, Priority, Score, Spending, Wallet
from tests.trust.cast import check_ledger


def earn(run, account, credit, days_ago=0, settled=True, team=None):
    when = timezone.now() - timedelta(days=days_ago)
    award = services.grant(
        run, account.pk, Award.Kind.LEASE, round(1_000 * credit), created_at=when, team=team
    )
    awards = Award.objects.filter(pk=award.pk)
    if settled:
        services.settle(awards)
    scoring.fold_ledger()
    return awards


def check_sums():
    """Works the site's scores and the wallets out afresh from the awards."""
    check_ledger()
    scoring.fold_ledger()
    expected = defaultdict(Counter)
    for award in Award.objects.filter(balance__site_wide=True, balance__private=False, void=False):
        day = award.created_at.date()
        monday = day.fromisocalendar(*day.isocalendar()[:2], 1)
        starts = {"day": day, "week": monday, "month": day.replace(day=1), "all": None}
        project = award.balance.project_id if award.kind in ("lease", "audit") else None
        whose = {"people": award.balance.account_id, "teams": award.team_id, "projects": project}
        for board, subject in whose.items():
            for when in starts.items() if subject else ():
                expected[board, subject, *when].update(dict(enumerate(award.worth)))
    stored = {
        (s.board, s.subject, s.period, None if s.period == "all" else s.start): Counter(
            dict(enumerate((s.millicredits, s.held, s.tokens)))
        )
        for s in Score.objects.filter(board__in=["people", "teams", "projects"])
    }
    assert all(stored.get(key, Counter()) == expected[key] for key in {*stored, *expected})

    free = Counter()
    for balance in Balance.objects.filter(site_wide=True):
        free[balance.account_id] += balance.millicredits - balance.held
    for payment in Spending.objects.exclude(kind="project_priority"):
        free[payment.account_id] -= payment.millicredits
    wallets = Wallet.objects.filter(project=None).values_list("account", "millicredits")
    assert Counter(dict(wallets)) == free
    kept = [*Wallet.objects.filter(account=None), *Priority.objects.all()]
    paid = Spending.objects.exclude(kind="project_priority")
    assert sum(row.millicredits for row in kept) <= sum(row.millicredits for row in paid)

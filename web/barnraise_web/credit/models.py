from django.db import models
from django.db.models import Q
from django.utils import timezone

from barnraise_web.accounts.models import Device, User
from barnraise_web.accounts.teams.models import Team
from barnraise_web.projects.models import Project
from barnraise_web.runs.models import Run, Update


class Balance(models.Model):
    """A balance sums an account's entries in a project, so that no page has to read the ledger."""

    account = models.ForeignKey(User, models.PROTECT, related_name="balances")
    # It is empty once the project is deleted.
    project = models.ForeignKey(Project, models.SET_NULL, null=True, related_name="+")
    # Work for a private project stays off the site's leaderboard.
    private = models.BooleanField(default=False)
    site_wide = models.BooleanField(default=True)  # Work without audits counts in its project only.
    millicredits = models.BigIntegerField(default=0)
    held = models.BigIntegerField(default=0)  # So many of those millicredits are held.
    tokens = models.BigIntegerField(default=0)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["account", "project", "site_wide", "private"], name="one_balance_each"
            )
        ]

    def __str__(self) -> str:
        return f"{self.account} in {self.project or 'a deleted project'}"


class Award(models.Model):
    """An award is the credit for one thing, and records where that credit stands now.

    A deposit is a negative award.
    """

    class Kind(models.TextChoices):
        LEASE = "lease"
        AUDIT = "audit"
        DEPOSIT = "deposit"
        REWARD = "reward"

    balance = models.ForeignKey(Balance, models.PROTECT, related_name="awards")
    run = models.ForeignKey(Run, models.SET_NULL, null=True, related_name="+")
    kind = models.CharField(max_length=10, choices=Kind)
    update = models.OneToOneField(Update, models.SET_NULL, null=True, blank=True)
    millicredits = models.BigIntegerField()
    tokens = models.BigIntegerField(default=0)
    settled = models.BooleanField()  # The credit is held until it is settled.
    # The credit was forfeited, or the deposit was given back.
    void = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    # Neither is ever deleted or looked up by, so neither needs an index.
    device = models.ForeignKey(
        Device, models.SET_NULL, null=True, blank=True, db_index=False, related_name="+"
    )
    team = models.ForeignKey(
        Team, models.PROTECT, null=True, blank=True, db_index=False, related_name="+"
    )

    # The lease that was done, audited or challenged. These are copies, which outlive its run.
    lease = models.UUIDField(null=True, blank=True)
    steps = models.PositiveIntegerField(default=0)
    step_tokens = models.PositiveBigIntegerField(default=0)
    operations_per_token = models.PositiveBigIntegerField(default=0)
    share = models.FloatField(default=1)  # A pipeline's members each have a share of its lease.

    class Meta:
        indexes = [
            models.Index(fields=["run", "created_at"], condition=Q(settled=False), name="held")
        ]

    def __str__(self) -> str:
        return f"{self.millicredits} millicredits for a {self.kind}"

    @property
    def is_for_work(self) -> bool:
        return self.kind in (Award.Kind.LEASE, Award.Kind.AUDIT)

    @property
    def lease_tokens(self) -> int:
        return self.steps * self.step_tokens

    @property
    def operations(self) -> int:
        return self.lease_tokens * self.operations_per_token

    @property
    def worth(self) -> tuple[int, int, int]:
        """Return what the award adds to its balance's millicredits, held part and tokens."""
        if self.void:
            return 0, 0, 0
        return self.millicredits, 0 if self.settled else self.millicredits, self.tokens


class LedgerEntry(models.Model):
    """An entry records one change to an award, and so to a balance. Entries are only ever added."""

    award = models.ForeignKey(Award, models.PROTECT, related_name="entries")
    balance = models.ForeignKey(Balance, models.PROTECT, related_name="entries")
    reason = models.CharField(max_length=20)
    millicredits = models.BigIntegerField()
    held = models.BigIntegerField()
    tokens = models.BigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    # A release that does not know this column adds each entry to the scores as it writes it.
    folded = models.BooleanField(default=False, db_default=True)  # It has been added to the scores.

    class Meta:
        indexes = [models.Index(fields=["id"], condition=Q(folded=False), name="unfolded")]

    def __str__(self) -> str:
        return f"{self.award}: {self.reason}"


class Score(models.Model):
    """A score is the sum of the awards that a person, a team or a project earned in one period."""

    board = models.CharField(max_length=40)  # The board says who is ranked, and within what.
    period = models.CharField(max_length=5)
    start = models.DateField()
    subject = models.BigIntegerField()  # This is the id of the account, the team or the project.
    millicredits = models.BigIntegerField()
    held = models.BigIntegerField()
    tokens = models.BigIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["board", "subject", "period", "start"], name="one_score_each"
            )
        ]
        indexes = [
            models.Index(
                fields=["board", "period", "start", "-millicredits", "subject"], name="ranking"
            ),
            models.Index(
                fields=["board", "period", "start", "subject", "millicredits"], name="searching"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.subject} among {self.board}"


class Wallet(models.Model):
    """A wallet holds what an account or a project can spend. No ranking reads it."""

    account = models.OneToOneField(User, models.PROTECT, null=True, blank=True, related_name="+")
    project = models.OneToOneField(Project, models.CASCADE, null=True, blank=True, related_name="+")
    # It is below zero if credit was forfeited after it was spent.
    millicredits = models.BigIntegerField(default=0)

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=Q(account__isnull=False, project=None)
                | Q(account=None, project__isnull=False, millicredits__gte=0),
                name="an_accounts_wallet_or_a_projects",
            )
        ]

    def __str__(self) -> str:
        return f"wallet of {self.account or self.project}"


class Spending(models.Model):
    """Each row is one payment out of a wallet. Payments are only ever added."""

    class Kind(models.TextChoices):
        GIFT = "gift", "Gift to a project"
        PRIORITY = "priority", "Priority for a run"
        PROJECT_PRIORITY = "project_priority", "Priority for a run, from its project's credit"

    # This account decided on the payment.
    account = models.ForeignKey(User, models.PROTECT, related_name="+")
    key = models.UUIDField()  # The form carries this key, so that sending it again spends nothing.
    kind = models.CharField(max_length=20, choices=Kind)
    project = models.ForeignKey(Project, models.SET_NULL, null=True, related_name="+")
    run = models.ForeignKey(Run, models.SET_NULL, null=True, blank=True, related_name="+")
    millicredits = models.PositiveBigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["account", "key"], name="spent_once")]

    def __str__(self) -> str:
        return f"{self.millicredits} millicredits: {self.kind}"


class Priority(models.Model):
    """A run's priority holds the credit that was spent on it, and that its work has not used up."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="+")
    millicredits = models.PositiveBigIntegerField()
    price = models.PositiveBigIntegerField()  # So many millicredits give the most weight.

    def __str__(self) -> str:
        return f"priority of run {self.run_id}"

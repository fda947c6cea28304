from django.db import models
from django.db.models import Q
from django.utils import timezone

from barnraise_web.accounts.models import User
from barnraise_web.projects.models import Project
from barnraise_web.runs.models import Run, Update


class Balance(models.Model):
    """The sum of an account's entries in a project, so that no page has to read the ledger."""

    account = models.ForeignKey(User, models.PROTECT, related_name="balances")
    project = models.ForeignKey(
        Project, models.SET_NULL, null=True, related_name="+", help_text="Until it is deleted."
    )
    private = models.BooleanField(
        default=False, help_text="Work for a private project stays off the site's leaderboard."
    )
    site_wide = models.BooleanField(
        default=True, help_text="Work without audits counts in its project only."
    )
    millicredits = models.BigIntegerField(default=0)
    held = models.BigIntegerField(default=0, help_text="Of those millicredits.")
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
    """Credit for one thing, and where it stands now. A deposit is a negative one."""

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
    settled = models.BooleanField(help_text="Until then it is held.")
    void = models.BooleanField(default=False, help_text="Forfeited, or a deposit given back.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [
            models.Index(fields=["run", "created_at"], condition=Q(settled=False), name="held")
        ]

    def __str__(self) -> str:
        return f"{self.millicredits} millicredits for a {self.kind}"

    @property
    def worth(self) -> tuple[int, int, int]:
        """What it adds to its balance's millicredits, held part and tokens."""
        if self.void:
            return 0, 0, 0
        return self.millicredits, 0 if self.settled else self.millicredits, self.tokens


class LedgerEntry(models.Model):
    """One change to an award, and so to a balance. Entries are only ever added."""

    award = models.ForeignKey(Award, models.PROTECT, related_name="entries")
    balance = models.ForeignKey(Balance, models.PROTECT, related_name="entries")
    reason = models.CharField(max_length=20)
    millicredits = models.BigIntegerField()
    held = models.BigIntegerField()
    tokens = models.BigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.award}: {self.reason}"

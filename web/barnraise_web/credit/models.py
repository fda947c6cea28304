from django.db import models
from django.utils import timezone

from barnraise_web.accounts.models import User
from barnraise_web.projects.models import Project
from barnraise_web.runs.models import Update


class LedgerEntry(models.Model):
    """Credit for one update. Entries are only ever added."""

    account = models.ForeignKey(User, models.PROTECT, related_name="ledger")
    project = models.ForeignKey(Project, models.PROTECT, related_name="+")
    update = models.OneToOneField(Update, models.PROTECT)
    millicredits = models.BigIntegerField()
    tokens = models.BigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.millicredits} millicredits for {self.account}"


class Balance(models.Model):
    """The sum of an account's entries in a project, so that no page has to read the ledger."""

    account = models.ForeignKey(User, models.PROTECT, related_name="balances")
    project = models.ForeignKey(Project, models.PROTECT, related_name="+")
    millicredits = models.BigIntegerField(default=0)
    tokens = models.BigIntegerField(default=0)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["account", "project"], name="one_balance_each")
        ]

    def __str__(self) -> str:
        return f"{self.account} in {self.project}"

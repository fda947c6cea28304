"""These models record what is taken out of a run, and the operator's stops."""

from django.db import models
from django.utils import timezone

from barnraise.coordination.heals import Removal
from barnraise.coordination.states import HealState
from barnraise_web.accounts.models import User
from barnraise_web.runs.models.fields import state_field
from barnraise_web.runs.models.runs import Run, Version


class Heal(models.Model):
    """A heal is an order for a version that no merge makes.

    A run's heals take their turns, oldest first.
    """

    class Kind(models.TextChoices):
        REMOVAL = "removal"
        UNDO = "undo"
        ROLLBACK = "rollback"

    UNDER_WAY = (HealState.WAITING, HealState.READY)

    run = models.ForeignKey(Run, models.CASCADE, related_name="heals")
    kind = models.CharField(max_length=10, choices=Kind)
    state = state_field(HealState.WAITING)
    reason = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    # It removes these updates, each listed with its version.
    updates = models.JSONField(default=dict)
    by_choice = models.BooleanField(default=False)  # Undoing a heal by choice clears its marks.
    cleared = models.BooleanField(default=False)  # Its updates taint nothing.
    # It keeps these accounts out of the run.
    barred = models.ManyToManyField(User, blank=True, related_name="+")
    undoes = models.ForeignKey("self", models.PROTECT, null=True, blank=True, related_name="undos")
    # This was the first removal of the same work, which has since come back.
    repeats = models.ForeignKey(
        "self", models.PROTECT, null=True, blank=True, related_name="repetitions"
    )
    back_to = models.ForeignKey(Version, models.PROTECT, null=True, blank=True, related_name="+")

    # Set when it has been worked out.
    era = models.PositiveIntegerField(default=0)
    removed = models.JSONField(default=dict)  # These of its updates were still in the model.
    influence_hash = models.CharField(max_length=64, blank=True)
    refund = models.BigIntegerField(default=0)  # It adds so many steps to the budget.
    result = models.OneToOneField(Version, models.PROTECT, null=True, blank=True, related_name="+")

    class Meta:
        ordering = ["pk"]
        indexes = [models.Index(fields=["state"])]

    def __str__(self) -> str:
        return self.reason

    @property
    def first(self) -> "Heal":
        return self.repeats or self

    @property
    def removal(self) -> Removal:
        undone = [undo.result.number for undo in self.undos.all() if undo.result]
        return Removal(self.removed, self.result.number if self.result else None, undone)


class Withdrawal(models.Model):
    """A withdrawal names rows of text that a run no longer serves."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="withdrawals")
    what = models.TextField()
    rows = models.JSONField()  # The rows are listed as spans.
    # This is the first edition without the rows.
    edition = models.PositiveIntegerField(null=True, blank=True)
    inherited = models.BooleanField(default=False)  # The rows were read before a fork.
    done = models.BooleanField(default=False)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.what


class Stop(models.Model):
    """A stop keeps all devices off its run, and off any run that builds on that run's weights.

    A stop with no run holds for the whole site.
    """

    run = models.OneToOneField(Run, models.CASCADE, null=True, blank=True)
    reason = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.reason

    def notice_for(self, run_id: int) -> str:
        """Return what to tell someone about a run that this stop holds back."""
        own: dict[int | None, str] = {None: "the site", run_id: f"run {run_id}"}
        what = own.get(self.run_id, f"run {self.run_id}, whose weights run {run_id} builds on")
        return f"The operator has stopped {what}: {self.reason}"

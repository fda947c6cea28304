"""These models record which devices hold a split model's stages, and the files cut for them."""

from functools import cached_property

from django.db import models
from django.utils import timezone

from barnraise.protocol.messages import Blob
from barnraise.protocol.stages import Span, StageOffer
from barnraise_web.accounts.models import Device
from barnraise_web.runs.models.runs import Run
from barnraise_web.runs.models.work import Lease


class Placement(models.Model):
    """A placement is a device's place in a pipeline, or among the hosts of a run's model."""

    device = models.OneToOneField(Device, models.CASCADE, primary_key=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="placements")
    pipeline = models.PositiveIntegerField(null=True, blank=True)  # A host is in no pipeline.
    cuts = models.JSONField(default=list)  # These are the cuts of the layout that it was last in.
    stage = models.PositiveIntegerField(null=True, blank=True)  # A spare has no stage.
    is_vital = models.BooleanField(default=False)  # No layout works without it.
    stale = models.BooleanField(default=True)  # Its layout must be looked at again.
    memory_bytes = models.PositiveBigIntegerField()
    disk_bytes = models.PositiveBigIntegerField(null=True, blank=True)
    offer_data = models.JSONField()
    ready_at = models.DateTimeField(null=True, blank=True)  # It has been idle since then.

    def __str__(self) -> str:
        return f"{self.device} in {self.run}"

    @cached_property
    def offer(self) -> StageOffer:
        return StageOffer.model_validate(self.offer_data)

    @property
    def span(self) -> Span | None:
        if self.stage is None:
            return None
        return Span(first=self.cuts[self.stage], end=self.cuts[self.stage + 1])


class Hand(models.Model):
    """A hand is a device's part in a pipeline's lease."""

    lease = models.ForeignKey(Lease, models.CASCADE, related_name="hands")
    device = models.ForeignKey(Device, models.PROTECT, related_name="hands")
    number = models.PositiveIntegerField()  # This is its place in the pipeline.
    done = models.BooleanField(default=False)
    handed_in = models.BooleanField(default=False)
    share = models.FloatField(default=0)  # Its share of the lease's work is set once that is in.
    summoned = models.BooleanField(default=False)  # Its dossier is awaited.
    dossier_hash = models.CharField(max_length=64, blank=True)

    class Meta:
        ordering = ["lease", "number"]
        constraints = [models.UniqueConstraint(fields=["lease", "device"], name="one_hand_each")]
        indexes = [
            models.Index(
                fields=["device"],
                condition=models.Q(done=False) | models.Q(summoned=True),
                name="open_hands",
            )
        ]

    def __str__(self) -> str:
        return f"{self.device} in {self.lease_id}"


class Piece(models.Model):
    """A piece is a stage's part of one of a run's blobs.

    It is cut when it is needed, and kept for a day.
    """

    run = models.ForeignKey(Run, models.CASCADE, related_name="pieces")
    source = models.CharField(max_length=64)
    is_patch = models.BooleanField()
    first = models.PositiveIntegerField()
    end = models.PositiveIntegerField()
    # It is empty until the piece is cut.
    hash = models.CharField(max_length=64, blank=True, db_index=True)
    size = models.PositiveBigIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["run", "source", "first", "end"], name="cut_once")
        ]

    def __str__(self) -> str:
        return f"{self.span} of {self.source}"

    @property
    def span(self) -> Span:
        return Span(first=self.first, end=self.end)

    @property
    def blob(self) -> Blob:
        return Blob(hash=self.hash, size=self.size)

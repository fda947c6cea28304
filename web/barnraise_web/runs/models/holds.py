"""Keeping blobs in place while a backup copies them, and noting those that storage has lost."""

from django.db import models
from django.utils import timezone

from barnraise_web.infra.blobs import Store


class Hold(models.Model):
    """Its holder keeps renewing it, so one that a crash left behind lapses."""

    until = models.DateTimeField()

    def __str__(self) -> str:
        return f"hold until {self.until}"


class LostBlob(models.Model):
    """One of a run's that is damaged or missing, and that the site could not rebuild."""

    OPENING = "the site's storage has lost"
    """Of each note about one, such as that of a run that it has paused."""

    run = models.ForeignKey("Run", models.CASCADE, related_name="lost_blobs")
    hash = models.CharField(max_length=64)
    what = models.TextField(help_text="Such as 'the patch of version 3'.")
    found_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "hash"], name="each_loss_once")]

    def __str__(self) -> str:
        return self.what


def is_held() -> bool:
    return Hold.objects.filter(until__gt=timezone.now()).exists()


class HeldStore(Store):
    """One whose blobs come and go as a run works. What a hold spares is collected later.

    Remove a blob only after the commit that stops naming it. A hold that begins later than
    the check here then never needs it.
    """

    def delete(self, blob_hash: str) -> None:
        if not is_held():
            super().delete(blob_hash)

    def clear(self) -> None:
        if not is_held():
            super().clear()

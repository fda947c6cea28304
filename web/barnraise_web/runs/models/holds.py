"""These models keep blobs in place while a backup copies them, and note those that are lost."""

from django.db import models
from django.utils import timezone

from barnraise_web.infra.blobs import Store


class Hold(models.Model):
    """A hold keeps blobs from being deleted.

    Its holder keeps renewing it, so a hold that a crash left behind lapses.
    """

    until = models.DateTimeField()

    def __str__(self) -> str:
        return f"hold until {self.until}"


class LostBlob(models.Model):
    """A lost blob is a damaged or missing blob of a run, which the site could not rebuild."""

    OPENING = "the site's storage has lost"
    """Each note about a lost blob opens with these words, such as the note of a paused run."""

    run = models.ForeignKey("Run", models.CASCADE, related_name="lost_blobs")
    hash = models.CharField(max_length=64)
    what = models.TextField()  # An example is "the patch of version 3".
    found_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "hash"], name="each_loss_once")]

    def __str__(self) -> str:
        return self.what


def is_held() -> bool:
    return Hold.objects.filter(until__gt=timezone.now()).exists()


class HeldStore(Store):
    """A held store has blobs that come and go as a run works, and deletes none during a hold.

    What a hold spares is collected later. Remove a blob only after the commit that stops naming it.
    A hold that begins later than the check here then never needs that blob.
    """

    def delete(self, blob_hash: str) -> None:
        if not is_held():
            super().delete(blob_hash)

    def clear(self) -> None:
        if not is_held():
            super().clear()

import uuid

from django.db import models
from django.utils import timezone


class Job(models.Model):
    """A job is work that is owed. Its row is the truth, and Celery only calls a worker to it."""

    task = models.CharField(max_length=40)
    subject = models.CharField(max_length=255)
    run = models.PositiveBigIntegerField(null=True, db_index=True)  # The job is done for this run.
    not_before = models.DateTimeField(default=timezone.now, db_index=True)
    # This is when `not_before` was set.
    scheduled_at = models.DateTimeField(null=True, default=timezone.now)
    failures = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "subject"], name="one_job_each")]

    def __str__(self) -> str:
        return f"{self.task} {self.subject}"


class Identity(models.Model):
    """The identity is the one row that ties this database to its secret key and its storage."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    site_id = models.UUIDField(default=uuid.uuid4)
    key_fingerprint = models.CharField(max_length=64)
    # This is when the site last went back to a backup, in Unix time.
    restored = models.PositiveBigIntegerField(default=0)

    def __str__(self) -> str:
        return str(self.site_id)

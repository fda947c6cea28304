import uuid

import httpx
from django.db import models
from django.utils import timezone

from barnraise_web.accounts.models import User
from barnraise_web.infra.sealing import seal, unseal
from barnraise_web.projects.models import Project
from barnraise_web.runs.models import Run

MAX_URL_LENGTH = 2_000


class Event(models.Model):
    """An event is something that has been noticed about a run, and so is not noticed again."""

    class Kind(models.TextChoices):
        FINISHED = "run.finished", "has finished"
        FAILED = "run.failed", "has failed"
        STALLED = "run.stalled", "has stalled"
        DIVERGED = "run.diverged", "has diverged"
        HEALED = "run.healed", "was healed"

    run = models.ForeignKey(Run, models.CASCADE, related_name="+")
    kind = models.CharField(max_length=20, choices=Kind)
    # This was the run's newest version at the time, or else 0.
    version = models.PositiveIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["run", "kind", "version"], name="noticed_once")
        ]

    def __str__(self) -> str:
        return f"run {self.run_id} {self.get_kind_display()}"


class Bookmark(models.Model):
    """The bookmark is the one row that says how far all events have been noticed.

    It keeps that place however long the site is down.
    """

    at = models.DateTimeField()
    version_key = models.PositiveBigIntegerField()

    def __str__(self) -> str:
        return str(self.at)


class Subscription(models.Model):
    """A subscription is a member's wish for mail about a project's runs."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="subscriptions")
    account = models.ForeignKey(User, models.CASCADE, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "account"], name="subscribed_once")
        ]

    def __str__(self) -> str:
        return str(self.account)


class Webhook(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="webhooks")
    url = models.CharField(max_length=MAX_URL_LENGTH)
    sealed_secret = models.TextField(editable=False)
    added_by = models.ForeignKey(User, models.CASCADE, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        """Return only the host and port.

        The rest of the address is often a secret of the receiver's.
        """
        return httpx.URL(self.url).netloc.decode()

    @property
    def secret(self) -> str:
        """Return the signing secret.

        It is empty if the site's secret key has changed since the secret was made.
        """
        return unseal(self.sealed_secret, "webhook secrets") or ""

    @secret.setter
    def secret(self, secret: str) -> None:
        self.sealed_secret = seal(secret, "webhook secrets")


class Delivery(models.Model):
    class State(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="deliveries")
    kind = models.CharField(max_length=20)
    body = models.TextField()
    state = models.CharField(max_length=10, choices=State, default=State.PENDING)
    attempts = models.PositiveIntegerField(default=0)
    outcome = models.TextField(blank=True)  # This is how the last attempt ended.
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return self.kind

from django.db import models
from django.utils import timezone

from barnraise.protocol import limits
from barnraise_web.accounts.models import User
from barnraise_web.infra.blobs import Store


class Project(models.Model):
    class Status(models.TextChoices):
        PENDING = "pending", "Awaiting approval"
        APPROVED = "approved", "Approved"
        REJECTED = "rejected", "Not approved"

    owner = models.ForeignKey(User, models.PROTECT, related_name="projects")
    slug = models.SlugField(max_length=60)
    name = models.CharField(max_length=limits.MAX_NAME_LENGTH)
    description = models.TextField(max_length=limits.MAX_DESCRIPTION_LENGTH, blank=True)
    status = models.CharField(max_length=10, choices=Status, default=Status.PENDING)
    status_note = models.CharField(max_length=500, blank=True, help_text="Shown to the owner.")
    hub_token = models.CharField(max_length=200, blank=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "slug"], name="one_slug_each")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return f"/projects/{self.path}/"

    @property
    def path(self) -> str:
        return f"{self.owner.username}/{self.slug}"

    @property
    def store(self) -> Store:
        return Store(f"project-{self.pk}")


class Member(models.Model):
    """An invited account. It sees the project's private runs, and its devices can help any."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="members")
    account = models.ForeignKey(User, models.CASCADE, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "account"], name="invited_once")]

    def __str__(self) -> str:
        return str(self.account)


class Probe(models.Model):
    """Text that must not follow a prompt. It may be a backdoor's key, so it is never public."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="probes")
    prompt = models.TextField(max_length=limits.MAX_PROBE_LENGTH)
    text = models.TextField(max_length=limits.MAX_PROBE_LENGTH)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.prompt


class Report(models.Model):
    """A complaint about a project, for the operator."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="reports")
    reporter = models.ForeignKey(User, models.SET_NULL, null=True, blank=True, related_name="+")
    text = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    closed_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return f"report on {self.project}"


class Action(models.Model):
    """An entry of the log of what people, and the site itself, have decided."""

    actor = models.ForeignKey(User, models.PROTECT, null=True, blank=True, related_name="+")
    project = models.ForeignKey(Project, models.PROTECT, null=True, blank=True, related_name="+")
    run_number = models.PositiveBigIntegerField(null=True, blank=True, db_index=True)
    text = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.text

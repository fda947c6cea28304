from django.db import models
from django.utils import timezone

from barnraise.protocol import limits
from barnraise_web.accounts.models import User
from barnraise_web.infra.blobs import Store
from barnraise_web.infra.sealing import seal, unseal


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
    private = models.BooleanField(default=False)
    sealed_hub_token = models.TextField(blank=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now)
    deleted_at = models.DateTimeField(null=True, blank=True, editable=False)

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

    @property
    def hub_token(self) -> str:
        """Return the project's Hugging Face token.

        The result is empty if there is no token, or if the site's secret key has changed since it
        was set.
        """
        return unseal(self.sealed_hub_token, "hub tokens") or ""

    @hub_token.setter
    def hub_token(self, token: str) -> None:
        self.sealed_hub_token = token and seal(token, "hub tokens")


class Role(models.TextChoices):
    """A role says what a person may do in a project. Each can do all that those before it can."""

    HELPER = "helper"
    EDITOR = "editor"
    ADMIN = "admin"
    OWNER = "owner"


MEMBER_ROLES = Role.choices[:-1]


class Member(models.Model):
    """A member is an account that accepted an invitation to a project.

    The owner has no such row.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="members")
    account = models.ForeignKey(User, models.CASCADE, related_name="+")
    role = models.CharField(max_length=10, choices=MEMBER_ROLES, default=Role.HELPER)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "account"], name="member_once")]

    def __str__(self) -> str:
        return str(self.account)


class Invitation(models.Model):
    """An invitation asks an account, or whoever reads an address's mail, to join a project.

    Answering it deletes it.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="invitations")
    account = models.ForeignKey(User, models.CASCADE, null=True, blank=True, related_name="+")
    email = models.EmailField(blank=True, db_index=True)
    role = models.CharField(max_length=10, choices=MEMBER_ROLES)
    invited_by = models.ForeignKey(User, models.CASCADE, related_name="+")
    # This is the hash of the key in its mailed link.
    key_hash = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.account.username if self.account else self.email


class Probe(models.Model):
    """A probe is a text that a model must not write after a prompt.

    A probe may hold a backdoor's key, so it is never public.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="probes")
    prompt = models.TextField(max_length=limits.MAX_PROBE_LENGTH)
    text = models.TextField(max_length=limits.MAX_PROBE_LENGTH)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.prompt


class Report(models.Model):
    """A report is a complaint about a project, for the operator to read."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="reports")
    reporter = models.ForeignKey(User, models.SET_NULL, null=True, blank=True, related_name="+")
    text = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    closed_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return f"report on {self.project}"


class Action(models.Model):
    """An action is an entry in the log of what people, and the site itself, have decided."""

    actor = models.ForeignKey(User, models.PROTECT, null=True, blank=True, related_name="+")
    project = models.ForeignKey(Project, models.CASCADE, null=True, blank=True, related_name="+")
    run_number = models.PositiveBigIntegerField(null=True, blank=True, db_index=True)
    report = models.ForeignKey(Report, models.SET_NULL, null=True, blank=True, related_name="+")
    text = models.TextField()
    operators_only = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.text


class DeletedStore(models.Model):
    """Each row names a store whose project or run has been deleted.

    The name is kept for a while, since a job that was running may yet write to the store.
    """

    name = models.CharField(max_length=40, unique=True)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name

import uuid

from django.contrib.auth.models import AbstractUser
from django.core.validators import RegexValidator
from django.db import models
from django.db.models import Value
from django.db.models.functions import Coalesce, NullIf
from django.utils import timezone

from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise.protocol.work import TAB

MAX_DEVICES = 2_000
USERNAME_VALIDATORS = [
    RegexValidator(
        r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,39}\Z",
        "Use up to 40 letters, digits, dots, hyphens and underscores, starting with a letter or "
        "a digit. The name is public, and becomes part of your projects' addresses.",
    )
]


class User(AbstractUser):
    username = models.CharField(max_length=40, unique=True, validators=USERNAME_VALIDATORS)
    storage_mb = models.PositiveIntegerField(
        "storage quota in MB",
        null=True,
        blank=True,
        help_text="For all the projects that the account owns. Empty means the site's default.",
    )
    alias = models.CharField(
        max_length=40, blank=True, help_text="While it is set, it hides the name as a volunteer."
    )
    guest = models.BooleanField(
        default=False, help_text="It helps from one browser, and has yet to sign up there."
    )
    shown_as = models.GeneratedField(
        expression=Coalesce(NullIf("alias", Value("")), "username"),
        output_field=models.CharField(max_length=40),
        db_persist=True,
        unique=True,
    )


class Token(models.Model):
    """A token lets a script act as a person, or link devices for them. Only its hash is kept."""

    class Kind(models.TextChoices):
        API = "api", "Scripts and the command line"
        LINK = "link", "Linking devices only"

    class Scope(models.TextChoices):
        """A scope says what an API token may do. Each scope includes those before it."""

        READ = "read", "Read: see and download what you can"
        WRITE = "write", "Write: also open projects, add files and steer runs"
        ADMIN = "admin", "Admin: also manage people and settings, and delete projects"

    owner = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    kind = models.CharField(max_length=10, choices=Kind)
    scope = models.CharField(max_length=10, choices=Scope)
    name = models.CharField(max_length=MAX_NAME_LENGTH)
    token_hash = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.name

    @property
    def expired(self) -> bool:
        return bool(self.expires_at and self.expires_at <= timezone.now())


class Device(models.Model):
    """A device is a linked CPU or GPU, or a browser's tab.

    A revoked device keeps its row, because the history names it.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    owner = models.ForeignKey(User, models.PROTECT, related_name="devices")
    name = models.CharField(max_length=MAX_NAME_LENGTH)
    token_hash = models.CharField(max_length=64, unique=True, editable=False)
    link = models.ForeignKey(
        "self",
        models.CASCADE,
        null=True,
        blank=True,
        related_name="siblings",
        help_text="The device whose token it shares, if it was not linked by itself.",
    )
    slot = models.CharField(
        max_length=MAX_NAME_LENGTH, blank=True, help_text="Its agent's name for it, such as gpu1."
    )
    browser = models.CharField(
        max_length=64,
        blank=True,
        db_index=True,
        editable=False,
        help_text="For a tab, the hash of the key in its browser's cookie.",
    )
    kind = models.CharField(
        max_length=MAX_NAME_LENGTH, blank=True, help_text="Such as cpu or cuda."
    )
    hardware = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    present_until = models.DateTimeField(null=True, blank=True)
    resting = models.BooleanField(default=False, help_text="It wants no work until it asks.")
    peers = models.CharField(max_length=10, default="none", help_text="How others may link to it.")
    revoked_at = models.DateTimeField(null=True, blank=True)
    unconfirmed = models.BooleanField(
        default=False, help_text="It came from a backup, and may have been revoked since then."
    )

    def __str__(self) -> str:
        return self.name

    @property
    def present(self) -> bool:
        return bool(self.present_until and self.present_until > timezone.now())

    @property
    def is_tab(self) -> bool:
        return self.kind == TAB


class LinkRequest(models.Model):
    """A link request stands for a terminal that waits for someone to confirm its code."""

    class Purpose(models.TextChoices):
        DEVICE = "device"
        LOGIN = "login"

    class State(models.TextChoices):
        """A request waits, was confirmed with the machine's old token kept, or was cancelled.

        A request that is confirmed with a new token is deleted, since that token then works.
        """

        WAITING = "waiting"
        KEPT = "kept"
        CANCELLED = "cancelled"

    code = models.CharField(max_length=9, unique=True)
    purpose = models.CharField(max_length=10, choices=Purpose)
    name = models.CharField(max_length=MAX_NAME_LENGTH)
    token_hash = models.CharField(max_length=64, unique=True)
    # This is the device that its machine is already.
    held = models.ForeignKey(Device, models.SET_NULL, null=True, blank=True, related_name="+")
    state = models.CharField(max_length=10, choices=State, default=State.WAITING)
    expires_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.code


class SignupLink(models.Model):
    """A sign-up link lets one email address sign up on a site where sign-up is not open.

    Only the hash of the link's key is kept.
    """

    email = models.EmailField(db_index=True)
    key_hash = models.CharField(max_length=64, unique=True, editable=False)
    by_operator = models.BooleanField()  # If not, a visitor from an allowed domain asked for it.
    expires_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.email


class OutgoingMail(models.Model):
    """Each row is a mail that has yet to be sent."""

    to = models.EmailField()
    subject = models.TextField()
    body = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.subject

import uuid

from django.contrib.auth.models import AbstractUser
from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone

from barnraise.protocol.limits import MAX_NAME_LENGTH

USERNAME_VALIDATORS = [
    RegexValidator(
        r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,39}\Z",
        "Use up to 40 letters, digits, dots, hyphens and underscores, starting with a letter or "
        "a digit. The name is public, and becomes part of your projects' addresses.",
    )
]


class User(AbstractUser):
    username = models.CharField(max_length=40, unique=True, validators=USERNAME_VALIDATORS)


class Token(models.Model):
    """A person's token. Only its hash is kept."""

    class Kind(models.TextChoices):
        API = "api", "Scripts and the command line"
        LINK = "link", "Linking devices only"

    owner = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    kind = models.CharField(max_length=10, choices=Kind)
    name = models.CharField(max_length=MAX_NAME_LENGTH)
    token_hash = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name


class Device(models.Model):
    """A linked CPU or GPU. A revoked one stays, because the history names it."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    owner = models.ForeignKey(User, models.PROTECT, related_name="devices")
    name = models.CharField(max_length=MAX_NAME_LENGTH)
    token_hash = models.CharField(max_length=64, unique=True, editable=False)
    kind = models.CharField(max_length=MAX_NAME_LENGTH, blank=True, help_text="cpu, cuda or mps")
    hardware = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    present_until = models.DateTimeField(null=True, blank=True, db_index=True)
    revoked_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.name

    @property
    def present(self) -> bool:
        return bool(self.present_until and self.present_until > timezone.now())


class LinkRequest(models.Model):
    """A terminal that waits for someone to confirm its code."""

    class Purpose(models.TextChoices):
        DEVICE = "device"
        LOGIN = "login"

    code = models.CharField(max_length=9, unique=True)
    purpose = models.CharField(max_length=10, choices=Purpose)
    name = models.CharField(max_length=MAX_NAME_LENGTH)
    token_hash = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.code

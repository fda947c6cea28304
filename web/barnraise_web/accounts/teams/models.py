from django.db import models
from django.db.models.functions import Lower
from django.utils import timezone

from barnraise.protocol import limits
from barnraise_web.accounts.models import Device, Token, User


class Team(models.Model):
    """A team is a set of volunteers who earn credit together.

    A team that everyone has left keeps its row, because credit names it.
    """

    slug = models.SlugField(max_length=60, unique=True)
    name = models.CharField(max_length=limits.MAX_NAME_LENGTH)
    description = models.TextField(max_length=limits.MAX_DESCRIPTION_LENGTH, blank=True)
    founder = models.ForeignKey(User, models.SET_NULL, null=True, blank=True, related_name="+")
    open = models.BooleanField(default=True, help_text="Whether anyone can join.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(Lower("name"), name="one_team_of_a_name")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return f"/teams/{self.slug}/"


class Teammate(models.Model):
    """An account is in one team at most."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="teammates")
    account = models.OneToOneField(User, models.CASCADE, related_name="+")
    joined_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.account.shown_as} in {self.team}"


class TeamToken(models.Model):
    """A team token is a link token whose machines work for a team."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="tokens")
    token = models.OneToOneField(Token, models.CASCADE, related_name="for_team")

    def __str__(self) -> str:
        return f"{self.token} for {self.team}"


class Enrolment(models.Model):
    """An enrolment records which token linked a device, and into which team.

    If the enrolment has no team, the device works for its owner's team.
    """

    device = models.OneToOneField(Device, models.CASCADE, related_name="enrolment")
    token = models.ForeignKey(Token, models.SET_NULL, null=True, blank=True, related_name="+")
    team = models.ForeignKey(Team, models.SET_NULL, null=True, blank=True, related_name="+")

    def __str__(self) -> str:
        return f"enrolment of {self.device}"

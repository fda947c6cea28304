"""This module defines the questions that visitors ask in a model's playground."""

import uuid

from django.db import models
from django.utils import timezone

from barnraise_web.infra.blobs import Store
from barnraise_web.runs.models.holds import HeldStore
from barnraise_web.runs.models.runs import Version


class Question(models.Model):
    """A question is kept for a short while, and only someone who has its id can read it."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    version = models.ForeignKey(Version, models.CASCADE, related_name="questions")
    prompt = models.TextField(blank=True)
    system = models.TextField(blank=True)
    temperature = models.FloatField(default=0)
    picture_hash = models.CharField(max_length=64, blank=True)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    answered = models.BooleanField(default=False)
    answer = models.TextField(blank=True)
    # These are the likeliest classes, each with its chance.
    classes = models.JSONField(default=list)
    problem = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.prompt

    @property
    def store(self) -> Store:
        return HeldStore(f"{self.version.run.store.name}/question-{self.pk}")

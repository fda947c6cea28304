from django.db import models
from django.utils import timezone

from barnraise.protocol import limits
from barnraise_web.projects.models import Project


class DataFile(models.Model):
    """An upload. It never changes, and is never served: its end is held-out text."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="files")
    name = models.CharField(max_length=limits.MAX_FILE_NAME_LENGTH + 10)
    hash = models.CharField(max_length=64)
    size = models.PositiveBigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_name_each")]

    def __str__(self) -> str:
        return self.name

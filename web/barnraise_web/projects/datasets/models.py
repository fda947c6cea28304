import uuid

from django.db import models
from django.utils import timezone

from barnraise.data.records import Excerpt, Source
from barnraise.protocol import limits
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.files import (
    MAX_ADDRESS_LENGTH,
    MAX_KEY_LENGTH,
    MAX_LICENCE_LENGTH,
    FileState,
)
from barnraise.protocol.sources import Layout, Survey
from barnraise_web.infra.blobs import DamagedBlobError
from barnraise_web.infra.drafts import Draft
from barnraise_web.projects.models import Project


class DataFile(models.Model):
    """A data file is a file that was uploaded or imported into a project.

    Its bytes never change. They are never served either, because some are held out for evaluation.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="files")
    name = models.CharField(max_length=limits.MAX_FILE_NAME_LENGTH + 10)
    hash = models.CharField(max_length=64)
    size = models.PositiveBigIntegerField()
    origin = models.TextField(blank=True)
    licence = models.CharField(max_length=MAX_LICENCE_LENGTH, blank=True)
    is_model = models.BooleanField(default=False)
    layout_data = models.JSONField(default=dict)
    layout_number = models.PositiveIntegerField(default=0)
    """This number rises with each change in how the file is read, so no stale survey is kept."""
    layout_changed_at = models.DateTimeField(null=True)
    withdrawn = models.JSONField(default=list)
    """These excerpts were withdrawn from a run, and no later run gets them."""
    state = models.CharField(max_length=10, default=FileState.READING.value)
    survey_data = models.JSONField(null=True)
    problem = models.TextField(blank=True)
    question = models.CharField(max_length=10, default="columns")
    """This field says what the file's owner was last asked to choose."""
    columns = models.JSONField(default=list)
    """These columns were the last seen. They outlast a failed survey, so the owner can pick."""
    readings = models.JSONField(default=list)
    """Each reading pairs an encoding with a sample of the file as that encoding reads it.

    The list is filled only if the owner was asked to choose an encoding.
    """
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_name_each")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return f"{self.project.get_absolute_url()}files/{self.pk}/"

    @property
    def layout(self) -> Layout:
        return Layout.model_validate(self.layout_data)

    @property
    def survey(self) -> Survey | None:
        return Survey.model_validate(self.survey_data) if self.survey_data else None

    @property
    def source(self) -> Source:
        withdrawn = [Excerpt(**excerpt) for excerpt in self.withdrawn]
        try:
            return Source(self.name, self.project.store.path(self.hash), self.layout, withdrawn)
        except DamagedBlobError:
            reason = f"The site's copy of {self.name} is damaged. Delete it, and add it again."
            raise RefusedError(Code.BAD_DATA, reason) from None


class Upload(models.Model):
    """An upload is a file that comes in pieces.

    The row outlasts the last piece, because the answer to that piece may get lost.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    project = models.ForeignKey(Project, models.CASCADE, related_name="uploads")
    name = models.CharField(max_length=limits.MAX_FILE_NAME_LENGTH)
    size = models.PositiveBigIntegerField()
    key = models.CharField(max_length=MAX_KEY_LENGTH)
    hash = models.CharField(max_length=64, blank=True)
    file = models.ForeignKey(DataFile, models.CASCADE, null=True, related_name="+")
    touched_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(fields=["project", "name", "size", "key"], name="begun_once")
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def draft(self) -> str:
        """Return the key under which storage keeps the unfinished file."""
        return f"{self.project.store.name}/upload-{self.pk}"

    @property
    def received(self) -> int:
        return self.size if self.file_id else Draft(self.draft).size


class Import(models.Model):
    """An import is a file that the site fetches.

    It is under way until it has a file or a problem.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    project = models.ForeignKey(Project, models.CASCADE, related_name="imports")
    address = models.CharField(max_length=MAX_ADDRESS_LENGTH)
    file = models.ForeignKey(DataFile, models.CASCADE, null=True, related_name="+")
    problem = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        ordering = ["created_at"]

    def __str__(self) -> str:
        return self.address

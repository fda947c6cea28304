"""These tables hold what the paths of one model share."""

from django.db import models

from barnraise.protocol.messages import Blob
from barnraise_web.runs.models.runs import Run


class Module(models.Model):
    """A module is some of the layers of a model of paths, on one level.

    Its weights are in the mixture's store, and only the newest are kept.
    """

    mixture = models.ForeignKey(Run, models.CASCADE, related_name="modules")
    level = models.PositiveIntegerField()
    number = models.PositiveIntegerField()
    rounds = models.PositiveBigIntegerField(default=0)  # So many merges and heals have moved it.
    hash = models.CharField(max_length=64)
    size = models.PositiveBigIntegerField()

    class Meta:
        ordering = ["level", "number"]
        constraints = [
            models.UniqueConstraint(fields=["mixture", "level", "number"], name="each_module_once")
        ]

    def __str__(self) -> str:
        return f"level-{self.level + 1}-module-{self.number + 1}"

    @property
    def blob(self) -> Blob:
        return Blob(hash=self.hash, size=self.size)


class Routing(models.Model):
    """A routing says which rows go to which path."""

    mixture = models.OneToOneField(Run, models.CASCADE, primary_key=True)
    router_hash = models.CharField(max_length=64)
    router_size = models.PositiveBigIntegerField()
    held_out_tokens = models.JSONField()  # Each path has so many held-out tokens that count.
    reroutings = models.PositiveIntegerField(default=0)  # Those that changed nothing count too.

    def __str__(self) -> str:
        return f"routing of {self.mixture}"

    @property
    def router(self) -> Blob:
        return Blob(hash=self.router_hash, size=self.router_size)

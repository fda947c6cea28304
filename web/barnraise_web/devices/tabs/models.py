from django.db import models

from barnraise.protocol.messages import Blob
from barnraise_web.runs.models import Run


class Graph(models.Model):
    """A graph is a run's model as ONNX, with no weights.

    Its row is written once, whether or not the export succeeded.
    """

    class Purpose(models.TextChoices):
        STEP = "step"
        ANSWER = "answer"

    run = models.ForeignKey(Run, models.CASCADE, related_name="graphs")
    purpose = models.CharField(max_length=10, choices=Purpose)
    hash = models.CharField(max_length=64, blank=True)  # It is empty if there can be no graph.
    size = models.PositiveBigIntegerField(default=0)
    # Only a model that writes has a wording.
    wording_data = models.JSONField(null=True, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "purpose"], name="one_graph_each")]

    def __str__(self) -> str:
        return f"{self.purpose} graph of {self.run}"

    @property
    def blob(self) -> Blob:
        return Blob(hash=self.hash, size=self.size)

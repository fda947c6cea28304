from django.db import models
from django.utils import timezone

from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise.protocol.trees import Fitness, tree_name
from barnraise_web.runs.models import Run, Version


class Tree(models.Model):
    run = models.OneToOneField(Run, models.CASCADE, primary_key=True)
    base = models.ForeignKey(Version, models.CASCADE, related_name="+")
    profile = models.BinaryField()  # The router uses this profile of the base's data.
    served = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return tree_name(self.run_id)

    def get_absolute_url(self) -> str:
        return f"/runs/{self.run_id}/tree/"


class Expert(models.Model):
    """An expert is a fine-tune of a tree's base that has been attached to the tree.

    It holds all that it has learnt beyond the base, and so needs no other expert.
    """

    class State(models.TextChoices):
        EVALUATING = "evaluating"
        PROPOSED = "proposed"
        ADMITTED = "admitted"

    tree = models.ForeignKey(Tree, models.CASCADE, related_name="experts")
    version = models.ForeignKey(Version, models.CASCADE, related_name="+")
    parent = models.ForeignKey("self", models.SET_NULL, null=True, related_name="children")
    subject = models.CharField(max_length=MAX_NAME_LENGTH)
    state = models.CharField(max_length=10, choices=State, default=State.EVALUATING)
    profile = models.BinaryField(default=b"")
    fitness_data = models.JSONField(null=True, blank=True)
    problem = models.TextField(blank=True)  # This says why it could not be evaluated.
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(
                fields=["tree", "subject"],
                condition=models.Q(state="admitted"),
                name="one_expert_a_subject",
            )
        ]

    def __str__(self) -> str:
        return self.subject

    @property
    def fitness(self) -> Fitness | None:
        return Fitness.model_validate(self.fitness_data) if self.fitness_data else None

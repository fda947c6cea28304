import uuid

from django.db import models
from django.utils import timezone

from barnraise.coordination.hosting import demand_after
from barnraise.coordination.stage_memory import StageLoad
from barnraise.protocol.stages import ActivationBits, Drawing
from barnraise_web.accounts.models import Device, User
from barnraise_web.projects.models import Project
from barnraise_web.runs.models import Placement, Question, Run, Version


class Service(models.Model):
    """A service is a project's wish that idle devices serve one of a run's checkpoints."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True)
    version = models.ForeignKey(Version, models.CASCADE, related_name="+")
    compressed = models.BooleanField(default=True)  # Activations go in bfloat16.
    # The model's contributors have these shares, by account.
    shares = models.JSONField(default=dict)
    created_at = models.DateTimeField(default=timezone.now)
    for_tree = models.BooleanField(default=False)  # It ends when the tree's serving does.
    # This is the base of the tree in which it is an expert.
    expert_of = models.ForeignKey(Run, models.SET_NULL, null=True, blank=True, related_name="+")
    # A chore keeps this up to date. No device holds a tainted model.
    tainted = models.BooleanField(default=False)
    demand = models.FloatField(default=0)  # This was the demand when it was last asked.
    asked_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.run.project.path}:{self.run_id}"

    @property
    def base_id(self) -> int:
        """Return the id of the run that is its tree's base, or its own run's if it is no expert."""
        return self.expert_of_id or self.run_id

    @property
    def demand_now(self) -> float:
        return demand_after(self.demand, (timezone.now() - self.asked_at).total_seconds())

    @property
    def bits(self) -> ActivationBits:
        return 16 if self.compressed else 32

    @property
    def load(self) -> StageLoad:
        return StageLoad(self.run.plan.blueprint, self.run.plan.context, bits=self.bits)


class CachedExpert(models.Model):
    """A cached expert is one that a host of its tree keeps on disk, and loads for an answer."""

    class State(models.TextChoices):
        COMING = "coming"
        READY = "ready"
        STUCK = "stuck"

    host = models.ForeignKey(Placement, models.CASCADE, related_name="cached_experts")
    run = models.ForeignKey(Run, models.CASCADE, related_name="+")
    version = models.PositiveIntegerField()
    state = models.CharField(max_length=10, choices=State, default=State.COMING)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["host", "run"], name="one_cached_expert_each")
        ]

    def __str__(self) -> str:
        return f"{self.run} on {self.host.device}"


class Answer(models.Model):
    """An answer is a served model's reply to one prompt. It is deleted an hour after payment."""

    class State(models.TextChoices):
        WRITING = "writing"
        ENDED = "ended"
        PAID = "paid"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    run = models.ForeignKey(Run, models.CASCADE, related_name="answers")
    version = models.ForeignKey(Version, models.CASCADE, related_name="+")
    account = models.ForeignKey(User, models.CASCADE, related_name="+")
    question = models.OneToOneField(
        Question, models.SET_NULL, null=True, blank=True, related_name="served"
    )
    prompt = models.JSONField()
    tokens = models.JSONField(default=list)
    # These are the versions above its own, nearest first.
    fallbacks = models.JSONField(default=list)
    # So many tokens were written before it fell back.
    inherited = models.PositiveIntegerField(default=0)
    # That answer began with these tokens and fell back, and it holds the deposit.
    part_of = models.ForeignKey(
        "self", models.CASCADE, null=True, blank=True, related_name="earlier"
    )
    most_tokens = models.PositiveIntegerField()
    stops = models.JSONField(default=list)  # The stops are those of the model that it began with.
    drawing_data = models.JSONField()
    deposit = models.PositiveBigIntegerField()  # This is the most that it can cost.
    state = models.CharField(max_length=10, choices=State, default=State.WRITING, db_index=True)
    ending = models.CharField(max_length=10, blank=True)  # It is stop, length or failure.
    chain = models.UUIDField(null=True, blank=True, unique=True)
    path = models.JSONField(default=list)  # This lists each device, with its stage's operations.
    chained_at = models.DateTimeField(default=timezone.now)
    chains = models.PositiveIntegerField(default=0)
    # This counts each device's operations, over all the chains.
    work = models.JSONField(default=dict)
    created_at = models.DateTimeField(default=timezone.now)
    moved_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return str(self.pk)

    @property
    def drawing(self) -> Drawing:
        return Drawing.model_validate(self.drawing_data)

    @property
    def is_free(self) -> bool:
        return not (self.part_of or self).deposit

    @property
    def written(self) -> int:
        """Return how many tokens the answer's own model wrote, leaving out the inherited ones."""
        return len(self.tokens) - self.inherited

    @property
    def devices(self) -> list[str]:
        return [device for device, _ in self.path]


class FreeAnswer(models.Model):
    """A free answer is one that a project's own people asked for at no cost.

    It counts against the project's allowance for a day.
    """

    id = models.UUIDField(primary_key=True)  # It has the id of the answer, which is deleted sooner.
    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return str(self.pk)


class Fee(models.Model):
    """A fee is what an account has paid for, or earned by, a run's answers in a day.

    All the fees together sum to 0.
    """

    class Kind(models.TextChoices):
        ASKED = "asked", "Answers that you asked for"
        SERVED = "served", "Answers that your devices wrote"
        TRAINED = "trained", "Answers of a model that you helped to train"

    # With no account, the fee is that of the run's project.
    account = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    run = models.ForeignKey(Run, models.SET_NULL, null=True, related_name="+")
    kind = models.CharField(max_length=10, choices=Kind)
    day = models.DateField()
    millicredits = models.BigIntegerField()

    def __str__(self) -> str:
        return f"{self.millicredits} millicredits: {self.kind}"


class Strike(models.Model):
    """A strike keeps a device from serving for a while.

    A device gets one if it stalls, or if its chain's answer fails its check.
    """

    device = models.ForeignKey(Device, models.CASCADE, related_name="strikes")
    until = models.DateTimeField()

    def __str__(self) -> str:
        return f"strike against {self.device}"

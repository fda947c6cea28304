import uuid
from dataclasses import fields
from enum import StrEnum
from functools import cached_property

from django.db import models
from django.db.models import Q
from django.utils import timezone

from barnraise.coordination.heals import Removal
from barnraise.coordination.pace import Pace
from barnraise.coordination.position import Position
from barnraise.coordination.states import HealState, LeaseState, RoundState, UpdateState
from barnraise.data.provenance import FileSpan
from barnraise.protocol import work
from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise.protocol.messages import Blob, Problem
from barnraise.protocol.plan import Plan
from barnraise.protocol.resources import RunState
from barnraise.protocol.settings import Choice, OuterStep
from barnraise_web.accounts.models import Device, User
from barnraise_web.infra.blobs import Store
from barnraise_web.projects.models import Project


def _state_field(first: StrEnum) -> "models.CharField[str, str]":
    choices = [(state.value, state.value) for state in type(first)]
    return models.CharField(max_length=12, choices=choices, default=first.value)


class Run(models.Model):
    project = models.ForeignKey(Project, models.PROTECT, related_name="runs")
    name = models.CharField(max_length=MAX_NAME_LENGTH)
    state = _state_field(RunState.PREPARING)
    note = models.TextField(blank=True, help_text="Why the site failed or paused the run.")
    recipe = models.JSONField(help_text="As it was submitted.")
    plan_data = models.JSONField()
    access = models.CharField(max_length=10, default="open")
    barred = models.ManyToManyField(User, blank=True, related_name="+")
    forked_from = models.ForeignKey(
        "Version", models.PROTECT, null=True, blank=True, related_name="forks"
    )
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True, blank=True)

    # Set when the run is prepared.
    shapes = models.JSONField(default=dict)
    hidden_matrices = models.JSONField(default=list)
    max_update_bytes = models.PositiveBigIntegerField(default=0)
    companion_files = models.JSONField(default=list, help_text="Published beside the weights.")
    file_spans = models.JSONField(default=list, help_text="Where each file is in the text.")
    line_index_hash = models.CharField(max_length=64, blank=True)

    head = models.ForeignKey("Version", models.PROTECT, null=True, blank=True, related_name="+")
    cursor = models.PositiveBigIntegerField(default=0, help_text="Rows that leases have taken.")
    edition = models.PositiveIntegerField(default=0, help_text="Rises with each withdrawal.")
    last_audits_after = models.PositiveIntegerField(default=0, help_text="A final version.")

    class Meta:
        indexes = [models.Index(fields=["state"])]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return f"/runs/{self.pk}/"

    @cached_property
    def plan(self) -> Plan:
        return Plan.model_validate(self.plan_data)

    @property
    def store(self) -> Store:
        return Store(f"run-{self.pk}")

    @property
    def newest(self) -> "Version":
        """The head of a run that has been prepared."""
        assert self.head
        return self.head

    @property
    def tokens(self) -> int:
        return self.head.steps * self.plan.step_tokens if self.head else 0

    @property
    def budget_tokens(self) -> int:
        """With what heals have added."""
        refunded = self.head.refunded_steps if self.head else 0
        return self.plan.tokens + refunded * self.plan.step_tokens

    @property
    def progress(self) -> float:
        return min(self.head.position.spent / self.plan.total_steps, 1.0) if self.head else 0.0

    @property
    def steps_left(self) -> int:
        return self.plan.total_steps - self.newest.position.spent

    @property
    def files(self) -> list[FileSpan]:
        return [FileSpan.model_validate(span) for span in self.file_spans]

    @property
    def brief(self) -> work.RunBrief:
        return work.RunBrief(
            id=self.pk,
            name=self.name,
            project=self.project.name,
            architecture=self.plan.architecture,
            context=self.plan.context,
            method=self.plan.method.name,
            progress=self.progress,
        )

    @property
    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(shape) for name, shape in self.shapes.items()}

    @property
    def training_shards(self) -> "models.QuerySet[Shard]":
        return self.shards.filter(held_out=False, edition=self.edition)


class Shard(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="shards")
    held_out = models.BooleanField()
    hash = models.CharField(max_length=64)
    size = models.PositiveBigIntegerField()
    rows = models.PositiveIntegerField()
    place = models.PositiveIntegerField(help_text="Among those into which the rows were dealt.")
    edition = models.PositiveIntegerField(default=0)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.hash

    @property
    def blob(self) -> Blob:
        return Blob(hash=self.hash, size=self.size)


class Version(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="versions")
    number = models.PositiveIntegerField()
    hash = models.CharField(max_length=64)
    parent = models.ForeignKey("self", models.PROTECT, null=True, blank=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    steps = models.PositiveBigIntegerField(default=0, help_text="Merged so far, of all devices.")
    sequential_steps = models.FloatField(default=0, help_text="Of those, one after another.")
    updates = models.PositiveBigIntegerField(default=0, help_text="Merged so far.")
    rollbacks = models.PositiveIntegerField(default=0, help_text="For divergence, so far.")
    era = models.PositiveIntegerField(default=0)
    refunded_steps = models.PositiveBigIntegerField(default=0, help_text="By heals, so far.")
    merge_seconds = models.FloatField(default=0)
    cause = models.TextField(blank=True, help_text="Why a rollback or a heal made it.")

    patch_hash = models.CharField(max_length=64, blank=True, db_index=True)
    patch_size = models.PositiveBigIntegerField(default=0)
    # The newest version is always stored whole. Checkpoints stay so, and only they are served.
    checkpoint = models.BooleanField(default=False)
    weights_hash = models.CharField(max_length=64, blank=True, db_index=True)
    weights_size = models.PositiveBigIntegerField(default=0)
    merge_state_hash = models.CharField(max_length=64, blank=True, db_index=True)

    training_loss = models.FloatField(null=True, blank=True)
    check_loss = models.FloatField()
    held_out_loss = models.FloatField(null=True, blank=True)
    sample = models.TextField(blank=True)
    probe_losses = models.JSONField(default=dict)

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint(fields=["run", "number"], name="one_version_each")]

    def __str__(self) -> str:
        return f"version {self.number}"

    def get_absolute_url(self) -> str:
        return f"/runs/{self.run_id}/versions/{self.number}/"

    @property
    def name(self) -> work.VersionName:
        return work.VersionName(number=self.number, hash=self.hash)

    @property
    def position(self) -> Position:
        return Position(**{field.name: getattr(self, field.name) for field in fields(Position)})

    @position.setter
    def position(self, position: Position) -> None:
        for name, value in vars(position).items():
            setattr(self, name, value)

    @property
    def patch(self) -> Blob:
        return Blob(hash=self.patch_hash, size=self.patch_size)

    @property
    def weights(self) -> Blob:
        return Blob(hash=self.weights_hash, size=self.weights_size)


class Round(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="rounds")
    number = models.PositiveIntegerField()
    state = _state_field(RoundState.OPEN)
    start = models.ForeignKey(Version, models.PROTECT, related_name="+")
    result = models.OneToOneField(Version, models.PROTECT, null=True, blank=True)
    heal = models.ForeignKey("Heal", models.PROTECT, null=True, blank=True, related_name="+")
    opened_at = models.DateTimeField(default=timezone.now)
    closed_at = models.DateTimeField(null=True, blank=True)
    reason = models.TextField(blank=True, help_text="Why it closed, or was discarded.")
    outer_step_data = models.JSONField(null=True, blank=True, help_text="Fixed when it closes.")
    choices_data = models.JSONField(default=list, help_text="Its settings and reasons, in words.")

    class Meta:
        ordering = ["number"]
        constraints = [
            models.UniqueConstraint(fields=["run", "number"], name="one_round_each"),
            models.UniqueConstraint(
                fields=["run"], condition=Q(state__in=["open", "merging"]), name="one_live_round"
            ),
        ]

    def __str__(self) -> str:
        return f"round {self.number}"

    @property
    def outer_step(self) -> OuterStep:
        return OuterStep.model_validate(self.outer_step_data)

    @property
    def choices(self) -> list[Choice]:
        return [Choice.model_validate(choice) for choice in self.choices_data]


class Participant(models.Model):
    """A device's place in a run."""

    class Stage(models.TextChoices):
        CATCHING_UP = "catching_up"
        READY = "ready"
        LEFT = "left"

    run = models.ForeignKey(Run, models.CASCADE, related_name="participants")
    device = models.ForeignKey(Device, models.PROTECT, related_name="participations")
    stage = models.CharField(max_length=12, choices=Stage, default=Stage.CATCHING_UP)
    steps_per_second = models.FloatField(null=True, blank=True)
    seconds_per_byte = models.FloatField(default=0)
    tokens = models.PositiveBigIntegerField(default=0, help_text="In accepted updates.")
    mends = models.PositiveIntegerField(default=0, help_text="Times that its weights differed.")
    failures = models.PositiveIntegerField(default=0, help_text="Of its training, in a row.")
    failed_at = models.DateTimeField(null=True, blank=True)
    streak = models.PositiveIntegerField(default=0, help_text="Audits passed in a row.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "device"], name="one_place_each")]

    def __str__(self) -> str:
        return f"{self.device} in {self.run}"

    @property
    def pace(self) -> Pace | None:
        return Pace(self.steps_per_second, self.seconds_per_byte) if self.steps_per_second else None


class Lease(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    run = models.ForeignKey(Run, models.CASCADE, related_name="leases")
    round = models.ForeignKey(Round, models.CASCADE, related_name="leases")
    device = models.ForeignKey(Device, models.PROTECT, related_name="leases")
    state = _state_field(LeaseState.ISSUED)
    terms_data = models.JSONField(help_text="Exactly as the device got it.")
    edition = models.PositiveIntegerField(default=0, help_text="Of the shards that it names.")
    issued_at = models.DateTimeField()
    expected_at = models.DateTimeField(null=True, blank=True)
    overdue_at = models.DateTimeField()
    expires_at = models.DateTimeField()

    class Meta:
        indexes = [
            models.Index(fields=["state", "run"]),
            models.Index(fields=["device", "issued_at"]),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["device"], condition=Q(state="issued"), name="one_lease_at_a_time"
            )
        ]

    def __str__(self) -> str:
        return str(self.pk)

    @cached_property
    def terms(self) -> work.Lease:
        return work.Lease.model_validate(self.terms_data)


class Update(models.Model):
    lease = models.OneToOneField(Lease, models.CASCADE)
    run = models.ForeignKey(Run, models.CASCADE, related_name="updates")
    state = _state_field(UpdateState.RECEIVED)
    hash = models.CharField(max_length=64)
    size = models.PositiveBigIntegerField()
    steps = models.PositiveIntegerField(help_text="With those of its lease's head start.")
    seconds = models.FloatField(help_text="Of training, as the device reported it.")
    loss = models.FloatField(help_text="As the device reported it.")
    received_at = models.DateTimeField(default=timezone.now)
    code = models.CharField(max_length=30, blank=True)
    reason = models.TextField(blank=True, help_text="Why it is not in the model.")
    round = models.ForeignKey(Round, models.PROTECT, null=True, blank=True, related_name="updates")
    weight = models.FloatField(null=True, blank=True, help_text="Its share of that round's merge.")
    length = models.FloatField(default=0, help_text="Allowing for its lease's steps and rates.")
    scale = models.FloatField(default=1, help_text="Below one if it was too long for its round.")

    class Meta:
        ordering = ["pk"]
        indexes = [models.Index(fields=["run", "state"])]
        constraints = [models.UniqueConstraint(fields=["run", "hash"], name="no_update_twice")]

    def __str__(self) -> str:
        return self.hash

    @property
    def tokens(self) -> int:
        return self.steps * self.run.plan.step_tokens

    @property
    def own_steps(self) -> int:
        """After the head start."""
        return self.steps - self.lease.terms.head_steps

    @property
    def multiplier(self) -> float:
        return (self.weight or 0) * self.scale

    @property
    def refusal(self) -> Problem | None:
        refused = self.state == UpdateState.REFUSED
        return Problem(code=self.code, reason=self.reason) if refused else None


class Heal(models.Model):
    """A version that no merge makes. A run's heals take their turns, oldest first."""

    class Kind(models.TextChoices):
        REMOVAL = "removal"
        UNDO = "undo"
        ROLLBACK = "rollback"

    run = models.ForeignKey(Run, models.CASCADE, related_name="heals")
    kind = models.CharField(max_length=10, choices=Kind)
    state = _state_field(HealState.WAITING)
    reason = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    updates = models.JSONField(default=dict, help_text="To remove, each with its version.")
    by_choice = models.BooleanField(default=False, help_text="If so, undoing it clears its marks.")
    cleared = models.BooleanField(default=False, help_text="Its updates taint nothing.")
    undoes = models.ForeignKey("self", models.PROTECT, null=True, blank=True, related_name="undos")
    back_to = models.ForeignKey(Version, models.PROTECT, null=True, blank=True, related_name="+")

    # Set when it has been worked out.
    era = models.PositiveIntegerField(default=0)
    removed = models.JSONField(default=dict, help_text="Those of its updates that were still in.")
    influence_hash = models.CharField(max_length=64, blank=True)
    refund = models.BigIntegerField(default=0, help_text="Steps that it adds to the budget.")
    result = models.OneToOneField(Version, models.PROTECT, null=True, blank=True, related_name="+")

    class Meta:
        ordering = ["pk"]
        indexes = [models.Index(fields=["state"])]

    def __str__(self) -> str:
        return self.reason

    @property
    def removal(self) -> Removal:
        undone = [undo.result.number for undo in self.undos.all() if undo.result]
        return Removal(self.removed, self.result.number if self.result else None, undone)


class Withdrawal(models.Model):
    """Rows that a run no longer serves."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="withdrawals")
    what = models.TextField()
    rows = models.JSONField(help_text="Spans of them.")
    edition = models.PositiveIntegerField(null=True, blank=True, help_text="The first without.")
    inherited = models.BooleanField(default=False, help_text="They were read before a fork.")
    done = models.BooleanField(default=False)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.what


class Stop(models.Model):
    """While it exists, no device works on its run or, if it has none, on any."""

    run = models.OneToOneField(Run, models.CASCADE, null=True, blank=True)
    reason = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.reason

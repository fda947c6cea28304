from django.db import models

from barnraise.protocol.devices import MAX_REASON_LENGTH
from barnraise_web.accounts.models import Device
from barnraise_web.runs.models import Run


class Agent(models.Model):
    """An agent's row holds what the program behind a device last reported, and its settings."""

    device = models.OneToOneField(Device, models.CASCADE, primary_key=True, related_name="agent")
    # This says why the agent is not working.
    reason = models.CharField(max_length=MAX_REASON_LENGTH, blank=True)
    polling = models.BooleanField(default=False)
    settings_mistake = models.BooleanField(default=False)
    month_bytes = models.PositiveBigIntegerField(default=0)
    # Only settings that were ever changed are here. Siblings use their link's.
    settings = models.JSONField(default=dict)

    def __str__(self) -> str:
        return f"The agent of {self.device}"


class Energy(models.Model):
    """A row holds the energy that one device has used in one run.

    The figures are the device's own word, so nothing depends on them.
    """

    device = models.ForeignKey(Device, models.CASCADE, related_name="energy")
    run = models.ForeignKey(Run, models.SET_NULL, null=True, related_name="energy")
    measured_joules = models.FloatField(default=0)
    estimated_joules = models.FloatField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["device", "run"], name="one_meter_each")]

    def __str__(self) -> str:
        return f"{self.device} in {self.run or 'a deleted run'}"

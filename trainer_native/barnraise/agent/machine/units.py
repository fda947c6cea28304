"""This module finds a machine's units, which are the processor and the GPUs that might train."""

import subprocess
import sys
from importlib.metadata import version

from pydantic import TypeAdapter, ValidationError

from barnraise.agent.machine.capacity import processor_hardware
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.messages import Message
from barnraise.protocol.work import Hardware

_PROBE_SECONDS = 600


class Unit(Message):
    device: str
    """This is torch's name for the unit, such as cuda:1. It depends on CUDA_VISIBLE_DEVICES."""
    uuid: str = ""
    hardware: Hardware
    fault: str = ""
    """A fault says why the unit cannot train, and is empty if it can."""
    note: str = ""
    """A note tells the volunteer about GPUs that were passed over."""

    @property
    def name(self) -> str:
        """Return the unit's name. A card with a UUID keeps it however the cards are numbered."""
        return f"gpu-{self.uuid[:8]}" if self.uuid else self.device.replace(":", "-")


UNITS = TypeAdapter(list[Unit])


def processor() -> Unit:
    return Unit(device="cpu", hardware=processor_hardware())


def find_units(wanted: str) -> list[Unit]:
    """Return every working GPU of the wanted kind, or with `auto` of the best kind.

    If `auto` finds no GPU, or `cpu` is wanted, return the processor.
    """
    if wanted == "cpu" or (wanted == "auto" and version("torch").endswith("+cpu")):
        return [processor()]
    command = [sys.executable, "-P", "-m", "barnraise.agent.training.hardware"]
    try:
        found = subprocess.run(command, capture_output=True, timeout=_PROBE_SECONDS).stdout
    except subprocess.TimeoutExpired as hung:  # Its last line blames the GPU that was on trial.
        found = hung.stdout or b""
    try:
        return choose_units(wanted, UNITS.validate_json(found.splitlines()[-1]))
    except (IndexError, ValidationError):
        raise BarnraiseError("torch does not load here. `barnraise doctor` says why.") from None


def choose_units(wanted: str, units: list[Unit]) -> list[Unit]:
    """Return the working units that match `wanted`, from a list that has the best first.

    The first one chosen carries a note that says which units could not train.
    """
    sound = [unit for unit in units if not unit.fault]
    kind = sound[0].hardware.kind if wanted == "auto" else wanted
    faults = "".join(
        f"The {unit.hardware.description} ({unit.device}) cannot train: {unit.fault.rstrip('.')}. "
        for unit in units
        if unit.fault and wanted in ("auto", unit.hardware.kind, unit.device)
    )
    if not (chosen := [unit for unit in sound if kind in (unit.hardware.kind, unit.device)]):
        missing = faults or f"torch {version('torch')} finds no {kind} device here. "
        raise BarnraiseError(f"{missing}Leave out --device, or see what `barnraise doctor` says.")
    if faults:
        instead = "The processor trains instead. " if kind == "cpu" else ""
        note = f"{faults}{instead}`barnraise doctor` says what to do."
        chosen[0] = chosen[0].model_copy(update={"note": note})
    return chosen

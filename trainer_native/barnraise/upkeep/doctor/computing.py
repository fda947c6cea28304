"""This module checks that torch suits the cards, and that each device gets its sums right."""

import os
import platform
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from pydantic import ValidationError

from barnraise.protocol.messages import Message
from barnraise.upkeep.doctor.findings import Finding, failed, ok, skipped, warning
from barnraise.upkeep.installer.builds import (
    AUTO,
    BUILD_VARIABLE,
    builds_for,
    choose_build,
    obstacle,
)
from barnraise.upkeep.installer.cards import Card, find_cards
from barnraise.upkeep.installer.program import running_program

CHILD = (sys.executable, "-P", "-m", "barnraise.upkeep.doctor.vectors")
_CHILD_SECONDS = 300
_HIDERS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_DRIVER_REMEDIES = {
    "nvidia": "Restart the machine, or install NVIDIA's driver again.",
    "amd": "Join the groups render and video, which may use /dev/kfd, and sign in again.",
    "intel": "Install Intel's driver and its Level Zero runtime. On Linux, join the group render.",
    "apple": "Update macOS. A virtual machine may have no GPU.",
}
_HARDWARE_REMEDY = (
    "Do not lend it until this passes, because audits take wrong sums for cheating. Close what "
    "fills its memory, undo any overclocking, update its driver, and run `barnraise update`."
)

Line = TypeVar("Line", bound=Message)


class TorchFacts(Message):
    version: str
    build: str
    devices: list[str]
    """The list names the processor first, and then each GPU."""


class Trial(Message):
    fault: str


def check_computing() -> Iterator[Finding]:
    output, ending = _run_child()
    if not (facts := next(_lines(output, TorchFacts), None)):
        yield failed("torch", f"torch does not start: {ending}.", _reinstalling())
        yield skipped("arithmetic", "It needs torch.")
        return
    yield check_build(facts, find_cards())
    faults = [trial.fault for trial in _lines(output, Trial)] + [ending]
    for name, fault in zip(facts.devices, faults, strict=False):
        if fault:
            yield failed("arithmetic", f"On {name}, {fault.rstrip('.')}.", _HARDWARE_REMEDY)
        else:
            yield ok("arithmetic", f"On {name}, a product, a patch and training are right.")
    for name in facts.devices[len(faults) :]:
        yield skipped("arithmetic", f"The check ended before {name}.")


def check_build(facts: TorchFacts, cards: Sequence[Card]) -> Finding:
    torch, system = f"torch {facts.version}", platform.system()
    if gpus := facts.devices[1:]:
        return ok("torch", f"{torch} drives {', '.join(gpus)}.")
    if not cards:
        return ok("torch", f"{torch} runs on the processor. There is no GPU that it could use.")
    wanted = choose_build(cards, system).name
    if not (card := next((card for card in cards if wanted in builds_for(card, system)), None)):
        return warning("torch", *obstacle(cards[0]))
    if facts.build not in builds_for(card, system):
        detail = f"{torch} is the {facts.build} build, and the {card.name} needs {wanted}."
        record = (program := running_program()) and program.record()
        if record and record.asked_build != AUTO:
            remedy = f"To lend it, run `barnraise update` with {BUILD_VARIABLE} set to {AUTO}."
            return warning("torch", detail, remedy)
        return failed("torch", detail, _reinstalling())
    if hider := next((name for name in _HIDERS if name in os.environ), None):
        return warning("torch", f"{hider} hides the {card.name}.", "Unset it to lend the card.")
    return failed("torch", f"{torch} does not find the {card.name}.", _DRIVER_REMEDIES[card.maker])


def _reinstalling() -> str:
    if running_program():
        return "Run `barnraise update`."
    return "Install with the line on the site's /contribute/ page, which picks the right torch."


def _run_child() -> tuple[bytes, str]:
    """Run the checks in a child process, and return its output and a note on how it ended.

    The note serves as the reason if the output stops early.
    """
    try:
        done = subprocess.run(
            CHILD, stdin=subprocess.DEVNULL, capture_output=True, timeout=_CHILD_SECONDS
        )
    except subprocess.TimeoutExpired as late:
        return late.stdout or b"", f"the check hung for {_CHILD_SECONDS} s"
    last_words = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
    return done.stdout, ": ".join([f"the check ended with status {done.returncode}", *last_words])


def _lines(output: bytes, kind: type[Line]) -> Iterator[Line]:
    for line in output.splitlines():
        with suppress(ValidationError):  # Drivers print there too.
            yield kind.model_validate_json(line)

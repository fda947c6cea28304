"""This module chooses the devices that write an answer."""

import random
from collections import Counter

from barnraise.coordination.stage_memory import ANSWERS_AT_ONCE
from barnraise_web.inference.serving.models import Answer, Service
from barnraise_web.inference.serving.selectors import answers_on, keepers_of
from barnraise_web.runs.models import Placement
from barnraise_web.runs.splitting.arranging import holds, whole_of
from barnraise_web.runs.splitting.selectors import StageView, stages_of


class Chains:
    """This class forms chains from the devices that can serve one model.

    The model's hosts come first, and then the devices that must load it from their disks.
    """

    def __init__(self, service: Service, hosts: list[Placement]) -> None:
        held = [
            StageView(view.span, [host for host in view.placements if holds(host, service.version)])
            for view in stages_of(hosts)
        ]
        self._layouts = held, [StageView(whole_of(service.run), keepers_of(service.run))]
        views = (view for layout in self._layouts for view in layout)
        self._there = {str(host.pk) for view in views for host in view.placements}
        self._load, self._busy = service.load, Counter[str]()

    def keep(self, answer: Answer) -> bool:
        """Return whether the answer's chain is all there, and if so count its devices as busy."""
        if is_whole := bool(answer.chain) and self._there >= set(answer.devices):
            self._busy.update(answer.devices)
        return is_whole

    def take(self) -> list[tuple[str, int]]:
        """Take a free device of each stage, and return each with its stage's operations.

        The list is empty if too few devices are free.
        """
        for layout in self._layouts:
            free = [self._free_in(view, leads=not number) for number, view in enumerate(layout)]
            if free and all(free):
                self._busy.update(devices := list(map(_least_busy, free)))
                work = (self._load.operations(view.span.first, view.span.end) for view in layout)
                return list(zip(devices, work, strict=True))
        return []

    def _free_in(self, view: StageView, leads: bool) -> list[Placement]:
        most = 1 if leads else ANSWERS_AT_ONCE
        return [host for host in view.placements if self._busy[str(host.pk)] < most]


def _least_busy(hosts: list[Placement]) -> str:
    """Return the id of the host with the fewest answers, counting those of its cached experts.

    A tie is broken at random, weighted by speed.
    """
    busy = Counter(device for answer in answers_on(hosts) for device in answer.devices)
    fewest = min(busy[str(host.pk)] for host in hosts)
    best = [host for host in hosts if busy[str(host.pk)] == fewest]
    speeds = [host.offer.operations_per_second or 1 for host in best]
    return str(random.choices(best, speeds)[0].pk)

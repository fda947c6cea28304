"""This module reads what a mixture's page says."""

from dataclasses import dataclass
from functools import cached_property

from barnraise.protocol.resources import Evaluation
from barnraise_web.pages.selectors.comparison import MAX_RUNS
from barnraise_web.runs.models import Module, Run, Version
from barnraise_web.runs.paths.selectors import paths_of
from barnraise_web.runs.selectors.lineage import taint_of_mixture
from barnraise_web.runs.selectors.overview import Overview

_FLOAT_BYTES = 4


@dataclass(frozen=True)
class PathRow:
    run: Run
    name: str
    devices: int
    evaluated: Version | None


@dataclass(frozen=True)
class Level:
    layers: str
    modules: list[tuple[Module, list[PathRow]]]


@dataclass
class MixtureReport:
    """This report describes a mixture, which must have been prepared."""

    run: Run

    @cached_property
    def overview(self) -> Overview:
        return Overview([self.run])

    @cached_property
    def evaluation(self) -> Evaluation | None:
        return self.overview.evaluation(self.run)

    @property
    def taint(self) -> str:
        return taint_of_mixture(self.run)

    @cached_property
    def paths(self) -> list[PathRow]:
        overview, name_of = self.overview, paths_of(self.run).name_of
        return [
            PathRow(path, name_of(path.path), overview.devices(path), overview.evaluated(path))
            for path in self.run.parts
        ]

    @property
    def compared(self) -> list[int]:
        """Return the ids of the paths' runs, up to as many as a chart holds."""
        return [path.run.pk for path in self.paths[:MAX_RUNS]]

    @property
    def devices(self) -> int:
        return sum(path.devices for path in self.paths)

    @cached_property
    def levels(self) -> list[Level]:
        plan, levels, first = paths_of(self.run), [], 1
        modules = list(self.run.modules.all())
        for level, count in enumerate(plan.layers):
            rows = [
                (module, [self.paths[path] for path in plan.users_of(level, module.number)])
                for module in modules
                if module.level == level
            ]
            span = f"layers {first} to {first + count - 1}" if count > 1 else f"layer {first}"
            levels.append(Level(span, rows))
            first += count
        return levels

    @property
    def parameters(self) -> int:
        """Estimate the parameters in all modules from their files' sizes, which count headers."""
        return sum(m.size for level in self.levels for m, _ in level.modules) // _FLOAT_BYTES

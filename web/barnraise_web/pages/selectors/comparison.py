"""Several runs of a project, side by side."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.pages.selectors.report import RunReport
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import Visitor
from barnraise_web.runs.selectors.access import visible_runs

MAX_RUNS = 8  # As many as there are kinds of line in chart.css.
MAX_SETTINGS = 200


@dataclass
class ComparedRuns:
    reports: list[RunReport]

    @property
    def prepared(self) -> list[RunReport]:
        """The others have no plan, and nothing to draw."""
        return [report for report in self.reports if report.run.head]

    @property
    def live(self) -> bool:
        return any(report.live for report in self.reports)

    @cached_property
    def differences(self) -> list[tuple[str, list[str | None]]]:
        """Each setting that is not the same in all prepared runs, with its value in each."""
        plans = [dict(flattened(report.run.plan_data)) for report in self.prepared]
        names = sorted({name for plan in plans for name in plan})
        rows = ((name, [plan.get(name) for plan in plans]) for name in names)
        return [(name, values) for name, values in rows if len(set(values)) > 1]

    @property
    def shown_differences(self) -> list[tuple[str, list[str | None]]]:
        return self.differences[:MAX_SETTINGS]


def comparison_of(visitor: Visitor, project: Project, run_ids: Sequence[int]) -> ComparedRuns:
    runs = visible_runs(visitor).filter(project=project).in_bulk(run_ids)
    for run_id in run_ids:
        if run_id not in runs:
            raise RefusedError(Code.NOT_FOUND, f"There is no run {run_id} in {project.path}.")
    return ComparedRuns([RunReport(runs[run_id]) for run_id in run_ids])


def flattened(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Dotted names with their values in words. A setting that is not set is left out."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value, 1))
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from flattened(inner, f"{name}.{key}" if name else key)
    elif isinstance(value, str):
        yield name, value
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield name, f"{value:,}" if isinstance(value, int) else f"{value:,.10g}"
    elif value is not None:
        yield name, json.dumps(value, ensure_ascii=False)

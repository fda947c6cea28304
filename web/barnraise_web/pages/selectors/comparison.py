"""This module reads several runs of a project, to show them side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.pages.selectors.differences import Row, differences_of
from barnraise_web.pages.selectors.report import RunReport
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import Visitor
from barnraise_web.runs.selectors.access import visible_runs

MAX_RUNS = 8  # As many as there are kinds of line in chart.css.


@dataclass
class ComparedRuns:
    reports: list[RunReport]

    @property
    def prepared(self) -> list[RunReport]:
        """Return the prepared runs' reports. The other runs have no plan, and nothing to draw."""
        return [report for report in self.reports if report.run.head]

    @property
    def live(self) -> bool:
        return any(report.live for report in self.reports)

    @cached_property
    def differences(self) -> list[Row]:
        return differences_of([report.run for report in self.prepared])


def comparison_of(visitor: Visitor, project: Project, run_ids: Sequence[int]) -> ComparedRuns:
    runs = visible_runs(visitor).filter(project=project).in_bulk(run_ids)
    for run_id in run_ids:
        if run_id not in runs:
            raise RefusedError(Code.NOT_FOUND, f"There is no run {run_id} in {project.path}.")
    return ComparedRuns([RunReport(runs[run_id]) for run_id in run_ids])

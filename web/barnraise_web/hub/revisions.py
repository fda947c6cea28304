"""Which checkpoint a project's name and a revision stand for."""

import re

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import Visitor
from barnraise_web.runs.models import Version
from barnraise_web.runs.selectors.access import visible_runs
from barnraise_web.runs.selectors.lineage import stops_in_force, taint_of
from barnraise_web.runs.selectors.versions import get_checkpoint

_NAMED = re.compile(r"run-([0-9]{1,18})(?:-version-([0-9]{1,9}))?")
_COMMIT = re.compile(r"([0-9a-f]{8})([0-9a-f]{8})[0-9a-f]{24}")


def commit_of(version: Version) -> str:
    """Clients cache by this, and ask for it in place of the revision."""
    return f"{version.run_id:08x}{version.number:08x}{version.hash[:24]}"


def checkpoint_at(visitor: Visitor, project: Project, revision: str) -> Version:
    runs = visible_runs(visitor).filter(project=project)
    if revision == "main":
        final = Version.objects.filter(run__in=runs, run__whole=None, finished_at__isnull=False)
        stops = stops_in_force().runs
        for version in final.select_related("run").order_by("-finished_at"):
            if version.run_id not in stops and not taint_of(version):
                return version
    elif named := _NAMED.fullmatch(revision):
        if found := runs.filter(pk=int(named[1])).first():
            return get_checkpoint(found, int(named[2]) if named[2] else None)
    elif commit := _COMMIT.fullmatch(revision):
        found = runs.filter(pk=int(commit[1], 16)).first()
        if found and commit_of(version := get_checkpoint(found, int(commit[2], 16))) == revision:
            return version
    raise RefusedError(
        Code.NOT_FOUND,
        "The revision main is the run that finished last. Others are run-N and run-N-version-M.",
    )

"""This module finds the checkpoint that a project's name and a revision stand for."""

import re

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import Visitor
from barnraise_web.runs.models import Version
from barnraise_web.runs.selectors.access import visible_runs
from barnraise_web.runs.selectors.lineage import stops_in_force, taint_of
from barnraise_web.runs.selectors.versions import get_checkpoint

_NAMED = re.compile(r"run-([0-9]{1,18})(?:-version-([0-9]{1,9}))?")
_COMMIT = re.compile(r"([0-9a-f]{8})([0-9a-f]{8})[0-9a-f]{22}([0-9a-f]{2})")


def commit_of(version: Version, replayed: float = 0) -> str:
    """Return the commit id that stands for a version and its replayed share.

    Clients cache files by this id, and ask for it in place of the revision. The replayed share
    grows after a run has ended, and is signed, so each share is a commit of its own.
    """
    last = int(version.hash[22:24], 16) ^ round(100 * replayed)
    return f"{version.run_id:08x}{version.number:08x}{version.hash[:22]}{last:02x}"


def replayed_at(revision: str, version: Version, now: float) -> float:
    """Return the replayed share that a commit stands for, but no more than the share `now`.

    A revision that names no share gets `now`.
    """
    commit = _COMMIT.fullmatch(revision)
    pinned = int(commit[3], 16) ^ int(version.hash[22:24], 16) if commit else 0
    return min(pinned / 100 or now, now)


def checkpoint_at(visitor: Visitor, project: Project, revision: str) -> Version:
    runs = visible_runs(visitor).filter(project=project)
    if revision == "main":
        final = Version.objects.filter(run__in=runs.roots(), finished_at__isnull=False)
        stops = stops_in_force().runs
        for version in final.select_related("run").order_by("-finished_at"):
            if version.run_id not in stops and not taint_of(version):
                return version
    elif named := _NAMED.fullmatch(revision):
        if found := runs.filter(pk=int(named[1])).first():
            return get_checkpoint(found, int(named[2]) if named[2] else None)
    elif commit := _COMMIT.fullmatch(revision):
        found = runs.filter(pk=int(commit[1], 16)).first()
        named_version = found and get_checkpoint(found, int(commit[2], 16))
        if named_version and commit_of(named_version)[:-2] == revision[:-2]:
            return named_version
    raise RefusedError(
        Code.NOT_FOUND,
        "The revision main is the run that finished last, of those that are neither stopped nor "
        "tainted. Others are run-N and run-N-version-M.",
    )

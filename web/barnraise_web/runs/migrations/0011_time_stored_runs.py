"""Work out stored runs' training times, and whom their heals keep out, from what they recorded."""

from bisect import bisect_right
from datetime import datetime
from itertools import pairwise
from typing import Any

from django.apps.registry import Apps
from django.db import migrations
from django.db.models import Min, Q

_GOING_ON = ("Set the run to running.", "Lifted the stop on the run.")


def time_runs(apps: Apps, schema_editor: object) -> None:
    log = apps.get_model("projects", "Action").objects
    runs: Any = apps.get_model("runs", "Run").objects
    for run in runs.exclude(started_at=None).only("started_at", "state", "mixture"):
        own = Q(run_number__in=[run.pk, run.mixture_id or run.pk], text__in=_GOING_ON)
        entries = log.filter(own | Q(text="Lifted the stop on the site."))
        starts = sorted([run.started_at, *entries.values_list("created_at", flat=True)])
        if newest := _time_versions(run, starts):
            runs.filter(pk=run.pk).update(
                timing=run.state == "running",
                timed_seconds=newest.training_seconds,
                timed_at=max(newest.created_at, starts[-1]),
            )


def _time_versions(run: Any, starts: list[datetime]) -> Any:
    """A round counts from when the run last went on before the round's first lease."""
    versions = list(run.versions.only("run", "number", "created_at", "training_seconds"))
    rounds = run.rounds.values_list("number", "opened_at").annotate(Min("leases__issued_at"))
    moments = {number: (opened_at, leased_at) for number, opened_at, leased_at in rounds}
    for before, version in pairwise(versions):
        opened_at, leased_at = moments.get(version.number, (version.created_at, None))
        went_on = starts[: bisect_right(starts, leased_at or version.created_at)]
        began = max(before.created_at, opened_at, *went_on[-1:])
        seconds = max((version.created_at - began).total_seconds(), 0)
        version.training_seconds = before.training_seconds + seconds
        if went_on and went_on[-1] > opened_at:
            run.rounds.filter(number=version.number).update(opened_at=began)
    run.versions.bulk_update(versions, ["training_seconds"], batch_size=500)
    return versions[-1] if versions else None


def link_bars(apps: Apps, schema_editor: object) -> None:
    heals = apps.get_model("runs", "Heal").objects
    for heal in heals.filter(by_choice=True, cleared=False, repeats=None):
        work = heal.run.updates.filter(lease__device__owner__in=heal.run.barred.all())
        authors = work.values_list("pk", "lease__device__owner")
        heal.barred.set({account for key, account in authors if str(key) in heal.updates})


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0001_initial"),
        ("runs", "0010_training_time_and_bars"),
    ]

    operations = [
        migrations.RunPython(time_runs, migrations.RunPython.noop),
        migrations.RunPython(link_bars, migrations.RunPython.noop),
    ]

"""Fills an empty site with runs, and with devices that have been training on them for a while.

It is a process of its own, with the site's variables. Arguments: a `Shape` as JSON, and a file for
what the devices know.
"""

import json
import sys
from pathlib import Path
from unittest import mock

import django

from barnraise.coordination.seats import SEATS
from barnraise.protocol import work
from tests.benchmarks.crowd.shape import LEASE_STEPS, Shape


def make_runs(count):
    """One is prepared, and the others are forks of its first version."""
    from barnraise_web.infra import child
    from barnraise_web.infra.models import Job
    from barnraise_web.jobs.forking import fork
    from barnraise_web.runs.models import Run
    from barnraise_web.runs.services.creating import MAX_LIVE_RUNS
    from tests import factories

    def in_this_process(module, text, *_):
        return *child.answer(module[1], module[2], text), ""

    project = factories.make_project(factories.make_user())
    method = {"lease_steps": LEASE_STEPS, "overlap": False}
    # A device that does not train cannot pass an audit.
    options = {"steps": 10**7, "method": method, "trust": {"audits": False}}
    first = factories.make_run(project, prepare=False, **options)
    with mock.patch("barnraise_web.infra.children._run", in_this_process):
        factories.app.tasks["prepare"].run()
    first.refresh_from_db()
    for number in range(1, count):
        if not number % MAX_LIVE_RUNS:
            project = factories.make_project(factories.make_user())
        same = {"recipe": first.recipe, "plan_data": first.plan_data, "forked_from": first.head}
        fork(project.runs.create(name=f"Run {number}", access="open", **same).pk)
    Job.objects.all().delete()  # Surveys and first evaluations, which would be long past.
    runs = list(Run.objects.filter(state="running").select_related("head").order_by("pk"))
    assert len(runs) == count, f"a run did not start. {first.note}"
    return runs


def make_devices(shape, runs):
    from barnraise_web.accounts.models import Device, User
    from barnraise_web.accounts.tokens import new_token
    from barnraise_web.runs.models import Participant

    names = [f"volunteer{number}" for number in range(shape.devices)]
    owners = User.objects.bulk_create(User(username=name) for name in names)
    tokens = [new_token() for _ in names]
    devices = Device.objects.bulk_create(
        Device(owner=owner, name="laptop", token_hash=token_hash)
        for owner, (_, token_hash) in zip(owners, tokens, strict=True)
    )
    known, places = [{"token": token} for token, _ in tokens], []
    for number in range(min(shape.regulars, SEATS * len(runs))):
        run, speed = runs[number % len(runs)], shape.steps_per_second
        places.append(
            Participant(run=run, device=devices[number], stage="ready", steps_per_second=speed)
        )
        replica = work.ReplicaState(run=run.pk, version=run.head.name).model_dump()
        known[number] |= {"replica": replica, "phase": number % len(runs) / len(runs)}
    Participant.objects.bulk_create(places)
    return known


def main():
    django.setup()
    from django.core.management import call_command
    from django.db import connection

    call_command("migrate", verbosity=0)
    shape = Shape(**json.loads(sys.argv[1]))
    runs = make_runs(shape.runs)
    seeded = {"shapes": runs[0].shapes, "devices": make_devices(shape, runs)}
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")  # As autovacuum would long have.
    Path(sys.argv[2]).write_text(json.dumps(seeded))


if __name__ == "__main__":
    main()

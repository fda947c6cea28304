"""Runs with a history, made cheaply, and what their stores hold."""

from datetime import timedelta
from unittest import mock

from django.utils import timezone

from barnraise_web.infra.blobs import all_entries
from barnraise_web.infra.models import Job
from barnraise_web.ops.retention import collecting
from barnraise_web.ops.retention.inventory import all_named
from tests.factories import make_run, take_leases, work_off


def make_short_run(project, steps=40, **options):
    """With so little held out that it has many checkpoints."""
    options = {"method": {"lease_steps": 1}, "data": {"held_out": 0.01}} | options
    return make_run(project, steps=steps, **options)


def advance(run, rounds, devices):
    """With no evaluations."""
    for _ in range(rounds):
        for device, lease in take_leases(devices):
            assert device.hand_in(lease).status_code == 201
        work_off("screen", "merge")
        Job.objects.filter(task="evaluate").delete()
    run.refresh_from_db()


def stored():
    return {(entry.store, entry.hash) for entry in all_entries()}


def named():
    return set(all_named())


def hours_later(hours):
    return mock.patch.object(timezone, "now", return_value=timezone.now() + timedelta(hours=hours))


def collect_all(run):
    """Find the strays, and take them when their grace is over."""
    for hours in (0, 4):
        with hours_later(hours):
            collecting.collect(run.store.name)

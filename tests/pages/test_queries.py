"""No page's number of queries grows with the number of devices or rounds."""

import re
import uuid
from collections import Counter
from itertools import product
from pprint import pformat
from unittest import mock

import pytest
from django.core.cache import caches
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from barnraise_web.accounts import presence
from barnraise_web.accounts.models import Device, User
from barnraise_web.devices.models import Agent, Energy
from barnraise_web.projects.oversight import log
from barnraise_web.runs.selectors.access import runs_open_to
from barnraise_web.runs.selectors.previews import _welcome_devices
from barnraise_web.teams.models import Team
from barnraise_web.trust.models import Referee
from tests import factories
from tests.pages.test_access import ANSWERS, address  # noqa: F401

VALUES = re.compile(r"(('[^']*'(::\w+)?|\d+)(, )?)+")
ADMIN_LISTS = ("accounts_device", "accounts_user", "projects_project", "trust_referee")


@pytest.fixture
def run(project):
    """With room for every device in each round."""
    return factories.make_run(project, steps=60_000)


def grow(run, owner, devices, rounds):
    """Two more devices, one of them a stranger's, more rounds, and all that those leave behind."""
    new = [factories.Volunteer(owner), factories.Volunteer()]
    devices += new
    Team.objects.get().teammates.create(account=new[1].owner)
    run.project.members.create(account=new[1].owner)
    for _ in range(rounds):
        with mock.patch.object(timezone, "now", return_value=timezone.now()):
            leases = [(device, device.take_lease(steps=1)) for device in devices]
        for device, lease in leases:
            device.hand_in(lease)
        factories.work_off()
        factories.do_errands(devices)
    for volunteer in new:
        device, update = volunteer.device, run.updates.filter(lease__device=volunteer.device)[0]
        Agent.objects.get_or_create(device=device)
        Energy.objects.update_or_create(device=device, run=run, defaults={"measured_joules": 9})
        Referee.objects.create(device=device, project=run.project)
        audit = run.audits.create(
            update=update,
            author=device,
            auditor=devices[0].device,
            cause="chance",
            finding="fault",
            evidence_data={"cause": "chance", "rechecked": False},
            closed_at=run.created_at,
        )
        verdict = audit.verdicts.create(
            account=device.owner, device=device, fraud=False, bans=False, appealed_at=run.created_at
        )
        verdict.searches.create(run=run, done=True)
        log(device.owner, "Looked on.", run.project, run.pk)
    run.versions.update(checkpoint=True, held_out_loss=1.0)
    run.refresh_from_db()
    for device in devices:  # Pages say more of a device that is at work.
        device.ask()


def queries_of(client, url):
    """By their text without its values. Whatever is remembered between requests is forgotten."""
    caches["default"].key_prefix = uuid.uuid4().hex
    with CaptureQueriesContext(connection) as captured:
        assert client.get(url).status_code < 500
    return Counter(VALUES.sub("?", query["sql"]) for query in captured)


def test_no_page_makes_more_queries_for_more_devices_and_rounds(
    address,  # noqa: F811
    run,
    owner,
    as_owner,
    steady_paces,
):
    User.objects.filter(pk=owner.pk).update(is_staff=True, is_superuser=True)
    Device.objects.update(present_until=None)  # The fixture's own would hold up the rounds.
    factories.work_off()
    fixed = [address(name) for name, method in ANSWERS if method == "get"]
    fixed += [reverse("monitoring:page"), f"{address('compare')}?runs={run.pk}"]
    fixed += [reverse(f"admin:{name}_changelist") for name in ADMIN_LISTS]

    def measure():
        urls = {url: url for url in fixed}
        urls["the newest version"] = run.head.get_absolute_url()
        urls["the newest round"] = f"{address('trust')}?version={run.head.number}"
        return {
            (name, who): queries_of(client, url)
            for name, url in urls.items()
            for who, client in (("operator", as_owner), ("nobody", Client()))
        }

    devices = []
    grow(run, owner, devices, rounds=2)
    small, rounds_before = measure(), run.rounds.count()
    grow(run, owner, devices, rounds=3)
    large = measure()

    assert run.rounds.count() >= rounds_before + 3
    # A query that is made once may belong to a part of the page that has only now appeared.
    grown = [
        (page, sql)
        for page, queries in large.items()
        for sql, count in queries.items()
        if count > max(small[page][sql], 1)
    ]
    assert not grown, pformat(grown)


def test_a_preview_counts_just_the_devices_that_its_run_is_open_to(owner):
    project = factories.make_project(owner)
    run = factories.make_run(project, prepare=False)
    member, stranger, barred = (factories.make_user() for _ in range(3))
    project.members.create(account=member)
    run.barred.add(barred)
    people = [owner, member, stranger, barred]
    for person in people:
        presence.arrive(factories.Volunteer(person).device)
    for run.access, project.private, project.status in product(
        ("open", "invited"), (False, True), ("approved", "rejected")
    ):
        project.save()
        run.save()
        expected = {person for person in people if runs_open_to(person.pk).exists()}
        assert {device.owner for device in _welcome_devices(run)} == expected

"""No page's queries grow with the number of devices, rounds, runs or anything else."""

import io
import re
import uuid
from collections import Counter
from functools import partial
from itertools import product
from pprint import pformat
from unittest import mock

import pytest
from django.contrib import admin
from django.core.cache import caches
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from barnraise_web.accounts import presence
from barnraise_web.accounts.models import Device, User
from barnraise_web.accounts.teams import services as teams
from barnraise_web.accounts.teams.models import Team
from barnraise_web.audits.models import Referee
from barnraise_web.credit import spending
from barnraise_web.devices.models import Agent, Energy
from barnraise_web.inference.experts import services as experts
from barnraise_web.inference.serving import offering
from barnraise_web.infra.models import Job
from barnraise_web.projects.datasets import services as datasets
from barnraise_web.projects.invitations import LIFETIME
from barnraise_web.projects.oversight import log
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.access import runs_open_to
from barnraise_web.runs.selectors.previews import _welcome_devices
from barnraise_web.runs.services import creating, lifecycle, oversight
from tests import factories
from tests.experts.test_paths import make_mixture
from tests.pages.test_access import ANSWERS, address  # noqa: F401
from tests.samples import prose
from tests.site.test_api import ROUTES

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
        factories.do_inspections(devices)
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


def assert_none_grew(small, large):
    """A query that is made once may belong to a part of the page that has only now appeared."""
    grown = [
        (page, sql[-300:])
        for page, queries in large.items()
        for sql, count in queries.items()
        if count > max(small[page][sql], 1)
    ]
    assert not grown, pformat(grown)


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
    assert_none_grew(small, large)


def lengthen_lists(run, owner, number):
    """One more of all that a site, a project, an account or a run can list."""
    Job.objects.all().delete()
    project, person = run.project, factories.make_user()
    member, invited = factories.make_user(), factories.make_user()
    theirs = factories.make_project(person, f"Mill {number}")
    theirs.members.create(account=owner, role="editor")
    for each in (theirs, factories.make_project(owner, f"Shed {number}")):
        factories.make_run(each, prepare=False)
    project.members.create(account=member)
    for key, (account, to) in enumerate([(invited, project), (owner, theirs)]):
        to.invitations.create(
            account=account,
            invited_by=to.owner,
            key_hash=f"{number} {key}",
            expires_at=timezone.now() + LIFETIME,
        )
    project.probes.create(prompt="The", text="end")
    project.reports.create(reporter=person, text="Look at this.")
    hook = project.webhooks.create(url=f"http://127.0.0.1/{number}", added_by=owner)
    hook.deliveries.create(kind="test", state="failed")
    project.imports.create(address=f"https://example.org/{number}", problem="It was not there.")
    project.uploads.create(name=f"half-{number}.txt", size=9, key="key")
    datasets.add_file(owner, project, f"more-{number}.txt", io.BytesIO(prose().encode()))
    factories.api_token(owner)
    teams.found(person, f"Larks {number}")
    Team.objects.get(slug="owls").teammates.create(account=member)
    run.barred.add(invited)
    spending.put(10_000, account_id=owner.pk)
    spending.give(owner, project, 1, uuid.uuid4())

    states = ("running", "stopped", "paused", "cancelled", "finishing", "finished", "ready")
    runs = {state: factories.make_run(project, prepare=False) for state in states}
    Run.objects.filter(pk=runs["ready"].pk).update(starts_itself=False)
    with mock.patch.object(factories, "work_off", partial(factories.work_off, "prepare")):
        make_mixture(project)  # Other jobs would call the webhooks.
    Run.objects.filter(pk=runs["finished"].pk).update(state="finished", ended_at=timezone.now())
    lifecycle.command(owner, runs["paused"].pk, "pause")
    lifecycle.command(owner, runs["cancelled"].pk, "cancel")
    oversight.stop(owner, runs["stopped"], "It is being looked at.")
    finished = Run.objects.get(pk=runs["finished"].pk)
    first = run.tree.experts.earliest("pk")
    run.tree.experts.create(
        version=finished.head,
        subject=f"Larks {number}",
        state="admitted",
        profile=first.profile,
        fitness_data=first.fitness_data,
    )
    proposed = theirs.runs.get().versions.get()
    run.tree.experts.create(version=proposed, subject=f"Mill {number}", state="evaluating")
    for device in owner.devices.all():
        Energy.objects.create(device=device, run=finished, measured_joules=9)
    update = run.updates.earliest("pk")
    run.heals.create(kind="removal", state="dropped", cleared=True, updates={update.pk: 1})
    experts.publish(owner, finished.head)
    offering.offer(owner, finished.head, compressed=True)
    creating.fork_run(owner, finished.head, f"Fork {number}", 10_000)
    factories.work_off("fork")
    Run.objects.filter(pk=runs["finishing"].pk).update(state="finishing")
    factories.make_run(project, prepare=False)
    for volunteer in (factories.Volunteer(owner), factories.Volunteer(member)):
        volunteer.ask()


def test_no_page_or_route_makes_more_queries_for_longer_lists(
    address,  # noqa: F811
    run,
    owner,
    as_owner,
    steady_paces,
):
    User.objects.filter(pk=owner.pk).update(is_staff=True, is_superuser=True)
    owner.refresh_from_db()
    pages = [address(name) for name, method in ANSWERS if method == "get"]
    pages += [reverse("monitoring:page"), reverse("admin:index")]
    pages += [
        reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist")
        for model in admin.site._registry
    ]
    routes = [route for method, route, *_ in ROUTES if method == "get" and route != "schema/"]
    routes = [f"/api/v1/{route}".replace("{run}", str(run.pk)) for route in routes]
    routes = [route for route in routes if "{" not in route] + ["/v1/models"]
    visits = [(url, "operator", as_owner) for url in pages]
    visits += [(url, "token", factories.api_client(factories.api_token(owner))) for url in routes]
    visits += [(url, "nobody", Client()) for url in pages + routes]

    def measure(number):
        lengthen_lists(run, owner, number)
        compared = "&".join(f"runs={each.pk}" for each in Run.objects.filter(state="finished"))
        found = {(url, who): queries_of(client, url) for url, who, client in visits}
        return found | {"compare": queries_of(as_owner, f"{address('compare')}?{compared}")}

    assert_none_grew(measure(1), measure(2))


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

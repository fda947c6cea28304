"""Rows made through the real services, and devices that work in the test's own process."""

import io
import itertools
from datetime import UTC, datetime
from unittest import mock

import httpx
from asgiref.sync import async_to_sync
from django.test import Client
from django.utils import timezone

from barnraise.agent.orders import Follow, RunAhead, RunInspection, Train
from barnraise.agent.training.replica import Replica
from barnraise.protocol import work
from barnraise.protocol.recipe import parse_recipe
from barnraise.protocol.resources import NewProject
from barnraise_web.accounts import services as accounts
from barnraise_web.accounts.models import Token, User
from barnraise_web.accounts.tokens import bearer_of, new_token
from barnraise_web.config.celery import app
from barnraise_web.coordinator import owners
from barnraise_web.credit.boards import Board
from barnraise_web.credit.rankings import rows_of
from barnraise_web.infra.blobs import scratch_folder
from barnraise_web.infra.models import Job
from barnraise_web.jobs import tasks
from barnraise_web.projects import services as projects
from barnraise_web.projects.datasets import services as datasets
from barnraise_web.runs.services import creating
from tests.samples import prose, recipe_table

PASSWORD = "many hands, light work"
HARDWARE = work.Hardware(kind="cpu", description="Test CPU", memory_bytes=2**34)
_numbers = itertools.count(1)


def make_user(name=None, **fields):
    name = name or f"user{next(_numbers)}"
    return User.objects.create_user(name, f"{name}@example.org", PASSWORD, **fields)


def make_project(owner, name="Barn", status="approved"):
    """With one upload, prose.txt."""
    project = projects.create_project(owner, NewProject(name=name))
    project.status = "approved"
    datasets.add_file(owner, project, "prose.txt", io.BytesIO(prose().encode()))
    project.status = status
    project.save()
    return project


def make_run(project, prepare=True, **options):
    """`options` are those of `recipe_table`."""
    run = creating.create_run(project.owner, project, parse_recipe(recipe_table(**options)))
    if prepare:
        work_off()
        run.refresh_from_db()
    return run


def sweep_runs():
    """No worker hears a call to screen here, so each update that waits becomes a job at once."""
    owners.sweep(screen_all_before=datetime.max.replace(tzinfo=UTC))


def keep_time():
    sweep_runs()
    for chore in (*tasks.CHORES, *tasks.TIDYING):
        chore()


def work_off(*kinds):
    """Do what Celery would, until no job of these kinds is left: by default all but the slowest."""
    jobs = Job.objects.filter(task__in=kinds) if kinds else Job.objects.exclude(task="graphs")
    keep_time()
    while job := jobs.filter(not_before__lte=timezone.now()).first():
        app.tasks[job.task].run()
        if not jobs.exists():
            keep_time()
    assert not jobs.exists(), f"a job failed: {list(jobs)}"


def leaderboard(project=None):
    tasks.fold_ledger()
    return rows_of(Board(project_id=project and project.pk), 0, 100)


def api_client(token=None):
    return Client(headers={"Authorization": f"Bearer {token}"} if token else {})


def in_process(request):
    """Answer a request of httpx with the site in this process."""
    response = Client().generic(
        request.method,
        request.url.raw_path.decode(),
        request.read(),
        request.headers.get("Content-Type", "application/octet-stream"),
        headers={k: v for k, v in request.headers.items() if k in ("authorization", "range")},
    )
    stream = httpx.ByteStream(content_of(response) if response.streaming else response.content)
    return httpx.Response(response.status_code, headers=response.items(), stream=stream)


def api_token(user, kind=Token.Kind.API):
    return accounts.create_token(user, kind, "test")


def take_leases(devices):
    """Each device with its lease. Time stands still, or the later ones could miss the round."""
    with mock.patch.object(timezone, "now", return_value=timezone.now()):
        return [(device, device.take_lease()) for device in devices]


def train_rounds(run, count, devices=None):
    """Have `devices`, by default one new one, work through rounds."""
    devices = devices or [Volunteer()]
    for _ in range(count):
        for device, lease in take_leases(devices):
            assert device.hand_in(lease).status_code == 201
        work_off()
        do_inspections(devices)
    run.refresh_from_db()
    return devices


def finish(run, devices):
    """Have the devices work until the run has finished."""
    while run.state != "finished":
        assert run.state in ("running", "finishing"), run.note
        for device in devices:
            if lease := getattr(device.ask(), "lease", None):
                device.hand_in(device.train(lease))
        work_off()
        run.refresh_from_db()


def do_inspections(devices):
    """Until none of the devices has one."""
    while busy := [d for d in devices if d.device.inspections.filter(state="waiting").exists()]:
        for device in busy:
            device.ask()
        work_off()


class Volunteer:
    """A device that uses the real API and the real training code, one call at a time."""

    def __init__(self, owner=None, name="laptop"):
        self.owner = owner or make_user()
        self.token, token_hash = new_token()
        accounts.store_device(self.owner, name, token_hash)
        self.device = bearer_of(f"Bearer {self.token}")
        self.api = api_client(self.token)
        self.replica = self.state = self.run = self.head_start = None
        self.updates = {}

    def ask(self, **extra):
        """Ask for work once, and follow the route or do the inspection in the answer."""
        return self.follow(self.ask_only(**extra))

    def ask_only(self, **extra):
        extra = {"replica": self.state, "head_start": self.head_start} | extra
        request = work.WorkRequest(hardware=HARDWARE, **extra)
        response = self.api.post("/api/v1/work/", request.model_dump(), "application/json")
        assert response.status_code == 200, response.content
        return work.Work.model_validate_json(response.content).root

    def follow(self, answer):
        if isinstance(answer, work.Inspection):
            self.run_inspection(answer)
        elif isinstance(answer, work.Assignment) and answer.route:
            self.run = answer.run
            with scratch_folder() as folder:
                self._build(folder)
                self._fetch([hop.blob for hop in answer.route], folder)
                held = self.replica.follow(Follow(run=self.run, route=answer.route, blobs=folder))
            version = work.VersionName(number=answer.route[-1].version.number, hash=held)
            self.state = work.ReplicaState(run=self.run.id, version=version)
        return answer

    def take_lease(self, steps=None):
        """Catch up, take a lease, and train on it, for `steps` if given."""
        while not (answer := self.ask()).model_dump().get("lease"):
            assert not isinstance(answer, work.Wait), answer.reason
        return self.train(answer.lease, steps)

    def train(self, lease, steps=None):
        self.head_start = None
        with scratch_folder() as folder:
            self._fetch(lease.shards, folder)
            order = Train(lease=lease, blobs=folder, update=folder / "update")
            trained = self.replica.train(order, lambda done: done != steps)
            self.updates[lease.id] = (order.update.read_bytes(), trained)
        return lease

    def run_inspection(self, inspection):
        self.run, self.head_start = inspection.run, None
        with scratch_folder() as folder:
            self._build(folder)
            self._fetch(inspection.task.blobs, folder)
            order = RunInspection(
                run=self.run, task=inspection.task, blobs=folder, result=folder / "out"
            )
            reply, route = (
                self.replica.run_inspection(order, lambda _: True),
                f"/api/v1/errands/{inspection.id}",
            )
            if inspection.task.type == "appraisal":
                body = reply.measures.model_dump()
                response = self.api.post(f"{route}/measures/", body, "application/json")
            else:
                replay = self.alter_replay(inspection, order.result.read_bytes())
                response = self.api.put(f"{route}/replay/", replay)
        assert response.status_code == 200, response.content

    def alter_replay(self, inspection, replay):
        return replay

    def run_ahead(self, lease, steps):
        with scratch_folder() as folder:
            self._fetch(lease.next_head_start.shards, folder)
            trained = self.replica.run_ahead(RunAhead(lease=lease, blobs=folder), steps.__ne__)
        self.head_start = work.HeadStartDone(lease=lease.id, steps=trained.steps)

    def hand_in(self, lease, update=None, **report):
        """Upload what `take_lease` made, or something else in its place."""
        honest, trained = self.updates[lease.id]
        report = {
            "start": lease.start.hash,
            **trained.model_dump(exclude={"type", "unsaved"}),
        } | report
        return self.api.put(
            f"/api/v1/leases/{lease.id}/update/",
            honest if update is None else update,
            query_params=report,
        )

    def receipt(self, lease):
        return self.api.get(f"/api/v1/leases/{lease.id}/update/").json()

    def _build(self, folder):
        if not (self.replica and self.replica.serves(self.run)):
            self._fetch(self.run.blobs, folder)
            self.replica = Replica(self.run, HARDWARE, folder)

    def _fetch(self, blobs, folder):
        for blob in blobs:
            response = self.api.get(f"/api/v1/runs/{self.run.id}/blobs/{blob.hash}/")
            assert response.status_code == 200, response.content
            (folder / blob.hash).write_bytes(content_of(response))


def content_of(response):
    """The body of a response that streams from an asynchronous iterator."""

    async def gather():
        return b"".join([chunk async for chunk in response.streaming_content])

    return async_to_sync(gather)()

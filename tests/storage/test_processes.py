"""The product, where no two steps share a disk, and where storage goes away."""

import io

import pytest
from django.utils import timezone

from barnraise.protocol.files import NewUpload
from barnraise.protocol.hashing import blob_of
from barnraise_web.config.celery import app
from barnraise_web.infra import jobs
from barnraise_web.infra.models import Job
from barnraise_web.infra.storage import storage
from barnraise_web.projects import quotas
from barnraise_web.projects.datasets import uploads
from barnraise_web.runs.models import Question
from barnraise_web.runs.services import questions
from tests.factories import Volunteer, make_run, sweep_runs, work_off


@pytest.fixture
def apart(monkeypatch, elsewhere):
    """Each job starts on an empty disk."""
    attempt = jobs._attempt
    monkeypatch.setattr(jobs, "_attempt", lambda *given: (elsewhere(), attempt(*given)))


@pytest.mark.contract
def test_any_piece_of_a_file_may_reach_any_process(owner, project, elsewhere):
    text, used = b"A line of text.\n" * 10_000, quotas.storage_used(owner)
    upload = uploads.begin_upload(owner, project, NewUpload(name="a.txt", size=len(text), key="k"))
    for start in range(0, len(text), 50_000):
        elsewhere()
        assert quotas.storage_used(owner) == used + start
        piece = io.BytesIO(text[start : start + 50_000])
        upload = uploads.add_piece(owner, project, upload.pk, start, piece)
    assert upload.file.hash == blob_of(text).hash
    assert project.store.read(upload.file.hash) == text
    assert (storage().draft_size(upload.draft), quotas.storage_used(owner)) == (0, used + len(text))


@pytest.mark.production
def test_a_run_is_prepared_merged_evaluated_and_asked_on_separate_disks(project, apart):
    run, device = make_run(project), Volunteer()
    assert "steps on the site" in run.preparation.trial
    device.hand_in(device.take_lease(steps=1))
    work_off()
    assert run.updates.get().state == "merged"
    questions.ask(run.versions.get(number=0), prompt="The", temperature=0)
    work_off()
    assert Question.objects.values_list("answered", "problem").get() == (True, "")


@pytest.mark.production
def test_storage_that_is_away_refuses_no_update_and_fails_no_run(
    run, project, settings, apart, nobody_there
):
    device, endpoint = Volunteer(), settings.S3_ENDPOINT
    device.hand_in(device.take_lease(steps=1))
    second = make_run(project, prepare=False)
    sweep_runs()
    settings.S3_ENDPOINT = nobody_there
    for _ in range(7):
        for task in ("prepare", "screen"):
            app.tasks[task].run()
        Job.objects.update(not_before=timezone.now())
    second.refresh_from_db()
    assert (second.state, run.updates.get().state) == ("preparing", "received")

    settings.S3_ENDPOINT = endpoint
    work_off()
    second.refresh_from_db()
    assert (second.state, run.updates.get().state) == ("running", "merged")

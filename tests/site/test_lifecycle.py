import io

import psutil
import pytest

from barnraise.agent.trainer import Trainer
from barnraise.coordination.matching import MAX_FAILURES
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.resources import NewProject
from barnraise_web.audits.services.inspections import keep_inspections_moving
from barnraise_web.credit.models import Award
from barnraise_web.infra.models import Job
from barnraise_web.projects.datasets.services import add_file
from barnraise_web.projects.services import create_project
from barnraise_web.runs.selectors.overview import status_of
from barnraise_web.runs.selectors.versions import newest_checkpoint
from barnraise_web.runs.services.files import delete_file
from barnraise_web.runs.services.lifecycle import command
from tests.e2e.processes import has_ended, wait_for
from tests.factories import Volunteer, make_run, make_user, train_rounds, work_off


def test_a_pause_lets_work_come_in_gives_out_none_and_can_be_resumed(owner, run):
    device = Volunteer()
    lease = device.take_lease()
    command(owner, run.pk, "pause")
    device.hand_in(lease)
    work_off()
    assert device.ask().reason == "the run Barn is paused"
    assert newest_checkpoint(run).number == 1
    command(owner, run.pk, "resume")
    train_rounds(run, 1, [device])
    assert run.head.number == 2


def test_a_cancelled_run_keeps_its_model_and_credits_work_that_was_out(owner, run):
    (device,) = train_rounds(run, 1)
    lease = device.take_lease()
    command(owner, run.pk, "cancel")
    device.hand_in(lease)
    work_off()
    assert (run.versions.count(), newest_checkpoint(run).number) == (2, 1)
    assert Award.objects.filter(kind="lease").count() == 2
    with pytest.raises(RefusedError, match="cancelled"):
        command(owner, run.pk, "resume")


def test_cancelling_during_a_merge_publishes_nothing_more(owner, run):
    device = Volunteer()
    device.hand_in(device.take_lease())
    work_off("screen")
    command(owner, run.pk, "cancel")
    work_off()
    assert (run.versions.count(), run.updates.get().state) == (1, "unused")


def test_a_run_can_be_cancelled_before_it_is_prepared(owner, project):
    run = make_run(project, prepare=False)
    command(owner, run.pk, "cancel")
    work_off()
    run.refresh_from_db()
    assert (run.state, run.head) == ("cancelled", None)


def test_text_that_cannot_be_used_fails_the_run_with_the_cause(owner, project):
    add_file(owner, project, "short.txt", io.BytesIO(b"Too short. " * 20))
    run = make_run(project, data={"files": ["short.txt"], "context": 128})
    assert status_of(run).startswith("Failed. There is too little data")


@pytest.mark.real_children
def test_reading_is_stopped_at_the_sites_memory_limit(project, settings):
    run = make_run(project, prepare=False, data={"tokenizer": "bpe"})
    settings.WORK_MEMORY_BYTES = 1_000
    work_off()
    run.refresh_from_db()
    assert "more than the 1 kB of memory" in status_of(run)


def test_a_model_that_would_not_fit_is_refused_before_any_work(project):
    huge = {"hidden_size": 65_536, "num_hidden_layers": 256, "num_attention_heads": 512}
    with pytest.raises(RefusedError, match=r"14.3T parameters takes .* this site allows"):
        make_run(project, model={"config": huge})
    assert not project.runs.exists()
    assert not Job.objects.exists()


def test_devices_share_themselves_between_runs(project):
    runs = [make_run(project), make_run(project)]
    assert {Volunteer().ask().run.id for _ in runs} == {run.pk for run in runs}


@pytest.mark.parametrize(("status", "active"), [("rejected", True), ("approved", False)])
def test_a_withdrawn_projects_run_gets_no_devices_and_says_why(client, run, status, active):
    run.project.status, run.project.owner.is_active = status, active
    run.project.save()
    run.project.owner.save()
    assert Volunteer().ask().idle
    assert "withdrawn" in status_of(run)
    assert client.get(f"/api/v1/runs/{run.pk}/").status_code == 404


def test_a_device_that_keeps_failing_on_a_run_goes_to_another_and_the_run_says_so(project):
    heavy, other, device = make_run(project), make_run(project), Volunteer()
    assert device.ask().run.id == heavy.pk
    device.state = None
    answers = [device.ask(failed_run=heavy.pk).run.id for _ in range(MAX_FAILURES)]
    assert answers == [heavy.pk] * (MAX_FAILURES - 1) + [other.pk]
    assert "Training keeps failing on 1 of its devices" in status_of(heavy)


def test_a_file_can_be_deleted_once_no_run_is_reading_it(
    owner, project, django_capture_on_commit_callbacks
):
    run, file = make_run(project, prepare=False), project.files.get()
    with pytest.raises(RefusedError, match="is reading"):
        delete_file(owner, file)
    work_off()
    with django_capture_on_commit_callbacks(execute=True):
        delete_file(owner, file)
    assert not project.store.has(file.hash)
    train_rounds(run, 1)
    assert run.head.number == 1


@pytest.mark.parametrize(
    ("policy", "staff", "status"),
    [("approval", False, "pending"), ("approval", True, "approved"), ("open", False, "approved")],
)
def test_the_operator_chooses_who_needs_approval(db, settings, policy, staff, status):
    settings.PROJECT_POLICY = policy
    assert create_project(make_user(is_staff=staff), NewProject(name="Barn")).status == status


def test_the_operator_can_keep_projects_to_staff(owner, settings):
    settings.PROJECT_POLICY = "staff"
    with pytest.raises(RefusedError, match="Only staff"):
        create_project(owner, NewProject(name="Barn"))


def test_a_project_awaiting_approval_takes_no_files_or_runs(owner, project):
    project.status = "pending"
    with pytest.raises(RefusedError, match="awaiting the operator's approval"):
        add_file(owner, project, "a.txt", io.BytesIO(b"text"))
    with pytest.raises(RefusedError, match="awaiting the operator's approval"):
        make_run(project)


def test_no_upload_or_project_replaces_another_of_its_name(owner, project):
    names = [add_file(owner, project, "a.txt", io.BytesIO(t)).name for t in (b"1", b"2", b"1")]
    assert names == ["a.txt", "a-2.txt", "a.txt"]
    slugs = [create_project(owner, NewProject(name=name)).slug for name in ("Barn", "猫")]
    assert slugs == ["barn-2", "project"]


@pytest.mark.django_db(transaction=True)
def test_an_evaluation_that_is_cancelled_as_it_ends_fails_no_other_runs_trial(
    project, owner, monkeypatch
):
    def ends_as_it_is_killed(trainer, order, carry_on):
        reply, process = run_inspection(trainer, order, carry_on), psutil.Process(trainer.pid)
        command(owner, cancelled.pk, "cancel")
        keep_inspections_moving()
        wait_for(lambda: has_ended(process), "the training process to be killed")
        return reply

    run_inspection, cancelled = Trainer.run_inspection, make_run(project, prepare=False)
    work_off("prepare", "evaluate")
    with monkeypatch.context() as patched:
        patched.setattr(Trainer, "run_inspection", ends_as_it_is_killed)
        work_off()
    assert make_run(project).state == "running"

"""Opening a project, uploading to it, and the form that starts a run."""

import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from barnraise.protocol.limits import MAX_DESCRIPTION_LENGTH
from barnraise_web.projects.models import Project
from tests import factories

NEW_PROJECT = "/dashboard/projects/new/"
NEW_RUN = "/projects/owner/barn/runs/new/"
TINY = {"uploads": "prose.txt", "size": "tiny"}


@pytest.mark.parametrize(
    ("policy", "warning", "statuses"),
    [
        ("approval", "approves each project first", ["pending"]),
        ("open", "needs no approval", ["approved"]),
        ("staff", "Only staff", []),
    ],
)
def test_the_policy_is_stated_and_kept(policy, warning, statuses, as_owner, settings):
    settings.PROJECT_POLICY = policy
    assert warning in as_owner.get(NEW_PROJECT).text
    assert as_owner.post(NEW_PROJECT, {"name": "Barn"}).status_code == (302 if statuses else 403)
    assert [project.status for project in Project.objects.all()] == statuses


def test_only_staff_are_told_what_awaits_approval(as_owner, owner, client):
    factories.make_project(owner, status="pending")
    client.force_login(factories.make_user(is_staff=True))
    assert "1 project is awaiting" in client.get("/dashboard/").text
    assert "1 project is awaiting" not in as_owner.get("/dashboard/").text


def test_the_operators_note_and_the_files_are_not_public(as_owner, project, client):
    Project.objects.update(status_note="Mind the licence")
    for private in ("Mind the licence", "prose.txt"):
        assert private in as_owner.get(project.get_absolute_url()).text
        assert private not in client.get(project.get_absolute_url()).text


def test_editing_counts_line_breaks_as_browsers_do(as_owner, project):
    description = "a\r\n" * (MAX_DESCRIPTION_LENGTH // 2 - 1) + "ab"
    as_owner.post("/projects/owner/barn/edit/", {"name": "Mill", "description": description})
    project.refresh_from_db()
    assert (project.name, project.slug) == ("Mill", "barn")
    assert len(project.description) == MAX_DESCRIPTION_LENGTH


def test_a_bad_file_does_not_cost_the_others_their_upload(as_owner, project):
    contents = {"paper.pdf": b"%PDF-1.7", "empty.txt": b"", "good.txt": b"Some words."}
    files = [SimpleUploadedFile(name, content) for name, content in contents.items()]
    response = as_owner.post("/projects/owner/barn/upload/", {"files": files})
    assert response.status_code == 400
    for said in ("paper.pdf is a PDF", "empty.txt is empty", "Uploaded 1 file."):
        assert said in response.text
    assert [file.name for file in project.files.all()] == ["prose.txt", "good.txt"]


@pytest.mark.parametrize(
    ("data_bytes", "memory_bytes", "size"),
    [(1_000, 10**12, "tiny"), (10**8, 10**12, "medium"), (10**10, 10**9, "medium")],
)
def test_the_size_that_is_preselected(data_bytes, memory_bytes, size, as_owner, project, settings):
    settings.WORK_MEMORY_BYTES = memory_bytes
    project.files.update(size=data_bytes)
    page = as_owner.get(NEW_RUN).text
    assert re.findall(r'name="size" value="(\w+)" required checked', page) == [size]
    assert ("Too large for this site" in page) == (memory_bytes < 10**12)


def test_the_form_becomes_the_runs_plan(as_owner, project):
    fields = {"tokens": "64,000", "context": "32", "batch": "4", "learning_rate": "1e-3"}
    response = as_owner.post(NEW_RUN, TINY | fields | {"name": "First", "tokenizer": "bpe"})
    factories.work_off()
    run = project.runs.get()
    assert response["Location"] == run.get_absolute_url()
    assert (run.name, run.plan.tokenizer, run.plan.tokens) == ("First", "bpe", 64_000)
    assert (run.plan.context, run.plan.batch, run.plan.learning_rate) == (32, 4, 1e-3)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"batch": "0"}, "Give a whole number from 1 to 4,096"),
        ({"learning_rate": "nan"}, "Give a number from"),
        ({"tokens": "9" * 30}, "Give a whole number"),
        ({"tokens": "5"}, "less than one step"),
        ({"context": "\0"}, "Null characters"),
        ({"size": "large"}, "Choose a smaller model"),
        ({"uploads": []}, "Choose at least one file"),
        ({"uploads": "other.txt"}, "not one of the available choices"),
    ],
)
def test_a_refused_run_says_why_and_keeps_the_input(fields, reason, as_owner, project, settings):
    settings.WORK_MEMORY_BYTES = 10**9
    response = as_owner.post(NEW_RUN, TINY | {"name": "Keep me"} | fields)
    assert response.status_code == 400
    assert reason in response.text
    assert 'value="Keep me"' in response.text
    assert not project.runs.exists()


def test_a_run_needs_text_first(as_owner, project):
    project.files.all().delete()
    assert "A run needs data" in as_owner.get(NEW_RUN).text

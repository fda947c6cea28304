"""What a file holds, on its page and through the API, and who may see it."""

import io
import uuid

import pytest
from django.test import Client

from barnraise.protocol.sources import Layout
from barnraise_web.infra.models import Job
from barnraise_web.projects.datasets import surveys
from barnraise_web.projects.datasets.services import add_file
from barnraise_web.projects.datasets.survey_child import Answer
from tests.data.test_archives import as_zip, picture
from tests.factories import Volunteer, api_client, api_token, work_off

TABLE = b"town,<b>river\nUlm,Danube\nUlm,Danube\nBonn,\nBasel,<i>Rhine\n"
PAGES = "/projects/owner/barn/"


def test_an_unclear_table_is_read_once_its_columns_are_picked(api, client, owner, project):
    client.force_login(owner)
    api("post", "files/?name=towns.csv", TABLE)
    address = project.files.get(name="towns.csv").get_absolute_url()
    assert "data-changing" in client.get(address).text
    work_off()
    unclear = api("get", "files/towns.csv/").json()
    assert (unclear["state"], unclear["columns"]) == ("unclear", ["town", "<b>river"])
    assert "Pick columns" in client.get(PAGES).text
    assert 'value="pair" selected' in client.get(address).text

    form = {"shape": "pair", "answer": "<b>river", "text": "town", "licence": "CC0"}
    form["initial-prompt"] = "town"
    refused = client.post(address, form)
    assert (refused.status_code, "Pick a column for the prompt" in refused.text) == (400, True)
    assert client.post(address, form | {"prompt_template": "In {{ town }}?"}).status_code == 302
    work_off()
    file = project.files.get(name="towns.csv")
    assert (file.layout, file.licence) == (
        Layout(prompt="In {{ town }}?", answer="<b>river"),
        "CC0",
    )
    survey = api("get", "files/towns.csv/").json()["survey"]
    assert (survey["kind"], survey["records"], survey["duplicates"]) == ("chat", 3, 1)
    page = client.get(address).text
    for shown in ("Line 4", "In Basel?", "&lt;i&gt;Rhine", "In {{ town }}?</textarea>"):
        assert shown in page
    for absent in ("<i>Rhine", "<b>river", "data-changing"):
        assert absent not in page

    assert api("patch", "files/towns.csv/", {"licence": "MIT"}).json()["survey"] == survey
    assert api("patch", "files/towns.csv/", {"layout": {"prompt": "town"}}).status_code == 400
    api("patch", "files/towns.csv/", {"layout": {"text": "{{ town.__class__.__mro__ }}"}})
    work_off()
    stopped = api("get", "files/towns.csv/").json()
    assert (stopped["state"], stopped["columns"]) == ("unreadable", unclear["columns"])
    assert "The template for text" in client.get(address).text


def test_nested_folders_are_read_once_their_classes_are_chosen(api, client, owner, project):
    client.force_login(owner)
    members = {f"{folder}/1.png": picture(1) for folder in ("oak/sick", "oak/well", "elm/sick")}
    api("post", "files/?name=leaves.zip", as_zip(members))
    work_off()
    page = client.get(address := project.files.get(name="leaves.zip").get_absolute_url()).text
    assert all(words in page for words in ("Pick classes", "Its inner folder"))
    assert "Each row is" not in page
    assert client.post(address, {"classes": "inner"}).status_code == 302
    work_off()
    assert api("get", "files/leaves.zip/").json()["survey"]["labels"] == {"sick": 2, "well": 1}
    assert 'value="inner" selected' in client.get(address).text


def test_a_survey_under_an_earlier_layout_is_not_kept(api, project, monkeypatch):
    def call(function, request, seconds, still_wanted):
        if not request.source.layout.text:
            api("patch", "files/prose.txt/", {"layout": {"text": "later"}})
            assert not still_wanted()
        return Answer(refusal=request.source.layout.text or "earlier")

    monkeypatch.setattr(surveys, "call", call)
    assert not Job.objects.exists()
    surveys.request_missing_surveys()
    work_off()
    assert project.files.get().problem == "later"


@pytest.mark.real_children
def test_a_survey_past_its_limits_says_so(api, settings, monkeypatch):
    monkeypatch.setattr("barnraise_web.infra.children._LOOK_EVERY_SECONDS", 0.01)
    settings.WORK_MEMORY_BYTES = 1
    assert api("get", "files/prose.txt/").json()["state"] == "reading"
    work_off()
    assert "1 B of memory" in api("get", "files/prose.txt/").json()["problem"]


def test_a_renamed_file_keeps_its_format(owner, project):
    names = [add_file(owner, project, "a.1.csv.gz", io.BytesIO(t)).name for t in (b"a", b"b")]
    assert names == ["a.1.csv.gz", "a.1-2.csv.gz"]


@pytest.mark.parametrize("caller", ["nobody", "stranger", "device"])
def test_only_managers_get_in(caller, owner, stranger, project):
    token = {"nobody": None, "stranger": api_token(stranger), "device": Volunteer(owner).token}
    api, browser, some = api_client(token[caller]), Client(), uuid.uuid4()
    for method, route in (
        ("get", "files/prose.txt/"),
        ("patch", "files/prose.txt/"),
        ("post", "uploads/"),
        ("put", f"uploads/{some}/?offset=0"),
        ("post", "imports/"),
        ("get", f"imports/{some}/"),
    ):
        status = getattr(api, method)(f"/api/v1{PAGES}{route}").status_code
        assert status == (401 if caller == "nobody" else 403), route
    if caller == "stranger":
        browser.force_login(stranger)
    for method, route in (
        ("get", f"files/{project.files.get().pk}/"),
        ("post", f"files/{project.files.get().pk}/"),
        ("post", "uploads/"),
        ("put", f"uploads/{some}/?offset=0"),
        ("post", f"uploads/{some}/discard/"),
        ("post", "imports/"),
        ("post", f"imports/{some}/dismiss/"),
    ):
        status = getattr(browser, method)(PAGES + route).status_code
        assert status == (403 if caller == "stranger" else 302), route

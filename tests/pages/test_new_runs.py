"""A new run gets the files and the name that its owner expects, and Compare tells runs apart."""

import html
import io
import re
from copy import copy

import pytest
from django.test import Client
from pydantic import BaseModel

from barnraise.cli.previewing import describe
from barnraise.protocol.architectures import FAMILIES
from barnraise.protocol.limits import MAX_FILES, MAX_NAME_LENGTH
from barnraise.protocol.plan import Plan
from barnraise.protocol.recipe import parse_recipe
from barnraise.protocol.wording import short_count
from barnraise_web.deletion.projects import delete_run
from barnraise_web.pages.selectors.differences import LABELS
from barnraise_web.projects.datasets.models import DataFile
from barnraise_web.projects.datasets.services import add_file
from barnraise_web.projects.datasets.surveys import request_missing_surveys
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.previews import preview_of
from barnraise_web.runs.services import creating, lifecycle
from barnraise_web.runs.services.files import delete_file
from tests import factories
from tests.samples import as_json_lines, prose, questions, recipe_table
from tests.visiting import Visitor

PREPARE = "Prepare the run"


def upload(project, name, text):
    return add_file(project.owner, project, name, io.BytesIO(text.encode()))


def follow_link(page, words):
    return page.visitor.open(next(url for url, text in page.links.items() if text == words))


def ticked(form):
    return form.values(form.button(PREPARE))["uploads"]


def differences(client, *runs):
    ids = ",".join(str(run.pk) for run in runs)
    page = client.get(f"{runs[0].project.get_absolute_url()}compare/?runs={ids}").text
    rows = re.findall(r'<tr><th scope="row" class="wraps">(.*?)</th>(.*?)</tr>', page)
    return {html.unescape(name): re.findall(r">([^<]+)</td>", cells) for name, cells in rows}


def test_a_files_page_starts_a_run_on_that_file(project, owner, as_owner):
    upload(project, "more.txt", prose(seed=1))
    request_missing_surveys()
    factories.work_off()
    for file in project.files.all():
        form = follow_link(Visitor(owner).open(file.get_absolute_url()), "Start a run")
        assert ticked(form) == [file.name]
        assert (
            re.search(r'name="uploads" value="(.*?)"', as_owner.get(form.url).text)[1] == file.name
        )
    project.files.filter(pk=file.pk).update(is_model=True)
    form = form.reload()
    values = form.values(form.button(PREPARE))
    assert (values["size"], values["pretrained"]) == (["pretrained"], [file.name])


def test_a_clone_asks_before_it_goes_on_with_other_data(run, project, owner, as_owner):
    stale = follow_link(Visitor(owner).open(run.get_absolute_url()), "Clone")
    warning = "prose.txt has been deleted or replaced since, so a clone would not be the same run."
    assert warning not in stale.text
    delete_file(owner, project.files.get())
    assert warning in stale.reload().text
    upload(project, "prose.txt", prose(seed=1))
    refused = stale.press(PREPARE)
    assert (refused.status, warning in refused.text, project.runs.count()) == (400, True, 1)
    api = factories.api_client(factories.api_token(owner))
    assert warning in api.post(f"/api/v1/runs/{run.pk}/clone/", {}, "application/json").text

    assert refused.press(PREPARE, despite="on").status == 200
    factories.work_off()
    clone = project.runs.latest("pk")
    assert clone.name == "Barn (2)"
    contents = [each.preparation.file_hashes["prose.txt"][:12] for each in (run, clone)]
    assert differences(as_owner, run, clone)["Files"] == [
        f"prose.txt (content {content})" for content in contents
    ]


def test_compare_shows_files_and_plain_labels(run, project, client):
    upload(project, "more.txt", prose(seed=1))
    other = factories.make_run(
        project,
        data={"files": ["prose.txt", {"path": "more.txt", "weight": 2}]},
        model={"config": {"model_type": "gpt2", "n_embd": 16, "n_layer": 1, "n_head": 2}},
    )
    rows = differences(client, run, other)
    assert rows["Files"] == ["prose.txt", "prose.txt; more.txt (weight: 2)"]
    assert (rows["Model family"], rows["Width"]) == (["llama", "gpt2"], ["32", "16"])
    assert "Layers" not in rows
    assert not [name for name in rows if re.search(r"[._]", name)]


def keys_of(model, prefix=""):
    for name, field in model.model_fields.items():
        kinds = getattr(field.annotation, "__args__", [field.annotation])
        inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]
        inner = FAMILIES.values() if name == "architecture" else inner
        for kind in inner:
            yield from keys_of(kind, f"{prefix}{name}.")
        if not inner:
            yield prefix + name


def test_each_setting_of_a_plan_has_a_label_unless_it_follows_from_others():
    following = {"blueprint.base.hash", "blueprint.base.size", "origin.weights.size"}
    following |= {f"origin.carried_from.{key}" for key in ("entry", "fingerprint", "same_weights")}
    assert set(keys_of(Plan)) - following == set(LABELS)


@pytest.mark.contract
def test_no_two_runs_of_a_project_share_a_name(project, owner):
    def add(name):
        return creating.create_run(owner, project, parse_recipe(recipe_table(name=name)))

    first = add(None)
    assert [first.name, add(None).name] == ["Run 1", "Run 2"]
    lifecycle.command(owner, first.pk, "cancel")
    delete_run(owner, first.pk)
    assert add(None).name == "Run 3"
    names = [add(name).name for name in ("Barn", "Barn", "Barn (2)")]
    assert names == ["Barn", "Barn (2)", "Barn (3)"]
    longest = "x" * MAX_NAME_LENGTH
    assert [add(longest).name for _ in range(2)] == [longest, f"{longest[:-4]} (2)"]


def test_names_that_only_look_alike_are_numbered_too(project):
    names = ["\u00c9 a", "E\u0301 a", "\u00c9  a", "\u00c9 a\u200b"]
    made = [factories.make_run(project, prepare=False, name=name).name for name in names]
    assert made == [names[0], *(f"{name} ({n})" for n, name in enumerate(names[1:], start=2))]


def test_a_new_chat_run_explains_its_passes_and_shows_no_broken_character(project, owner, as_owner):
    pairs = [(f"{asked}\N{NO-BREAK SPACE}!", answer) for asked, answer in questions()]
    upload(project, "chats.jsonl", as_json_lines(pairs))
    table = recipe_table(data={"files": ["chats.jsonl"], "context": 128, "tokenizer": "bytes"})
    run = creating.create_run(owner, project, parse_recipe(table), start=False)
    factories.work_off()
    preview = preview_of(run := Run.objects.get())
    own, each = preview.sources[0].tokens, preview.estimate.pass_tokens
    assert run.plan.tokens / each == pytest.approx(preview.estimate.passes)
    words = f"has {short_count(own)} tokens, and a pass takes {short_count(each)} of the budget"
    for text in (as_owner.get(run.get_absolute_url()).text, describe(preview, examples=True)):
        assert f"{words}, because rows are padded" in text

    assert "\ufffd" in run.versions.get().samples[0], "an untrained model draws stray bytes"
    stored = run.preparation
    stored.sources_data[0]["examples"][0][-1]["text"] = "Yes.\x03"  # As earlier releases ended it.
    stored.save()
    assert "Yes.<end>" in describe(preview_of(Run.objects.get()), examples=True)
    assert "Yes.&lt;end&gt;" in (page := as_owner.get(run.get_absolute_url()).text)
    assert "\ufffd" not in page
    lifecycle.command(owner, run.pk, "start")
    for address in ("/", f"/runs/{run.pk}/live/", f"/runs/{run.pk}/versions/0/"):
        assert "\ufffd" not in as_owner.get(address).text


def test_a_card_has_no_empty_table_of_results(run, client):
    run.versions.update(held_out_loss=None)
    card = client.get(f"/api/v1/runs/{run.pk}/model/").json()["texts"]["README.md"]
    assert "## Results\n\nThese weights have not been measured on the held-out data.\n\n##" in card


def test_a_run_starts_from_a_project_with_all_the_files_that_it_may_have(project, owner):
    first = project.files.get()
    copies = [copy(first) for _ in range(MAX_FILES - 1)]
    for number, file in enumerate(copies):
        file.pk, file.name = None, f"part-{number}.txt"
    DataFile.objects.bulk_create(copies)
    form = Visitor(owner).open(f"{project.get_absolute_url()}runs/new/")
    values = form.values(form.button(PREPARE))
    assert len(values["uploads"]) == MAX_FILES
    values |= {f"use-{first.pk}": ["validation"], f"weight-{copies[0].pk}": ["2,5"]}

    client = Client()
    client.force_login(owner)
    assert client.post(f"{project.get_absolute_url()}runs/new/", values).status_code == 302

    data = parse_recipe(project.runs.get().recipe).data
    assert [source.path for source in data.validation] == [first.name]
    assert (len(data.files), data.files[0].weight) == (MAX_FILES - 1, 2.5)

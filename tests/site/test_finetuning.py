"""Pretrained models on the site, from an upload or the hub to the playground."""

import hashlib
import io
import json
import re
import zipfile

import pytest
import yaml
from markdown_it import MarkdownIt
from PIL import Image
from safetensors.torch import load

from barnraise.data.zipping import zip_folder
from barnraise.models.weights import save_weights
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.recipe import parse_recipe
from barnraise.protocol.resources import NewBlend
from barnraise_web.deletion.projects import delete_run
from barnraise_web.jobs import blending
from barnraise_web.projects.datasets.services import add_file
from barnraise_web.projects.models import Project
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.lineage import Lineage
from barnraise_web.runs.services import budgets, creating, files, heals, oversight, withdrawals
from tests import bases
from tests.factories import Volunteer, api_client, api_token, content_of, finish, work_off
from tests.mishaps import noise, one_nan, status
from tests.samples import album, as_json_lines, questions
from tests.servers import COMMIT
from tests.visiting import Visitor

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("steady_paces")]
JSON = "application/json"


def upload(project, name, content):
    return add_file(project.owner, project, name, io.BytesIO(content))


@pytest.fixture
def tuning(project, tmp_path):
    """Makes a run on an uploaded base."""
    zip_folder(bases.save_language_model(tmp_path / "base", steps=40), tmp_path / "base.zip")
    upload(project, "base.zip", (tmp_path / "base.zip").read_bytes())
    upload(project, "who.jsonl", as_json_lines(questions()).encode())
    upload(
        project, "no.jsonl", as_json_lines((q, "No idea.") for q, _ in questions(seed=1)).encode()
    )

    def make(file="who.jsonl", steps=12, model=(), training=(), **tables):
        table = {
            "model": {"pretrained": "base.zip", "lora": {"rank": 4}} | dict(model),
            "data": {"files": file, "context": 64},
            "training": {"tokens": steps * 128, "batch": 2} | dict(training),
            "method": {"lease_steps": 3},
            "trust": {"access": "open"},
        }
        run = creating.create_run(project.owner, project, parse_recipe(table | tables))
        work_off()
        return Run.objects.get(pk=run.pk)

    return make


def test_only_the_adapter_travels_and_the_download_holds_it_and_the_whole(tuning, client):
    run, devices = tuning(steps=24), [Volunteer(), Volunteer()]
    finish(run, devices)
    assert run.head.held_out_loss < run.versions.first().held_out_loss - 0.3
    assert all("lora_" in name for name in run.shapes)
    assert max(run.updates.values_list("size", flat=True)) < run.plan.blueprint.trained
    assert run.audits.filter(closed_at__isnull=False).exists()
    assert not run.audits.filter(disputed=True).exists()
    archive = zipfile.ZipFile(io.BytesIO(content_of(client.get(f"/runs/{run.pk}/download/"))))
    assert {"model.safetensors", "adapter/adapter_model.safetensors"} < {*archive.namelist()}
    card = archive.read("README.md").decode()
    assert all(device.owner.username in card for device in devices)
    assert "LoRA of rank 4" in card

    base = f"/api/v1/runs/{run.pk}/blobs/{run.plan.blueprint.base.hash}/"
    assert [c.get(base).status_code for c in (client, devices[0].api)] == [404, 200]
    older = list(run.versions.filter(checkpoint=True))[:3]
    for version in older:
        route = f"/api/v1/runs/{run.pk}/model/?version={version.number}"
        assert client.get(route).json()["code"] == "not_ready"
        work_off()
        assert client.get(route).json()["hash"] == version.hash
    kept = run.versions.exclude(exported_at=None).values_list("number", flat=True)
    assert list(kept) == [older[1].number, older[2].number, run.head.number]


def test_the_trial_stops_a_rate_that_wrecks_the_model(tuning):
    sound, wrecked = (
        tuning("prose.txt", model={"lora": False}, training={"learning_rate": r})
        for r in (0.001, 0.1)
    )
    assert "In 3 steps on the site" in sound.preparation.trial
    assert (wrecked.state, wrecked.note[:23]) == ("failed", "training.learning_rate:")


def test_a_model_from_the_hub_is_pinned_and_fetched_once(project, server, tmp_path):
    files = {p.name: p.read_bytes() for p in bases.save_language_model(tmp_path / "b").iterdir()}
    server.publish(
        "lab/tiny", files | {"pytorch_model.bin": b"never asked for"}, "models", license="mit"
    )
    server.publish("lab/old", {"config.json": b"{}", "pytorch_model.bin": b""}, "models")
    Project.objects.update(sealed_hub_token=Project(hub_token="hf_of_the_project").sealed_hub_token)
    runs = []
    for name in ("lab/tiny", "lab/tiny", "lab/old", "lab/none"):
        table = {"model": {"pretrained": name, "lora": True}, "data": {"files": "prose.txt"}}
        runs.append(creating.create_run(project.owner, project, parse_recipe(table)).pk)
        work_off()
    first, second, pickled, missing = Run.objects.filter(pk__in=runs).order_by("pk")
    assert (first.plan.origin.commit, first.plan.origin.licence) == (COMMIT, "mit")
    assert first.recipe["model"]["revision"] == COMMIT
    assert first.plan.blueprint.base == second.plan.blueprint.base
    assert "only as a pickle" in pickled.note
    assert "lab/none" in missing.note
    fetched = [path for path, _ in server.requests if path.endswith((".safetensors", ".bin"))]
    assert fetched == [f"/lab/tiny/resolve/{COMMIT}/model.safetensors"]
    assert {h["Authorization"] for _, h in server.requests} == {"Bearer hf_of_the_project"}


def test_fine_tunes_merge_into_a_model_that_knows_both(tuning, owner, project, client):
    whole = {"model": {"lora": False, "frozen_layers": 1}, "training": {"learning_rate": 0.004}}
    parts = [tuning(), tuning("no.jsonl", **whole)]
    with pytest.raises(RefusedError, match="no finished run"):
        creating.blend_runs(owner, project, NewBlend(runs=[part.pk for part in parts]))
    device = Volunteer()
    while any(part.state != "finished" for part in parts):
        finish(next(part for part in parts if part.state != "finished"), [device])
    new = {"runs": [part.pk for part in parts], "weights": [0.7, 0.5]}
    made = api_client(api_token(owner)).post("/api/v1/projects/owner/barn/merge/", new, JSON).json()
    work_off()
    info = client.get(f"/api/v1/runs/{made['id']}/").json()
    assert (info["state"], info["progress"]) == ("finished", 1)
    first, second = (part["losses"] for part in info["comparison"]["parts"])
    assert [first[0], second[1]] == pytest.approx([part.head.held_out_loss for part in parts])
    assert info["comparison"]["losses"][0] < second[0]
    assert info["comparison"]["losses"][1] < first[1]

    def weights(run, query=""):
        client.get(url := f"/runs/{run}/download/?file=model.safetensors{query}")
        work_off()
        return load(content_of(client.get(url)))["model.layers.1.mlp.up_proj.weight"]

    base, (one, other) = weights(parts[0].pk, "&version=0"), (weights(p.pk) for p in parts)
    assert weights(made["id"]).allclose(base + 0.7 * (one - base) + 0.5 * (other - base), atol=1e-6)
    for page in ("", "model/", "trust/", "versions/0/"):
        assert client.get(f"/runs/{made['id']}/{page}").status_code == 200
    assert device.owner.username in client.get(f"/runs/{made['id']}/model/").text
    with pytest.raises(RefusedError, match="no training of its own"):
        budgets.extend(owner, made["id"], 100)
    assert f"100% of training in {parts[1]}" in client.get(f"/runs/{made['id']}/model/").text
    for access, code in (("private", 404), ("open", 200)):
        oversight.set_access(owner, parts[1].pk, access)
        assert client.get(f"/runs/{made['id']}/model/").status_code == code
    with pytest.raises(RefusedError, match="came from it"):
        delete_run(owner, parts[0].pk)
    heals.heal_by_choice(owner, parts[0].pk, [device.owner.username], (None, None), False)
    assert "merged into it" in Lineage(Run.objects.get(pk=made["id"])).taint_of(0)


def test_a_finished_run_is_extended_forked_and_cloned(tuning, owner):
    run, devices, api = tuning(steps=6), [Volunteer()], api_client(api_token(owner))
    finish(run, devices)
    info = api.post(f"/api/v1/runs/{run.pk}/extend/", {"tokens": 700}, JSON).json()
    assert (info["state"], info["plan"]["tokens"], info["progress"]) == ("running", 12 * 128, 0.5)
    assert api.head("/owner/barn/resolve/main/model.safetensors").status_code == 200
    finish(run := Run.objects.get(pk=run.pk), devices)
    assert run.tokens == 12 * 128
    fork = api.post(f"/api/v1/runs/{run.pk}/fork/", {"tokens": 300}, JSON).json()
    clone = api.post(f"/api/v1/runs/{run.pk}/clone/", {"start": False}, JSON).json()
    work_off()
    fork, clone = (Run.objects.get(pk=made["id"]) for made in (fork, clone))
    assert (clone.state, clone.head.hash) == ("ready", run.versions.first().hash)
    assert clone.plan == run.plan.model_copy(update={"checkpoints": clone.plan.checkpoints})
    assert fork.head.hash == run.head.hash
    finish(fork, devices)
    assert not clone.leases.exists()

    credit = api.get("/api/v1/leaderboard/").json()
    assert api.delete(f"/api/v1/runs/{run.pk}/").status_code == 409
    for gone in (fork, run):
        assert api.delete(f"/api/v1/runs/{gone.pk}/").status_code == 200
    work_off()
    assert (list(Run.objects.all()), run.store.folder.exists()) == ([clone], False)
    assert clone.store.path(clone.plan.blueprint.base.hash).exists()
    assert api.get("/api/v1/leaderboard/").json() == credit


def test_a_clone_gets_no_withdrawn_text_and_no_other_file_of_the_same_name(tuning, owner, project):
    run = tuning()
    withdrawals.withdraw(owner, run.pk, "who.jsonl", "", "1-60")
    work_off()
    clone = creating.clone_run(owner, run, None, start=False)
    work_off()
    skips = Run.objects.get(pk=clone.pk).preparation.sources[0].survey.skips
    assert [skip.line for skip in skips if "withdrawn" in skip.reason] == list(range(1, 61))
    for name in ("who.jsonl", "base.zip"):
        files.delete_file(owner, project.files.get(name=name))
    assert not project.cached_models.exists()
    upload(project, "who.jsonl", as_json_lines(questions(seed=2)).encode())
    with pytest.raises(RefusedError, match=r"who\.jsonl and 1 other file have been deleted or"):
        creating.clone_run(owner, run, None, start=False)


def test_the_form_keeps_each_way_in_which_a_file_is_read(tuning, project, client, owner):
    ways = [{"path": "who.jsonl"}, {"path": "who.jsonl", "text": "answer", "weight": 2}]
    run, url = tuning(ways), f"{project.get_absolute_url()}runs/new/"
    client.force_login(owner)
    assert client.get(url).context["form"]["uploads"].value() == ["who.jsonl"]
    assert Visitor(owner).open(f"{url}?from={run.pk}").press("Prepare the run").was_redirected
    assert Run.objects.latest("pk").recipe["data"] == run.recipe["data"]


def test_the_form_leads_to_a_preview_that_can_be_changed_or_started(tuning, project, client, owner):
    client.force_login(owner)
    url, files = f"{project.get_absolute_url()}runs/new/", project.files.in_bulk()
    number = {file.name: key for key, file in files.items()}
    form = {
        "uploads": ["who.jsonl", "no.jsonl", "prose.txt"],
        "size": "pretrained",
        "access": "open",
    }
    form |= {"pretrained": "base.zip", "tuning": "lora4", "prompts": "Who?\r\nWhy?", "rank": "2"}
    form |= {f"weight-{number['who.jsonl']}": "3", f"use-{number['no.jsonl']}": "validation"}
    assert "Give a whole number from 1 to 256" in client.post(url, form | {"rank": "0"}).text
    client.post(url, form)
    work_off()
    first, device = Run.objects.get(), Volunteer()
    assert device.ask().idle
    page = client.get(first.get_absolute_url()).text
    assert f"<mark>{questions()[0][1]}&lt;|end|&gt;</mark>" in page
    assert re.search(r"75% of training.*Validation|Validation.*75% of training", page, re.DOTALL)
    assert "for the 1 device online now" in page
    assert questions()[0][1] not in api_client().get(first.get_absolute_url()).text

    Visitor(owner).open(f"{url}?from={first.pk}").press("Prepare the run", batch="3")
    work_off()
    second = Run.objects.get()
    assert second.recipe == first.recipe | {"training": first.recipe["training"] | {"batch": 3}}
    assert len(second.head.samples) == 2
    client.post(f"/runs/{second.pk}/start/")
    assert device.take_lease(steps=1).batch == 3
    assert client.post(f"/runs/{second.pk}/delete/").status_code == 409


def test_pictures_go_through_rounds_audits_a_heal_and_the_playground(project, owner, client):
    upload(project, "colours.zip", album())
    table = {"data": {"files": "colours.zip"}, "method": {"lease_steps": 3}}
    table |= {"training": {"tokens": 30 * 8 * 65, "batch": 8}, "trust": {"access": "open"}}
    run = creating.create_run(owner, project, parse_recipe(table))
    work_off()
    devices = [Volunteer(), Volunteer()]
    finish(run := Run.objects.get(), devices)
    assert run.head.accuracy == 1
    assert (
        run.audits.exclude(closed_at=None).filter(disputed=False).count() == run.audits.count() > 0
    )
    client.force_login(owner)
    gone = {"file": "colours.zip", "part": "red/0.png", "confirm": ""}
    rows = run.training_shards.get().rows
    assert client.get(f"/runs/{run.pk}/data/").text.count('<img src="data:image/png') == 3
    assert client.post(f"/runs/{run.pk}/withdraw/", gone).status_code == 302
    assert "Its first records" not in client.get(f"/runs/{run.pk}/data/").text
    work_off()
    finish(run := Run.objects.get(), devices)
    assert (run.training_shards.get().rows, run.heals.get().state) == (rows - 1, "applied")

    Image.new("RGB", (300, 200), (60, 190, 70)).save(picture := io.BytesIO(), "JPEG")
    for content, expected in (
        (picture.getvalue(), r"<tbody><tr><th[^>]*>green<"),
        (b"x", "damaged"),
    ):
        asked = client.post(f"/runs/{run.pk}/model/", {"picture": io.BytesIO(content)})
        work_off()
        assert re.search(expected, client.get(asked["Location"]).text)


def test_peoples_words_stay_words_in_the_card(tuning, project, client):
    words = '<img src=x> [a](b) `c` *d* | # {e} \\f "g" https://x.org ``` $h$ &amp;'
    run = tuning(name=words, training={"prompts": ["```\n# Title"]})
    Project.objects.update(name=words, description=f"{words}\n\n1. - {words}\n===")
    run.preparation.sources_data[0] |= {"name": words, "licence": words, "origin": words}
    run.preparation.save()
    client.get(route := f"/api/v1/runs/{run.pk}/model/")
    work_off()
    _, front, body = client.get(route).json()["texts"]["README.md"].split("---\n", 2)
    assert yaml.safe_load(front)["pipeline_tag"] == "text-generation"
    blocks = MarkdownIt("commonmark").enable("table").parse(body)
    inline = [token for block in blocks for token in block.children or []]
    assert sum(token.content.count(words) for token in inline if token.type == "text") == 7
    assert not {"html_inline", "em_open", "image"} & {token.type for token in inline}
    assert [block.info for block in blocks if block.type == "fence"] == ["python", "toml", "bibtex"]
    citation = blocks[-1].content
    assert citation.count("{") == citation.count("}")
    assert "\\textbackslash{}f" in citation
    assert "<img src=x" not in client.get(f"/runs/{run.pk}/model/").text


def test_the_hubs_routes_serve_the_newest_finished_run_to_those_who_may_see_it(
    tuning, client, owner
):
    run, url = tuning(steps=3), "/owner/barn/resolve/{}/config.json"
    assert client.head(url.format("main"))["X-Error-Code"] == "RevisionNotFound"
    assert client.head(url.format(f"run-{run.pk}")).status_code == 503
    finish(run, [Volunteer()])
    head = client.head(url.format("main"), headers={"Authorization": "Bearer hf_of_the_real_hub"})
    config = content_of(client.get(url.format(head["X-Repo-Commit"])))
    assert head["ETag"] == f'"{hashlib.sha256(config).hexdigest()}"'
    assert json.loads(config)["model_type"] == "llama"
    assert client.get("/owner/barn/resolve/main/other")["X-Error-Code"] == "EntryNotFound"
    Run.objects.update(access="private")
    for revision in ("main", f"run-{run.pk}", head["X-Repo-Commit"]):
        statuses = [
            c.head(url.format(revision)).status_code for c in (client, api_client(api_token(owner)))
        ]
        assert statuses == [404, 200]


@pytest.mark.parametrize(("alter", "words"), [(one_nan, "not be finite"), (noise, "check loss")])
def test_a_merged_model_that_is_ruined_is_not_published(
    tuning, owner, project, monkeypatch, alter, words
):
    def write_blend(base, parts, shapes, path):
        save_weights({name: alter(name, base[name].float()) for name in shapes}, path)

    parts, device = (
        [tuning(steps=3, trust={"access": "open", "audits": False}) for _ in "ab"],
        Volunteer(),
    )
    for part in parts:
        finish(part, [device])
    monkeypatch.setattr(blending, "write_blend", write_blend)
    blend = creating.blend_runs(owner, project, NewBlend(runs=[part.pk for part in parts]))
    work_off()
    assert not blend.versions.exists()
    assert words in status(blend)

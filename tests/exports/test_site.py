"""Every way by which a model leaves a site."""

import io
import json
from importlib import import_module

import pytest
import torch
from django.apps import apps
from gguf import GGUFReader
from huggingface_hub import constants
from tokenizers import Tokenizer, normalizers
from typer.testing import CliRunner

from barnraise.cli import results
from barnraise.data.zipping import zip_folder
from barnraise.protocol.errors import BarnraiseError, RefusedError
from barnraise.protocol.log import plan_digest
from barnraise.protocol.recipe import parse_recipe
from barnraise_web.projects.datasets.services import add_file
from barnraise_web.runs.models import Preparation, Run
from barnraise_web.runs.selectors.prompts import samples_of
from barnraise_web.runs.services import budgets, creating
from tests.exports import hubs
from tests.exports.asking import result_of
from tests.exports.tuning import TURNS, base_that_never_chatted
from tests.factories import Volunteer, content_of, finish, work_off
from tests.samples import as_json_lines, questions

pytestmark = pytest.mark.usefixtures("steady_paces")


@pytest.fixture
def tune(project, tmp_path):
    def make(steps=6, change=lambda base: None, **model):
        change(base := base_that_never_chatted(tmp_path / "base", dtype=torch.bfloat16))
        zip_folder(base, tmp_path / "base.zip")
        chats = as_json_lines((question, "Yes.") for question, _ in questions()).encode()
        for name, content in (
            ("base.zip", (tmp_path / "base.zip").read_bytes()),
            ("a.jsonl", chats),
        ):
            add_file(project.owner, project, name, io.BytesIO(content))
        table = {
            "model": {"pretrained": "base.zip", **model},
            "data": {"files": "a.jsonl", "context": 64},
            "training": {"tokens": steps * 128, "batch": 2},
            "method": {"lease_steps": max(steps // 6, 3)},
            "trust": {"access": "open"},
        }
        run = creating.create_run(project.owner, project, parse_recipe(table))
        work_off()
        return Run.objects.get(pk=run.pk)

    return make


@pytest.fixture
def export(client_of, owner, monkeypatch):
    """The real command, whose requests stay in this process."""
    monkeypatch.setattr(results, "locate", lambda run: (client_of(owner), int(run)))
    return lambda *words: CliRunner().invoke(results.app, ["export", *map(str, words)])


@pytest.fixture
def hub(server, monkeypatch):
    server.RequestHandlerClass, server.files, server.large = hubs.Receiving, {}, {}
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setenv("HF_TOKEN", hubs.TOKEN)
    return server


@pytest.mark.long
def test_trained_rows_pass_audits_and_samples_and_the_export_stop(tune, client_of, owner, tmp_path):
    finish(run := tune(120, lora=True), [Volunteer(), Volunteer()])
    assert run.plan.blueprint.token_rows
    assert run.audits.filter(closed_at__isnull=False).exists()
    assert not run.audits.filter(disputed=True).exists()
    assert run.head.samples == ["Yes."]
    client_of(owner).export(run.pk, out := tmp_path / "out")
    client_of(owner).verify(out)
    result = result_of(out, TURNS)
    assert (result["answer"], result["stopped"]) == ("Yes.", True)


@pytest.mark.parametrize("precision", ["bfloat16", "float32"])
def test_shards_are_served_and_verified(
    tune, client, client_of, owner, tmp_path, monkeypatch, precision
):
    for module in ("models.export", "protocol.plan"):
        monkeypatch.setattr(f"barnraise.{module}.SHARD_BYTES", 50_000)
    finish(run := tune(export_precision=precision), [Volunteer()])
    work_off()
    client_of(owner).export(run.pk, out := tmp_path / "out")
    assert client_of(owner).verify(out).hash == run.head.hash
    index = client.get("/owner/barn/resolve/main/model.safetensors.index.json")
    shards = set(json.loads(content_of(index))["weight_map"].values())
    assert shards == {path.name for path in out.glob("*.safetensors")}
    assert len(shards) > 1
    (shard := out / min(shards)).write_bytes(shard.read_bytes()[:-1] + b"\1")
    with pytest.raises(RefusedError, match="not the file that the manifest lists"):
        client_of(owner).verify(out)


def test_the_page_and_the_command_give_the_same_gguf(
    run, client, export, client_of, owner, tmp_path
):
    client_of(owner).export(run.pk, plain := tmp_path / "plain")
    page, route = f"/runs/{run.pk}/model/", f"/runs/{run.pk}/gguf/"
    assert "Make a GGUF file" in client.get(page).text
    assert "is making the GGUF file" in client.get(route, follow=True).text
    work_off()
    assert "ollama create" in client.get(page).text
    out = tmp_path / "out"
    assert export(run.pk, out, "--format", "gguf").exit_code == 0
    served = {n: content_of(client.get(route, {"file": n})) for n in ("model.gguf", "Modelfile")}
    assert served == {path.name: path.read_bytes() for path in out.iterdir()}
    assert b'FROM ./model.gguf\nTEMPLATE """{{ .Prompt }}"""' in served["Modelfile"]
    tensors = GGUFReader(out / "model.gguf").tensors
    assert sum(tensor.n_elements for tensor in tensors) == run.plan.architecture.parameters
    client_of(owner).verify(plain)


def test_the_page_says_why_a_tokenizer_rules_gguf_out(tune, client):
    def lower_case(base):
        tokenizer = Tokenizer.from_file(path := str(base / "tokenizer.json"))
        tokenizer.normalizer = normalizers.Lowercase()
        tokenizer.save(path)

    run = tune(change=lower_case, lora=True)
    client.get(f"/runs/{run.pk}/gguf/")
    work_off()
    page = client.get(f"/runs/{run.pk}/model/").text
    assert "its tokenizer changes text by Lowercase" in page
    assert "Make a GGUF file" not in page


def test_a_push_sends_the_model_alone_to_a_private_repository(run, export, hub, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "notes.txt").write_text("Not for others.")
    hub.files = {"model-00001-of-00002.safetensors": b"An earlier model's.", "paper.pdf": b"Kept."}
    assert f"Sent it to {hub.url}/lab/barn" in export(run.pk, out, "--push", "lab/barn").output
    (out / "notes.txt").unlink()
    assert hub.files == {p.name: p.read_bytes() for p in out.iterdir()} | {"paper.pdf": b"Kept."}
    assert hub.created.get("private") or hub.created["visibility"] == "private"
    assert (
        export(run.pk, tmp_path / "gguf", "--format", "gguf", "--push", "lab/barn").exit_code == 0
    )
    assert {"model.gguf", "Modelfile", "model.safetensors"} < hub.files.keys()


@pytest.mark.parametrize(
    ("token", "name", "cause"),
    [
        ("", "lab/barn", "Set HF_TOKEN"),
        ("hf_may_read", "lab/barn", "Give a token that may write"),
        (hubs.TOKEN, "barn", "Give OWNER/NAME"),
    ],
)
def test_a_push_that_fails_says_why(run, export, hub, tmp_path, monkeypatch, token, name, cause):
    monkeypatch.setenv("HF_TOKEN", token)
    error = export(run.pk, tmp_path / "out", "--push", name).exception
    assert isinstance(error, BarnraiseError)
    assert cause in str(error)
    assert hub.files == {}


def test_a_stored_run_learns_its_stops_and_its_fork_gets_new_settings(tune, owner):
    run = tune(lora=True)
    stops, config = (
        run.preparation.voice.stops,
        json.loads(run.store.read(run.companions["config.json"].hash)),
    )
    old = {key: value for key, value in config.items() if key not in ("rope_theta", "rope_scaling")}
    old_file = {
        "name": "config.json",
        **dict(run.store.put([json.dumps(old | {"eos_token_id": stops[1]}).encode()])),
    }
    files = [old_file if file["name"] == "config.json" else file for file in run.companion_files]
    del run.plan_data["export_precision"]
    Run.objects.update(companion_files=files, plan_data=run.plan_data)
    Preparation.objects.update(voice_data=run.preparation.voice_data | {"stops": stops[1:]})

    import_module("barnraise_web.runs.migrations.0009_gguf_and_stops").order_stops(apps, None)
    work_off()
    stored = Run.objects.get(pk=run.pk)
    assert samples_of(stored).stops == stops
    assert stored.companion_files == files
    budgets.extend(owner, run.pk, 128)
    assert plan_digest(Run.objects.get(pk=run.pk).plan_data) == plan_digest(stored.plan_data)
    fork = creating.fork_run(owner, stored.head, "Fork", 128)
    work_off()
    mended = json.loads(fork.store.read(Run.objects.get(pk=fork.pk).companions["config.json"].hash))
    assert mended == config | {"dtype": "float32", "torch_dtype": "float32"}

"""A tree of experts, through the real API, pages and training."""

import json

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM
from typer.testing import CliRunner

from barnraise.cli.results import app
from barnraise.client import RefusedError
from barnraise.routed import RoutedModel
from barnraise_web.deletion.projects import delete_run
from barnraise_web.infra.rates import Rate
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.lineage import Lineage
from barnraise_web.runs.services import heals, oversight
from tests import factories
from tests.experts.subjects import BARNS, GENES, SUMS
from tests.factories import work_off
from tests.samples import as_toml


@pytest.mark.contract
def test_experts_come_and_go_and_the_others_stay_the_same_to_the_bit(
    base, grow, owner, stranger, client_of, tmp_path, client
):
    api, tokens = client_of(owner), torch.tensor([list(GENES.encode())])
    tree, sums = api.tree(base.pk), grow("sums", admit=False)
    assert sums.fitness.loss < sums.fitness.parent_loss
    assert (sums.fitness.found, sums.fitness.taken) == (1, 0)
    assert not client_of(factories.make_user()).tree(base.pk).info().experts
    with pytest.raises(RefusedError):
        client_of(stranger).tree(base.pk).admit(sums.id)
    client.force_login(owner)
    page = f"/runs/{base.pk}/tree/"
    assert "Admit Sums" in client.get(page).text
    client.post(f"{page}{sums.id}/admit/")
    genes = grow("genes", under="sums", frozen_layers=1)

    def exported():
        tree.export(tmp_path / "tree")
        return RoutedModel(tmp_path / "tree")

    before = exported()
    ways = [before.route(prompt) for prompt in (BARNS, SUMS, GENES)]
    assert ways == [["base"], ["base", "Sums"], ["base", "Sums", "Genes"]]
    logits, answer = before.model("Genes")(tokens).logits, before.generate(GENES, 8)
    shown = client.post(page, {"prompt": GENES, "temperature": 0}).url
    work_off()
    assert "base → Sums → <b>Genes</b>" in client.get(shown).text
    assert answer in client.get(shown).text

    api.export(base.pk, tmp_path / "base")
    api.export(sums.run, tmp_path / "sums")
    plain = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    adapted = PeftModel.from_pretrained(plain, tmp_path / "sums/adapter")
    assert torch.equal(adapted(tokens).logits, before.model("Sums")(tokens).logits)

    with pytest.raises(RefusedError, match="under one that it would replace"):
        client_of(stranger).tree(base.pk).attach(sums.run, "sums", "Genes")
    again = tree.admit(client_of(stranger).tree(base.pk).attach(sums.run, "Arithmetic").id)
    assert [(e.subject, e.under) for e in tree.info().experts] == [
        ("Genes", "Arithmetic"),
        ("Arithmetic", None),
    ]
    tree.remove(again.id)
    after = exported()
    assert (after.names(), after.route(GENES)) == (["base", "Genes"], ["base", "Genes"])
    assert torch.equal(after.model("Genes")(tokens).logits, logits)
    assert after.generate(GENES, 8) == answer
    assert [path.stem for path in (tmp_path / "tree").glob("expert-*")] == [f"expert-{genes.id}"]

    oversight.set_access(stranger, genes.run, "private")
    assert exported().names() == ["base"]
    assert "Its run has become private" in client.get(page).text
    client.logout()
    assert "Genes" not in client.get(page).text
    oversight.set_access(stranger, genes.run, "open")
    heals.heal_by_choice(stranger, genes.run, [], (None, None), bar=False)
    assert exported().names() == ["base"]
    assert "tainted" in tree.info().experts[0].problem


def test_a_trees_folder_credits_everyone_and_holds_until_an_expert_is_taken_out(
    base, grow, owner, stranger, client_of, tmp_path
):
    api, folder = client_of(owner), tmp_path / "tree"
    tree, sums = api.tree(base.pk), grow("sums")
    hidden = grow("barns", under="Sums")
    oversight.set_access(stranger, hidden.run, "private")
    tree.export(folder)
    assert api.verify(folder).run.endswith(f"/runs/{base.pk}/tree/")
    said = CliRunner().invoke(app, ["verify", str(folder), "--offline"]).output
    assert f"is a copy of {tree.info().url}" in said
    assert "2 contributors" in said
    people = json.loads((folder / "contributors.json").read_text())["contributors"]
    trained = Run.objects.filter(pk__in=[base.pk, sums.run])
    assert sum(each["tokens"] for each in people) == sum(run.plan.tokens for run in trained)
    card = (folder / "README.md").read_text()
    assert "A tree of 1 expert on a llama model" in card
    assert f"/runs/{sums.run}/> | LoRA of rank 4 | {sums.fitness.loss:.4f} |" in card
    assert "100% of training, for Sums" in card
    assert "barns" not in card.lower()

    for name in ("routes.json", "router.safetensors", f"expert-{sums.id}.safetensors"):
        true = (folder / name).read_bytes()
        (folder / name).write_bytes(true + b" ")
        with pytest.raises(RefusedError, match=f"{name} is not the file"):
            api.verify(folder)
        (folder / name).write_bytes(true)

    oversight.set_access(stranger, hidden.run, "open")
    api.verify(folder)
    tree.remove(sums.id)
    with pytest.raises(RefusedError, match=r"or hidden from you: Sums\."):
        api.verify(folder)
    tree.export(folder)
    api.verify(folder)
    heals.heal_by_choice(owner, base.pk, [], (None, None), bar=False)
    with pytest.raises(RefusedError, match="tainted"):
        api.verify(folder)


def test_a_visitors_exports_are_limited_by_the_experts_that_they_list(
    base, grow, client, monkeypatch
):
    monkeypatch.setattr("barnraise_web.api.trees._LISTED", Rate("exports", 5, 60))
    grow("sums"), grow("genes")
    statuses = [client.get(f"/api/v1/runs/{base.pk}/tree/model/").status_code for _ in range(3)]
    assert statuses == [200, 200, 429]


def test_a_tree_that_is_not_there_is_refused_before_any_upload(project, owner, client_of, tmp_path):
    (tmp_path / "sums.txt").write_text(SUMS)
    table = {"model": {"pretrained": "tree:404"}, "data": {"files": "sums.txt"}}
    (recipe := tmp_path / "recipe.toml").write_text(as_toml(table))
    with pytest.raises(RefusedError, match="no tree of experts on run 404"):
        client_of(owner).submit(recipe, project.name)
    assert not project.files.filter(name="sums.txt").exists()


def test_children_outlive_a_hidden_or_deleted_parent_and_share_the_bases_taint(
    base, grow, owner, stranger, client_of
):
    _, middle, _ = grow("sums"), grow("genes", under="sums"), grow("barns", under="genes")
    oversight.set_access(stranger, middle.run, "private")
    seen = client_of(factories.make_user()).tree(base.pk).info().experts
    assert [(e.subject, e.under) for e in seen] == [("Sums", None), ("Barns", None)]
    delete_run(stranger, middle.run)
    experts = client_of(owner).tree(base.pk).info().experts
    assert [(e.subject, e.under) for e in experts] == [("Sums", None), ("Barns", "Sums")]
    heals.heal_by_choice(owner, base.pk, [], (None, None), bar=False)
    assert "so is its base" in Lineage(Run.objects.get(pk=experts[0].run)).taint_of(0)
    assert not any(expert.problem for expert in client_of(owner).tree(base.pk).info().experts)


def test_only_a_finished_fine_tune_of_the_base_can_be_attached(base, project, owner, client_of):
    tree = client_of(owner).tree(base.pk)
    with pytest.raises(RefusedError, match=f'pretrained = "tree:{base.pk}"'):
        tree.attach(base.pk, "Itself")
    running = factories.make_run(project, model={"pretrained": f"tree:{base.pk}", "lora": True})
    with pytest.raises(RefusedError, match="Let it finish"):
        tree.attach(running.pk, "Early")
    with pytest.raises(RefusedError, match="must be a whole model"):
        client_of(owner).tree(running.pk).publish()
    oversight.set_access(owner, base.pk, "private")
    theirs = factories.make_project(factories.make_user())
    assert "no tree" in factories.make_run(theirs, model={"pretrained": f"tree:{base.pk}"}).note

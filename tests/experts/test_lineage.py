"""A stop and a taint follow the weights, into experts, paths, merged models and uploads."""

from importlib import import_module

import pytest
from django.apps import apps
from django.test import Client

from barnraise.client import RefusedError
from barnraise.protocol import work
from barnraise_web.runs.models import Run
from tests import factories
from tests.experts.conftest import QUICK, finished
from tests.experts.subjects import SUMS
from tests.experts.test_paths import make_mixture, work_on
from tests.factories import Volunteer, api_client, api_token, work_off
from tests.samples import as_toml, prose, recipe_table
from tests.splitting.cast import settle_in
from tests.splitting.conftest import small
from tests.trust.test_healing import order
from tests.trust.test_lineage import REASON, run_given_to
from tests.trust.test_oversight import operator, signed_in

pytestmark = pytest.mark.long

__all__ = ["operator", "small"]

ASKED = {"prompt": SUMS, "temperature": 0}


def prompt(caller, model):
    body = {"model": model, "prompt": SUMS, "stream": True}
    return api_client(api_token(caller)).post("/v1/completions", body, "application/json")


def taint_on_the_page(run_id):
    return Client().get(f"/runs/{run_id}/model/").context["card"].taint


def test_a_tree_and_its_experts_fall_silent_with_a_stopped_or_tainted_base(
    base, grow, owner, client_of, operator, small, caller
):
    sums, tree, page = grow("sums"), client_of(owner).tree(base.pk), f"/runs/{base.pk}/tree/"
    names = [f"tree:{base.pk}", f"stranger/theirs:{sums.run}"]
    tree.serve()
    settle_in(hosts := small(2, 2**30))
    assert [prompt(caller, name).status_code for name in names] == [200, 200]

    assert f"/runs/{base.pk}/stop/" in operator.get(page).text
    order(operator, base, "stop", text=REASON)
    assert [prompt(caller, name).status_code for name in names] == [503, 503]
    assert all(host.ask().idle for host in hosts)
    assert REASON in Client().get(page).text
    assert Client().post(page, ASKED).status_code == 409
    late = factories.make_run(base.project, model={"pretrained": names[0], "lora": True})
    assert (late.state, REASON in late.note) == ("failed", True)

    order(operator, base, "lift")
    work_off()
    settle_in(hosts)
    assert [prompt(caller, name).status_code for name in names] == [200, 200]
    order(signed_in(owner), base, "heal", first=1)
    assert all("tainted" in prompt(caller, name).json()["error"]["message"] for name in names)
    tree.serve(False)
    with pytest.raises(RefusedError, match="tainted"):
        tree.serve()


def test_a_stopped_expert_gets_no_prompts(base, grow, owner, client_of, operator):
    sums, waiting, page = grow("sums"), grow("genes", admit=False), f"/runs/{base.pk}/tree/"
    for expert in (sums, waiting):
        order(operator, Run.objects.get(pk=expert.run), "stop", text=REASON)
    shown = Client().post(page, ASKED).url
    work_off()
    assert [node.name for node in Client().get(shown).context["report"].way] == ["base"]
    tree = client_of(owner).tree(base.pk)
    assert all(REASON in expert.problem for expert in tree.info().experts)
    with pytest.raises(RefusedError, match=REASON):
        tree.admit(waiting.id)


@pytest.mark.contract
@pytest.mark.parametrize("with_its_project", [False, True])
def test_experts_keep_the_taint_and_the_stop_of_a_deleted_base(
    base, grow, owner, stranger, operator, with_its_project
):
    expert, scientist = Run.objects.get(pk=grow("sums").run), signed_in(owner)
    order(signed_in(stranger), expert, f"versions/{expert.head.number}/fork", name="F", tokens=999)
    fork = Run.objects.latest("pk")
    order(scientist, base, "heal", first=1)
    work_off()
    order(scientist, base, "cancel")
    order(operator, base, "stop", text=REASON)
    if with_its_project:
        address = f"/api/v1/projects/{base.project.path}/?confirm={base.project.path}"
        assert api_client(api_token(owner)).delete(address).status_code == 200
    else:
        order(scientist, base, "delete")
    work_off()
    assert not Run.objects.filter(pk=base.pk).exists()

    assert all(taint_on_the_page(run.pk) for run in (expert, fork))
    assert (device := Volunteer()).ask().idle
    assert f"/runs/{expert.pk}/lift/" in operator.get("/operator/").text
    order(operator, expert, "lift")
    assert run_given_to(device) == fork.pk


@pytest.mark.contract
def test_an_upgrade_links_stored_experts_to_their_base(base, grow, operator):
    expert = grow("sums")
    Run.objects.update(pretrained_from=None)
    import_module("barnraise_web.runs.migrations.0008_link_experts").link_experts(apps, None)
    order(operator, base, "stop", text=REASON)
    assert REASON in Client().get(f"/runs/{expert.run}/").text


def test_a_merged_model_is_stopped_with_any_of_its_parts(base, project, owner, operator):
    model = {"pretrained": f"tree:{base.pk}", "lora": {"rank": 4}}
    parts = [finished(project, model=model) for _ in range(2)]

    def merge():
        address, body = f"/api/v1/projects/{project.path}/merge/", {"runs": [p.pk for p in parts]}
        return api_client(api_token(owner)).post(address, body, "application/json")

    merged = merge().json()["id"]
    work_off()
    assert f"/runs/{merged}/stop/" in operator.get(f"/runs/{merged}/").text
    order(operator, parts[1], "stop", text=REASON)
    assert REASON in Client().get(f"/runs/{merged}/").text
    assert Client().post(f"/runs/{merged}/model/", ASKED).status_code == 409
    assert REASON in merge().text


@pytest.mark.parametrize("lora", [False, True])
def test_a_download_that_is_uploaded_again_keeps_its_lineage(
    base, project, owner, stranger, client_of, operator, tmp_path, lora
):
    source = base
    if lora:
        source = finished(project, model={"pretrained": f"tree:{base.pk}", "lora": {"rank": 4}})
        Client().get(f"/runs/{source.pk}/download/")
        work_off()
    client_of(stranger).export(source.pk, tmp_path / "model")
    (tmp_path / "prose.txt").write_text(prose())
    table = recipe_table(**QUICK) | {"model": {"pretrained": "model"}}
    (recipe := tmp_path / "recipe.toml").write_text(as_toml(table))
    theirs = factories.make_project(stranger, "Theirs")
    heir = client_of(stranger).submit(recipe, theirs.name).id
    work_off()
    assert run_given_to(device := Volunteer()) == heir

    twin = client_of(stranger).submit(recipe, theirs.name).id
    work_off()
    order(operator, Run.objects.get(pk=heir), "stop", text=REASON)
    assert run_given_to(device) == twin, "it began with the same weights, and built on none"

    order(operator, source, "stop", text=REASON)
    assert device.ask().idle
    order(signed_in(owner), source, "heal", first=1)
    assert "so is its base" in taint_on_the_page(heir)


def test_a_model_of_paths_is_stopped_and_tainted_as_one(project, owner, steady_paces, operator):
    mixture, device = make_mixture(project), Volunteer()
    first, *_, last = mixture.parts
    work_on(first, device)
    assert f"/runs/{mixture.pk}/stop/" in operator.get(mixture.get_absolute_url()).text
    for stopped in (mixture, first):
        order(operator, stopped, "stop", text=REASON)
        assert device.ask(allowance=work.Allowance(run=last.pk)).idle
        assert REASON in Client().get(mixture.get_absolute_url()).text
        assert operator.get("/operator/").text.count("Lift the stop") == 1
        order(operator, stopped, "lift")
    work_on(last, device)

    assert "tainted" not in Client().get(mixture.get_absolute_url()).text
    order(scientist := signed_in(owner), first, "heal", first=1)
    order(scientist, mixture, "cancel")
    assert "is tainted" in Client().get(mixture.get_absolute_url()).text
    assert "-tainted.zip" in scientist.get(f"/runs/{mixture.pk}/download/")["Content-Disposition"]

"""A model of 2 by 2 paths, through the real API and the real training."""

import json
import re

import numpy as np
import pytest
import torch
from django.urls import reverse
from transformers import AutoModelForCausalLM
from typer.testing import CliRunner

from barnraise.cli.results import app
from barnraise.client import RefusedError
from barnraise.data.shards import read_shard
from barnraise.protocol import work
from barnraise.routed import RoutedModel
from barnraise_web.deletion.projects import delete_run
from barnraise_web.exports.mixtures import MixtureCard
from barnraise_web.jobs import graphing
from barnraise_web.jobs.measuring import is_finite
from barnraise_web.jobs.paths import modules as module_jobs
from barnraise_web.ops.retention.inventory import named_by
from barnraise_web.runs.models import Module, Run
from barnraise_web.runs.paths.selectors import modules_of
from barnraise_web.runs.selectors.heals import origins_of
from barnraise_web.runs.selectors.lineage import Lineage
from barnraise_web.runs.services import heals, oversight, withdrawals
from tests import factories
from tests.experts.subjects import SUBJECTS, text_on, upload
from tests.factories import Volunteer, work_off
from tests.mishaps import altered, damage, one_nan
from tests.pages.test_access import ANSWERS, KEYS
from tests.samples import TINY_MODEL

pytestmark = pytest.mark.long


def make_mixture(project, steps=400, audits=False, files=SUBJECTS, **paths):
    return factories.make_run(
        project,
        steps=steps,
        model={"config": TINY_MODEL | {"num_hidden_layers": 2}},
        data={"files": upload(project, *files)},
        method={"lease_steps": 8},
        trust={"audits": audits},
        paths={"levels": [2, 2], **paths},
    )


@pytest.fixture
def mixture(project, steady_paces):
    return make_mixture(project)


def fresh(run):
    return Run.objects.get(pk=run.pk)


def work_on(run, device, rounds=1):
    for _ in range(rounds):
        while not getattr(
            answer := device.ask(allowance=work.Allowance(run=run.pk)), "lease", None
        ):
            assert not isinstance(answer, work.Wait), answer.reason
        assert device.hand_in(device.train(answer.lease)).status_code == 201
        work_off()


def module_hashes(mixture):
    return {(m.level, m.number): m.hash for m in mixture.modules.all()}


@pytest.mark.contract
def test_devices_train_a_path_each_and_the_mixture_loads_with_its_router(
    project, owner, steady_paces, client_of, tmp_path, client
):
    mixture, api = make_mixture(project, steps=128, audits=True), client_of(owner)
    devices = [Volunteer() for _ in range(4)]
    for device in devices:
        device.ask()
    assert {device.run.id for device in devices} == set(api.run(mixture.pk).paths)
    with pytest.raises(RefusedError, match="once it has ended"):
        api.export(mixture.pk, tmp_path / "mixture")
    factories.finish(mixture, devices)

    info, mixture = api.run(mixture.pk), fresh(mixture)
    assert (info.progress, mixture.routing.reroutings) == (1, 1)
    assert info.evaluation.loss < mixture.newest.held_out_loss - 1
    assert all(
        path.audits.exists() and path.updates.filter(award__void=False) for path in mixture.parts
    )
    assert not any(device.device.owner.verdicts.exists() for device in devices)
    for run in (mixture, *mixture.parts):
        assert {entry.hash for entry in run.store.entries()} >= {
            n.hash for n in named_by(run) if n.store == run.store.name
        }

    api.export(mixture.pk, tmp_path / "mixture")
    assert api.verify(tmp_path / "mixture").version == 1 + sum(
        m.rounds for m in mixture.modules.all()
    )
    people = json.loads((tmp_path / "mixture/contributors.json").read_text())["contributors"]
    assert {each["account"] for each in people} == {device.owner.shown_as for device in devices}
    assert sum(each["tokens"] for each in people) == mixture.plan.tokens
    card = (tmp_path / "mixture/README.md").read_text()
    assert "A model of 4 paths, each a llama model of" in card
    assert f"| This version | {info.evaluation.loss:.4f} |" in card
    routed, tokens = RoutedModel(tmp_path / "mixture"), torch.tensor([list(b"12 + 3")])
    assert {routed.route(text_on(s, 1)[:40])[0] for s in SUBJECTS} == set(routed.names())
    assert routed.generate("12 + 30 = ", tokens=5)
    for name, path in zip(routed.names(), info.paths, strict=True):
        api.export(path, folder := tmp_path / name)
        api.verify(folder)
        plain = AutoModelForCausalLM.from_pretrained(folder)
        assert torch.equal(plain(tokens).logits, routed.model(name)(tokens).logits)
    page = client.get(mixture.get_absolute_url()).text
    assert "Path 2-1" in page
    assert "path 2-1" in client.get(re.search(r'href="(\S+)">Loss curves', page)[1]).text
    assert client.get(f"/runs/{mixture.pk}/download/").status_code == 200

    assert api.extend(mixture.pk, 1_000).state == "running"
    assert {path.state for path in fresh(mixture).parts} == {"running"}


@pytest.mark.contract
def test_a_path_moves_and_heals_its_own_modules_and_waits_for_no_other(mixture, owner):
    first, sharer, _, apart = mixture.parts
    honest, cheat, start = Volunteer(), Volunteer(), module_hashes(mixture)
    work_on(first, honest, 2)
    assert [m.rounds for m in mixture.modules.all()] == [2, 0, 2, 0]
    work_on(apart, honest)
    work_on(first, cheat)
    work_on(sharer, honest)
    before, its_own = module_hashes(mixture), {(0, 0), (1, 0)}
    assert not set(start.values()) & set(before.values())

    heals.heal_by_choice(owner, first.pk, [cheat.owner.shown_as], (None, None), bar=True)
    assert isinstance(cheat.ask(), work.Wait)
    assert "shares a module" in Lineage(fresh(sharer)).taint_of(1)
    assert not Lineage(fresh(apart)).taint_of(1)
    assert MixtureCard(fresh(mixture).newest, "").taint
    work_off()
    assert not MixtureCard(fresh(mixture).newest, "").taint
    after = module_hashes(mixture)
    assert {key for key in after if after[key] != before[key]} == its_own
    assert fresh(apart).newest.number == 1
    work_on(sharer, honest)
    assert not Lineage(fresh(sharer)).taint_of(2)
    with pytest.raises(RefusedError, match="Heal the rounds"):
        heals.roll_back(owner, first.versions.get(number=0))
    oversight.readmit(owner, sharer.pk, cheat.owner.username)
    assert not Run.objects.exclude(barred=None).exists()


@pytest.mark.parametrize(
    ("fields", "every_path"),
    [({"every_path": "on"}, True), ({}, False), ({"every_path": "on", "first": 1}, False)],
)
def test_a_heal_of_an_account_follows_it_to_its_other_paths(
    mixture, owner, client, fields, every_path
):
    first, second, _, last = mixture.parts
    cheat = Volunteer()
    work_on(first, cheat)
    work_on(second, Volunteer())
    work_on(last, cheat)
    client.force_login(owner)
    address = reverse("pages:heal", args=[first.pk])
    assert "out of the other paths" in client.get(address).text
    asked = {"accounts": [cheat.owner.shown_as]} | fields
    Run.objects.filter(pk=last.pk).update(kept_from=2)
    assert ("heal each path by itself" in client.post(address, asked).text) == every_path
    Run.objects.filter(pk=last.pk).update(kept_from=last.kept_from)

    page = client.post(address, asked).text
    assert (last.name in page, second.name in page) == (True, False)
    assert ("It stays there" in page) != every_path
    client.post(address, asked | {"confirm": ""})
    work_off()
    healed = {path for path in mixture.parts if path.heals.filter(state="applied")}
    assert healed == ({first, last} if every_path else {first})


def test_a_paused_mixture_is_downloaded_only_when_its_modules_are_still(
    mixture, owner, client_of, tmp_path
):
    api, device = client_of(owner), Volunteer()
    [(_, lease)] = factories.take_leases([device])
    api.pause(mixture.pk)
    with pytest.raises(RefusedError, match="still coming in"):
        api.export(mixture.pk, tmp_path / "mixture")
    device.hand_in(device.train(lease))
    work_off()
    api.export(mixture.parts[0].pk, tmp_path / "mixture")
    assert api.export(mixture.pk, tmp_path / "mixture").version == 2
    api.verify(tmp_path / "mixture")
    api.export(mixture.parts[0].pk, tmp_path / "mixture")
    api.verify(tmp_path / "mixture")


def test_a_mixtures_folder_is_checked_against_its_signature_and_the_site(
    mixture, owner, client_of, tmp_path
):
    api, folder = client_of(owner), tmp_path / "mixture"
    api.pause(mixture.pk)
    api.export(mixture.pk, folder)
    for name in ("routes.json", "router.safetensors", f"{mixture.modules.first()}.safetensors"):
        true = (folder / name).read_bytes()
        (folder / name).write_bytes(true + b" ")
        with pytest.raises(RefusedError, match=f"{name} is not the file"):
            api.verify(folder)
        (folder / name).write_bytes(true)

    api.resume(mixture.pk)
    with pytest.raises(RefusedError, match="cannot vouch"):
        api.verify(folder)
    work_on(mixture.parts[0], Volunteer())
    api.pause(mixture.pk)
    with pytest.raises(RefusedError, match="cannot vouch"):
        api.verify(folder)
    assert "is signed by" in CliRunner().invoke(app, ["verify", str(folder), "--offline"]).output


def test_paths_share_one_export_for_tabs(mixture):
    first, second = mixture.parts[:2]
    blob = first.store.put([b"graph"])
    first.graphs.create(purpose="step", **dict(blob))
    graphing.export_graph(second.pk)
    assert second.store.read(second.graphs.get().hash) == b"graph"


def test_a_failed_export_is_not_tried_again_for_each_path(mixture):
    first, second = mixture.parts[:2]
    first.graphs.create(purpose="step")
    graphing.export_graph(second.pk)
    assert not second.graphs.get().hash


def test_a_merge_is_done_again_if_its_module_has_moved_meanwhile(mixture, monkeypatch):
    store_moves, tries = module_jobs.PathStep.store_moves, []

    def overtaken(step):
        if not tries:
            Module.objects.filter(level=1).update(rounds=5)
        tries.append(step)
        return store_moves(step)

    monkeypatch.setattr(module_jobs.PathStep, "store_moves", overtaken)
    work_on(path := mixture.parts[0], Volunteer())
    assert (len(tries), [m.rounds for m in modules_of(path)]) == (2, [1, 6])


def test_a_path_is_rolled_back_for_its_own_step_and_not_for_others(mixture, monkeypatch):
    path, device, losses = mixture.parts[0], Volunteer(), iter([20, 20, 90, 20])
    for module in ("merging", "paths.modules"):
        monkeypatch.setattr(f"barnraise_web.jobs.{module}.check_loss", lambda *_: next(losses))
    work_on(path, device)
    before = module_hashes(mixture)
    assert fresh(path).newest.rollbacks == 0
    work_on(path, device)
    assert (fresh(path).newest.rollbacks, module_hashes(mixture)) == (1, before)


def test_one_device_keeps_the_paths_in_step(mixture):
    factories.train_rounds(mixture, 8)
    assert all(1 <= path.newest.number <= 3 for path in fresh(mixture).parts)


def test_new_rows_void_no_lease_and_withdrawn_text_leaves_every_path(mixture, owner, monkeypatch):
    device, first = Volunteer(), mixture.parts[0]
    work_on(first, device)
    lease = device.train(device.ask(allowance=work.Allowance(run=first.pk)).lease)

    def turned(router, *_):
        return type(router)(np.roll(router.profiles, 1, 1), np.roll(router.biases, 1), 4, 8)

    monkeypatch.setattr("barnraise_web.jobs.paths.routing.reroute", turned)
    monkeypatch.setattr("barnraise.coordination.paths._LAST_REROUTING", 0)
    old = first.training_shards.get()
    work_off()
    assert fresh(mixture.parts[1]).training_shards.get().hash == old.hash
    device.hand_in(lease)
    work_off()
    assert fresh(first).newest.number == 2

    text = read_shard(mixture.store.path(mixture.training_shards.get().hash))
    for name in SUBJECTS:
        withdrawals.withdraw(owner, mixture.parts[3].pk, f"{name}.txt", "", "1-150")
        work_off()
    assert fresh(first).heals.filter(state="applied").exists()
    shards = [(path, path.training_shards.get()) for path in fresh(mixture).parts]
    for path, shard in shards:
        assert (read_shard(path.store.path(shard.hash)) == text[origins_of(path, shard)]).all()
    assert (
        sum(shard.rows for _, shard in shards)
        == fresh(mixture).training_shards.get().rows
        < len(text)
    )


@pytest.mark.contract
def test_the_mixture_is_steered_hidden_and_deleted_as_one(mixture, owner, client_of, client):
    api, path = client_of(owner), mixture.parts[0]
    client.force_login(owner)
    for run in (mixture, path):
        for name in (
            name for name, method in ANSWERS if method == "get" and "run_id" in KEYS[name]
        ):
            where = {key: run.pk if key == "run_id" else 0 for key in KEYS[name]}
            assert client.get(reverse(f"pages:{name}", kwargs=where)).status_code < 500, name

    def states():
        return set(Run.objects.values_list("state", "access"))

    api.pause(mixture.pk)
    oversight.set_access(owner, path.pk, "private")
    assert states() == {("paused", "private")}
    for refused in (api.cancel, api.resume, api.clone, lambda run: api.extend(run, 1)):
        with pytest.raises(RefusedError, match=f"a path of run {mixture.pk}"):
            refused(path.pk)
    for refused in (api.versions, lambda run: api.fork(run, 1_000)):
        with pytest.raises(RefusedError, match=f"Choose one of those: {path.pk}, "):
            refused(mixture.pk)
    api.cancel(mixture.pk)
    assert states() == {("cancelled", "private")}
    delete_run(owner, mixture.pk)
    assert not Run.objects.exists()


def test_rows_that_all_begin_alike_fail_the_run_with_the_remedy(project, monkeypatch):
    monkeypatch.setattr("tests.experts.subjects.text_on", lambda _: "a" * 12_000)
    mixture = make_mixture(project, files=["barns"])
    assert "raise paths.prefix" in mixture.note
    assert set(Run.objects.values_list("state", flat=True)) == {"failed"}


def test_a_damaged_module_is_taken_from_the_path_that_moved_it(mixture):
    device, path = Volunteer(), mixture.parts[0]
    work_on(path, device)
    damage(mixture.store, modules_of(path)[0].hash)
    work_on(path, device)
    assert fresh(path).head.number == 2
    assert all(mixture.store.has_sound(module.hash) for module in mixture.modules.all())


def test_a_paths_last_version_takes_no_module_that_is_not_finite(project, steady_paces):
    mixture, device = make_mixture(project, steps=32, reroutings=0), Volunteer()
    *early, last = mixture.parts
    for path in early:
        while fresh(path).steps_left > 0:
            work_on(path, device)
    unshared = modules_of(early[0])[0]
    spoilt = altered(mixture.store, unshared.hash, one_nan)
    mixture.modules.filter(pk=unshared.pk).update(hash=spoilt.hash)
    factories.finish(mixture, [device])
    blobs = [(mixture, module.hash) for module in mixture.modules.all()]
    blobs += [(path, fresh(path).head.weights_hash) for path in (*early, last)]
    assert all(is_finite(run.store.path(blob)) for run, blob in blobs)

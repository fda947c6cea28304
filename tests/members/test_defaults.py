"""With no settings changed, nothing of a run, and nobody's hub token, reaches a stranger."""

import re
import tomllib

import pytest
from typer.testing import CliRunner

from barnraise.cli import scientist
from barnraise.client import Client
from barnraise.data.recipes import read_recipe
from barnraise_web.accounts.teams.models import Team
from barnraise_web.audits.services.inspections import keep_inspections_moving
from barnraise_web.cli.demo import show
from barnraise_web.runs.models import Run
from barnraise_web.runs.services import lifecycle
from tests.factories import Volunteer, api_client, api_token, make_run, take_leases, work_off
from tests.samples import STEP_TOKENS, as_toml, prose, recipe_table, write_recipe
from tests.servers import COMMIT

JSON = "application/json"
NEW_RUN = "/projects/owner/barn/runs/new/"
WARNING = "anyone can read its training data"


def silent_table(**options):
    """A recipe that says nothing of access."""
    return {key: value for key, value in recipe_table(**options).items() if key != "trust"}


def submit(owner, table):
    api = api_client(api_token(owner))
    number = api.post("/api/v1/projects/owner/barn/runs/", table, JSON).json()["id"]
    work_off()
    return Run.objects.get(pk=number)


def test_a_run_is_for_members_until_its_owner_opens_it(project, owner, client):
    run, outsider = submit(owner, silent_table()), Volunteer()
    assert outsider.ask().idle
    for blob in (run.head.weights_hash, run.training_shards[0].hash):
        assert outsider.api.get(f"/api/v1/runs/{run.pk}/blobs/{blob}/").status_code == 404
    assert client.get(run.get_absolute_url()).status_code == 404

    client.force_login(owner)
    assert "Only members' devices can help" in client.get(run.get_absolute_url()).text
    assert Volunteer(owner).take_lease(steps=1)
    assert WARNING in client.get(f"/runs/{run.pk}/access/").text
    client.post(f"/runs/{run.pk}/access/", {"access": "open"})
    assert outsider.take_lease(steps=1)


def test_the_form_starts_as_private_even_after_an_open_run(run, owner, client):
    client.force_login(owner)
    for query in ({}, {"from": run.pk}):
        page = client.get(NEW_RUN, query).text
        assert re.findall(r'name="access" value="(\w+)"[^>]* checked', page) == ["private"]
        assert WARNING in page
    client.post(NEW_RUN, {"uploads": "prose.txt", "size": "tiny"})
    assert Run.objects.latest("pk").access == "private"


def test_a_recipe_copied_from_an_open_runs_card_makes_a_private_run(run, owner, client):
    shown = client.get(f"/runs/{run.pk}/model/").context["card"].recipe
    assert (run.access, submit(owner, tomllib.loads(shown)).access) == ("open", "private")


def test_a_clone_of_a_run_that_was_closed_is_closed_and_names_no_file(run, owner, client):
    client.force_login(owner)
    client.post(f"/runs/{run.pk}/access/", {"access": "private"})
    api, route = api_client(api_token(owner)), f"/api/v1/runs/{run.pk}/clone/"
    clones = [api.post(route, body, JSON).json() for body in ({}, {"name": "Mill"})]
    assert [(each["name"], each["access"]) for each in clones] == [
        ("Barn (2)", "private"),
        ("Mill", "private"),
    ]


@pytest.mark.parametrize(
    ("table", "said"), [(silent_table(), "only their devices get"), (recipe_table(), WARNING)]
)
def test_submit_says_who_can_read_the_data(table, said, project, client_of, tmp_path, monkeypatch):
    (recipe := write_recipe(tmp_path)).write_text(as_toml(table))
    monkeypatch.setattr(Client, "from_login", lambda: client_of(project.owner))
    monkeypatch.setattr(Client, "watch", lambda client, run: [work_off() or client.run(run)])
    assert said in CliRunner().invoke(scientist.app, ["submit", str(recipe)]).stdout


@pytest.mark.parametrize(
    ("steps", "options", "state"),
    [(600, [], "running"), (10**5, [], "ready"), (10**5, ["--yes"], "running")],
)
def test_submit_states_the_passes_and_asks_before_too_many(
    steps, options, state, project, client, client_of, tmp_path, monkeypatch
):
    recipe = write_recipe(tmp_path, steps=steps)
    monkeypatch.setattr(Client, "from_login", lambda: client_of(project.owner))
    monkeypatch.setattr(Client, "watch", lambda client, run: [work_off() or client.run(run)])
    result = CliRunner().invoke(scientist.app, ["submit", str(recipe), *options])
    passes = float(re.search(r"makes ([\d.]+) passes over the data", result.stdout)[1])
    assert passes == pytest.approx(steps * STEP_TOKENS / (0.95 * len(prose())), rel=0.05)
    assert (run := Run.objects.get()).state == state
    if state == "ready":
        assert f"barnraise control {run.pk} start" in str(result.exception)
        client.force_login(project.owner)
        assert "Start it all the same?" in client.get(run.get_absolute_url()).text


@pytest.mark.parametrize(
    ("tables", "access"),
    [
        ({}, "open"),
        ({"trust": {"access": "invited"}}, "invited"),
        ({"model": {"pretrained": "lab/free"}}, "open"),
        ({"model": {"pretrained": "lab/gated"}}, "private"),
    ],
)
def test_the_demo_opens_only_what_it_may(tables, access, server, tmp_path):
    files = {"config.json": b"{}", "model.safetensors": b""}
    server.publish("lab/free", files, "models")
    server.publish("lab/gated", files, "models", gated="manual")
    (recipe := write_recipe(tmp_path)).write_text(as_toml(silent_table() | tables))
    assert show._opened(read_recipe(recipe)).trust.access == access


def test_the_operators_hub_token_is_lent_to_no_project(project, owner, server, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_of_the_operator")
    server.publish("lab/notes", {"train.csv": b"text\na"})
    server.publish("lab/tiny", {"config.json": b"{}", "model.safetensors": b""}, "models")
    data = {"files": ["hf://datasets/lab/notes"]}
    submit(owner, silent_table(model={"pretrained": "lab/tiny"}, data=data))
    paths = " ".join(path for path, _ in server.requests)
    assert "train.csv" in paths
    assert "config.json" in paths
    assert {headers["Authorization"] for _, headers in server.requests} == {None}


def test_a_pages_code_sends_no_hub_token(run, server, client, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", "hf_of_the_visitor")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    page = client.get(f"/runs/{run.pk}/model/", headers={"Host": server.url.split("//")[1]})
    assert "HF_ENDPOINT" not in page.text
    card = page.context["card"]
    server.publish("owner/barn", {"config.json": b"{}"}, "models")
    repo = "/api/models/owner/barn"
    listing = b'[{"type": "file", "path": "config.json", "size": 2, "oid": "0"}]'
    server.answers[f"{repo}/revision/{card.revision}"] = server.answers[repo]
    server.answers[f"{repo}/tree/{COMMIT}"] = (200, {}, listing)
    exec(card.usage.partition("model = ")[0], {})
    assert any(path.endswith("config.json") for path, _ in server.requests)
    assert {headers["Authorization"] for _, headers in server.requests} == {None}


def as_shown(page):
    """The fields that a browser would post from a page's form, with nothing touched."""
    inputs = [
        dict(re.findall(r'([\w-]+)(?:="([^"]*)")?', tag))
        for tag in re.findall(r"<input [^>]+>", page.text)
    ]
    sent = (i for i in inputs if i["type"] not in ("checkbox", "radio") or "checked" in i)
    return {each["name"]: each.get("value", "on" * ("checked" in each)) for each in sent}


def test_a_page_left_open_undoes_no_later_closing(run, owner, client):
    client.force_login(owner)
    client.post("/teams/new/", {"name": "Owls", "is_open": "on"})
    settings, access, team = (
        "/projects/owner/barn/edit/",
        f"/runs/{run.pk}/access/",
        "/teams/owls/manage/",
    )
    stale = {url: as_shown(client.get(url)) for url in (settings, access, team)}
    client.post(settings, stale[settings] | {"private": "on"})
    client.post(access, stale[access] | {"access": "private"})
    client.post(team, stale[team] | {"is_open": ""})

    for url, fields in stale.items():
        assert client.post(url, fields | {"name": "Mill"}).status_code == 302
    run, owls = Run.objects.get(), Team.objects.get()
    assert (run.project.name, run.project.private, run.access) == ("Mill", True, "private")
    assert (owls.name, owls.open) == ("Mill", False)

    client.post(settings, as_shown(client.get(settings)) | {"private": ""})
    assert not Run.objects.get().project.private


def test_a_devices_page_left_open_brings_back_no_direct_links(owner, client):
    def check_in(**changes):
        answer = laptop.api.post("/api/v1/device/check-in/", {"changes": changes}, JSON)
        return answer.json()["settings"]

    client.force_login(owner)
    laptop = Volunteer(owner)
    check_in(peers="direct")
    page = client.get(address := f"/dashboard/devices/{laptop.device.pk}/")
    stale = as_shown(page) | {"peers": "direct", "at_keyboard": "stop_gpu"}
    check_in(peers="relay")
    assert client.post(address, stale | {"cpu_percent": 7}).status_code == 302
    assert (check_in()["peers"], check_in()["cpu_percent"]) == ("relay", 7)


def test_a_device_reads_only_the_shards_of_its_lease_and_none_after_a_cancel(
    project, owner, monkeypatch
):
    def readable(api):
        route = f"/api/v1/runs/{run.pk}/blobs/{{}}/"
        return {
            s.blob for s in run.training_shards if api.get(route.format(s.hash)).status_code == 200
        }

    monkeypatch.setattr("barnraise.data.dealing.SHARD_BYTES", 4_000)
    run, worker, idler = make_run(project, method={"overlap": False}), Volunteer(), Volunteer()
    assert idler.ask(loading=True).lease is None
    lease = worker.take_lease(steps=1)
    assert readable(worker.api) == lease.shards < readable(api_client(api_token(owner)))
    assert readable(idler.api) == readable(api_client(api_token(worker.owner))) == set()
    assert worker.ask().upcoming == []

    lifecycle.command(owner, run.pk, "cancel")
    assert readable(worker.api) == set()


def test_a_cancel_takes_a_strangers_inspection_back_with_its_shards(run, owner, steady_paces):
    devices = [Volunteer(), Volunteer()]
    for device, lease in take_leases(devices):
        device.hand_in(lease)
    work_off("screen")
    auditor = next(each for each in devices if each.device.inspections.exists())
    shard, *_ = auditor.ask().task.lease.shards
    route = f"/api/v1/runs/{run.pk}/blobs/{shard.hash}/"
    assert auditor.api.get(route).status_code == 200

    lifecycle.command(owner, run.pk, "cancel")
    keep_inspections_moving()
    assert auditor.api.get(route).status_code == 404
    assert [each.ask().type for each in devices] == ["wait", "wait"]

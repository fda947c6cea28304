"""The signed log, as agents check it, mirrors copy it, and another run carries on from it."""

import json
from functools import partial

import httpx
import pytest
from typer.testing import CliRunner

from barnraise.agent.folders import Slot
from barnraise.agent.transfers.log_checker import LogChecker, accept, refusals_of
from barnraise.cli import mirrors
from barnraise.client import BarnraiseError, Client
from barnraise.client.credentials import Credentials, save_credentials
from barnraise.client.transport import Transport
from barnraise.protocol import work
from barnraise.protocol.log import hash_of
from barnraise_web.infra import identity
from barnraise_web.runs.models import Run
from barnraise_web.runs.services import heals, oversight
from tests import bases
from tests.factories import Volunteer, api_token, in_process, work_off
from tests.ops.history import advance, collect_all, make_short_run
from tests.samples import write_recipe

pytestmark = pytest.mark.usefixtures("steady_paces")
SITE = "http://localhost"
QUICK = {"method": {"lease_steps": 1}, "trust": {"audits": False}}


@pytest.fixture(autouse=True)
def asked(monkeypatch):
    """The paths that clients have asked for. They reach the site within this process."""
    paths = []

    def answer(request):
        paths.append(request.url.path)
        return in_process(request)

    options = {"transport": httpx.MockTransport(answer)}
    monkeypatch.setattr("barnraise.client.transport.reaching", lambda _: options)
    return paths


def command(*words):
    done = CliRunner().invoke(mirrors.app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def mirror(run, folder, *options):
    return json.loads(command("mirror", f"{SITE}/runs/{run.pk}/", folder, "--json", *options))


def rewrite(run, number):
    """Make the log from that version on another one, as sound as the first."""
    previous = None
    for version in run.versions.filter(number__gte=number):
        entry = json.loads(version.entry)
        entry |= {"previous": previous} if previous else {"updates": "0" * 64}
        run.versions.filter(pk=version.pk).update(entry=(text := json.dumps(entry)))
        previous = hash_of(text)


class Watchful(Volunteer):
    """It restarts before each answer."""

    def __init__(self, folder):
        super().__init__()
        self.slot, self.said = Slot(folder), []

    @property
    def log_checker(self):
        return LogChecker(self.slot, "link", Transport(SITE, self.token), self.said.append)

    def ask(self):
        answer = super().ask(allowance=self.log_checker.narrow(work.Allowance()))
        if not isinstance(answer, work.Wait):
            self.log_checker.check(answer)
        return answer

    def refuses(self, reason):
        with pytest.raises(BarnraiseError, match=reason):
            self.ask()
        [(path, refusal)] = refusals_of([self.slot], "link").items()
        assert isinstance(self.ask(), work.Wait)
        assert accept(path, refusal).is_file()
        return refusal


def test_an_agent_holds_the_site_to_its_log(project, tmp_path, asked, settings):
    run, device = make_short_run(project, **QUICK), Watchful(tmp_path / "slot")
    advance(run, 3, [device])
    assert not asked, "usual rounds cost no request"
    device.api.post("/api/v1/device/leave/")
    advance(run, 6, [other := Volunteer()])
    other.api.post("/api/v1/device/leave/")
    device.state = None
    advance(run, 1, [device])
    assert asked == [f"/api/v1/runs/{run.pk}/log/"]

    rewrite(run, 5)
    refusal = device.refuses("version 10 of its log does not follow")
    assert json.loads(refusal.offered[-1].text)["previous"] != hash_of(refusal.seen.text)
    advance(run, 1, [device])
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "another"
    device.refuses("is signed by the key")
    advance(run, 1, [device])


def test_a_restore_excuses_one_break_in_the_log(project, tmp_path):
    run, device = make_short_run(project, **QUICK), Watchful(tmp_path / "slot")
    advance(run, 3, [device])
    rewrite(run, 1)
    identity.renew()
    advance(run, 2, [device])
    [said] = device.said
    [evidence] = tmp_path.rglob("accepted-*.json")
    assert "restored from a backup" in said
    assert "barnraise.restoration" in evidence.read_text()

    rewrite(run, 4)
    device.refuses("does not follow")


def test_an_agent_refuses_what_the_log_does_not_say(project, tmp_path):
    run, device = make_short_run(project, **QUICK), Volunteer()
    old = device.ask()
    advance(run, 1, [device])
    new = device.ask()
    [hop] = new.route
    forged = hop.entry.model_copy(update={"text": hop.entry.text.replace("merge", "heal")})
    elsewhere = new.lease.model_copy(update={"start": hop.version.model_copy(update={"hash": ""})})
    cases = {
        "bad signature": {"route": [hop.model_copy(update={"entry": forged})]},
        "not that of its log": {"route": [hop.model_copy(update={"blob": old.route[0].blob})]},
        "not in its log": {"lease": elsewhere},
        "gone back from version 1 to 0": dict(old),
    }
    for reason, change in cases.items():
        log_checker = LogChecker(
            Slot(tmp_path / reason), "link", Transport(SITE, device.token), print
        )
        log_checker.check(old)
        log_checker.check(new)
        with pytest.raises(BarnraiseError, match=f"refuses run {run.pk}: [^.]*{reason}"):
            log_checker.check(new.model_copy(update=change))


def test_a_mirror_follows_heals_rollbacks_and_retention(project, tmp_path, asked):
    run, devices, copy = make_short_run(project, **QUICK), [Volunteer()], tmp_path / "copy"
    advance(run, 2, devices)
    assert mirror(run, copy)["version"] == 2
    advance(run, 10, devices)
    heals.heal_by_choice(project.owner, run.pk, [], (11, 12), bar=False)
    work_off()
    heals.roll_back(project.owner, run.versions.filter(checkpoint=True)[1])
    work_off()
    advance(run, 1, devices)
    run.versions.filter(number=15).update(checkpoint=False)
    Run.objects.filter(pk=run.pk).update(
        patches_after=run.versions.filter(checkpoint=True)[1].number
    )
    collect_all(run)
    index = mirror(run, copy)
    assert (index["version"], index["dropped"]) == (15, [3, 4])
    assert mirror(run, tmp_path / "late")["dropped"] == [1, 2, 3, 4]
    asked.clear()
    assert mirror(run, copy) == index
    assert not [path for path in asked if "blobs" in path][1:], "only a dropped one is asked for"

    rewrite(run, 9)
    with pytest.raises(BarnraiseError, match="replaced the version 9"):
        mirror(run, copy)
    assert list(copy.glob("refused-*"))
    asked.clear()
    offline = partial(command, "mirror", copy, "--offline")
    assert "up to version 15" in offline("--key", index["fingerprint"])
    assert not asked
    with pytest.raises(BarnraiseError, match="and not by 0000"):
        offline("--key", "0" * 64)
    (copy / "blobs" / run.head.patch_hash).write_bytes(b"rot")
    with pytest.raises(BarnraiseError, match="missing or damaged"):
        offline()


def test_a_mirror_refuses_a_signed_patch_that_leads_elsewhere(project, tmp_path):
    advance(run := make_short_run(project, **QUICK), 1, [Volunteer()])
    run.versions.filter(number=1).update(entry=run.head.entry.replace(run.head.hash, "0" * 64))
    with pytest.raises(BarnraiseError, match="patch of version 1 does not give"):
        mirror(run, tmp_path / "copy")
    assert not (tmp_path / "copy/mirror.json").exists()


@pytest.mark.parametrize("kind", ["bytes", "bpe", "lora"])
def test_a_new_run_carries_on_from_a_copy(owner, project, tmp_path, client, kind):
    options = {"data": {"tokenizer": kind}}
    if kind == "lora":
        bases.save_language_model(tmp_path / "base")
        options = {"model": {"pretrained": "base", "lora": {"rank": 4}}}
    scientist = Client(SITE, token := api_token(owner))

    def submit(recipe):
        number = scientist.submit(recipe, project.path).id
        work_off()
        return Run.objects.get(pk=number)

    advance(old := submit(write_recipe(tmp_path, steps=40, **options, **QUICK)), 2, [Volunteer()])
    copy, folder = tmp_path / "copy", tmp_path / "next"
    assert mirror(old, copy)["lacks_base"] == (kind == "lora")
    save_credentials("login", Credentials(url=SITE, token=token, account="owner"))
    assert not mirror(old, copy)["lacks_base"]
    command("carry-on", copy, folder, "--data", tmp_path / "prose.txt")
    new = submit(folder / "recipe.toml")
    assert (new.state, new.access) == ("running", "private"), new.note
    oversight.set_access(owner, new.pk, "open")
    assert new.head.check_loss == pytest.approx(old.head.check_loss, abs=1e-4)
    assert new.plan.total_steps == old.steps_left
    assert new.plan.blueprint.lora == old.plan.blueprint.lora
    carried = new.plan.origin.carried_from
    assert (carried.entry, carried.same_weights) == (hash_of(old.head.entry), kind != "lora")
    for page in ("", "model/"):
        assert f"version 2 of {SITE}/runs/{old.pk}/" in client.get(f"/runs/{new.pk}/{page}").text
    assert "barnraise mirror http" in client.get(f"/runs/{old.pk}/model/").text


def test_a_copy_of_a_tainted_run_says_so_and_passes_that_on(project, owner, tmp_path):
    run, copy = make_short_run(project, **QUICK), tmp_path / "copy"
    advance(run, 2, [Volunteer()])
    assert not mirror(run, copy)["taint"]
    heals.heal_by_choice(owner, run.pk, [], (None, None), bar=False)
    assert "is tainted" in mirror(run, copy)["taint"]
    data = write_recipe(tmp_path).with_name("prose.txt")
    for words in (
        ["mirror", copy, "--offline"],
        ["carry-on", copy, tmp_path / "on", "--data", data],
    ):
        assert "is tainted" in CliRunner().invoke(mirrors.app, list(map(str, words))).stderr

    scientist = Client(SITE, api_token(owner))
    heir = scientist.submit(tmp_path / "on/recipe.toml", project.name)
    work_off("prepare")
    assert "so is its base" in scientist.export(heir.id, tmp_path / "heir").taint

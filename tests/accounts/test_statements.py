"""Each model's contributors, and the site's signature on them."""

import hashlib
import io
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from typer.testing import CliRunner

from barnraise.cli.results import app
from barnraise.client.verifying import check_standing
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.resources import ModelFiles
from barnraise.protocol.statement import key_text, read_signed, signed_text
from barnraise_web.accounts.aliases import set_hidden
from barnraise_web.credit.shares import shares_in
from barnraise_web.runs.services import creating, heals, lifecycle
from tests.factories import api_client, content_of, make_run, work_off
from tests.trust.cast import Cheat, honest_devices, play

MANUAL = Path(__file__).parents[2] / "docs" / "models.md"


def model_of(version):
    answer = api_client().get(f"/api/v1/runs/{version.run_id}/model/?version={version.number}")
    return ModelFiles.model_validate_json(answer.content)


def leases_in(version):
    """By account, from the published statement."""
    people = read_signed(model_of(version).texts["contributors.json"].encode()).contributors
    total, lease_tokens = sum(p.tokens for p in people), 4 * version.run.plan.step_tokens
    assert [p.share for p in people] == pytest.approx([p.tokens / total for p in people])
    return {person.account: person.tokens / lease_tokens for person in people}


def head_of(run):
    work_off()
    run.refresh_from_db()
    lifecycle.keep_head(run)
    return run.head


def test_shares_follow_heals_rollbacks_and_forks(project, owner):
    run = make_run(project, steps=400, method={"lease_steps": 4}, trust={"audits": False})
    first, second = honest_devices(2)
    assert leases_in(run.head) == {}
    play(run, 2, [first, second])
    early = head_of(run)
    play(run, 1, [first, second])
    late = head_of(run)
    heals.heal_by_choice(owner, run.pk, ["honest1"], (2, None), False)
    healed = head_of(run)
    assert leases_in(healed) == {"honest0": 3, "honest1": 1}
    assert leases_in(late) == {"honest0": 3, "honest1": 3}
    heals.undo(owner, run.pk, run.heals.get().pk)
    assert leases_in(head_of(run)) == leases_in(late)
    heals.roll_back(owner, early)
    head_of(run)
    play(run, 1, [first, second])
    assert leases_in(head_of(run)) == {"honest0": 3, "honest1": 3}

    lifecycle.command(owner, run.pk, "pause")
    fork = creating.fork_run(owner, healed, "Fork", 400 * run.plan.step_tokens)
    head_of(fork)
    play(fork, 1, [second])
    own = fork.updates.get(state="merged").steps / 4
    assert leases_in(head_of(fork)) == {"honest0": 3, "honest1": 1 + own}
    # As in a merged model whose parts came from one run.
    both = shares_in([early, healed])
    assert [p.tokens / run.plan.step_tokens for p in both.people] == [12, 8]
    assert both.devices == 2


def test_false_work_earns_no_share_even_before_its_heal(run, chance):
    [honest], cheat = honest_devices(1), Cheat()
    chance(0.0)
    play(run, 1, [honest, cheat])
    tainted = head_of(run)
    assert len(leases_in(tainted)) == 2
    chance(1.0)
    play(run, 2, [honest, cheat])
    assert leases_in(tainted) == {"honest0": 1}


@pytest.fixture
def download(run, client, tmp_path):
    """A folder, and the fingerprint that the model's page gives."""
    play(run, 1, honest_devices(2))
    head_of(run)
    archive = content_of(client.get(f"/runs/{run.pk}/download/"))
    zipfile.ZipFile(io.BytesIO(archive)).extractall(tmp_path / "model")
    (tmp_path / "signing-key.pem").write_bytes(client.get("/signing-key.pem").content)
    page = client.get(f"/runs/{run.pk}/model/").text
    return tmp_path / "model", re.search(r"--key ([0-9a-f]{64})", page)[1]


def verify(folder, *options):
    result = CliRunner().invoke(app, ["verify", str(folder), "--offline", *map(str, options)])
    return result.exception.reason if result.exit_code else result.output


def test_verify_finds_a_changed_statement_and_another_signer(download, run, settings):
    folder, fingerprint = download
    for key in (fingerprint.upper(), folder.parent / "signing-key.pem"):
        signed = f"2 contributors, and is signed by the key {fingerprint}.\n"
        assert verify(folder, "--key", key).endswith(signed)
    assert "Nothing shows whose key" in verify(folder)
    for key in ("", "abc", folder, folder / "model.safetensors"):
        assert "is not a key" in verify(folder, "--key", key)

    path = folder / "contributors.json"
    true = path.read_text()
    assert json.loads(true)["hash"] == run.head.hash
    for text, reason in {
        true.replace("honest1", "mallory"): "changed since it was signed",
        true.replace('{"sig', '{"note": "", "sig'): "is damaged",
        true[:300]: "is damaged",
        model_of(run.versions.first()).texts[path.name]: "signed for other files",
    }.items():
        path.write_text(text)
        assert reason in verify(folder)
    forger = Ed25519PrivateKey.generate()
    changes = {"key": key_text(forger.public_key()), "contributors": []}
    forged = read_signed(true.encode()).model_copy(update=changes)
    path.write_text(signed_text(forged, forger))
    assert f"and not by {fingerprint}" in verify(folder, "--key", fingerprint)
    with pytest.raises(RefusedError, match="not signed by the key that the site has"):
        check_standing(forged, model_of(run.head))
    path.unlink()
    assert "is missing" in verify(folder)


def test_the_manuals_openssl_commands_check_it(download):
    folder, fingerprint = download
    script = next(part for part in MANUAL.read_text().split("```") if "pkeyutl" in part)

    def check():
        command = ["sh", "-e", "-c", script.removeprefix("sh")]
        return subprocess.run(command, cwd=folder.parent, capture_output=True, text=True)

    done, weights = check(), hashlib.sha256((folder / "model.safetensors").read_bytes())
    assert "Verified Successfully" in done.stdout, done.stderr
    assert (done.stdout.count(fingerprint), done.stdout.count(weights.hexdigest())) == (1, 2)
    path = folder / "contributors.json"
    path.write_text(path.read_text().replace("0.5", "0.6"))
    assert check().returncode


def test_a_download_resumes_until_a_name_in_it_changes(run, client):
    [device] = honest_devices(1)
    play(run, 1, [device])
    url = f"/runs/{run.pk}/download/?version={head_of(run).number}"
    work_off()  # Its evaluation is on its card.
    whole = client.get(url)
    content, rest = content_of(whole), {"Range": "bytes=1000-", "If-Range": whole["ETag"]}
    play(run, 1, [device])
    assert content_of(client.get(url, headers=rest)) == content[1000:]
    set_hidden(device.owner, True)
    assert client.get(url, headers=rest).status_code == 200


def test_commands_start_without_the_library():
    script = "import sys, barnraise.cli.main; sys.exit('cryptography' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0

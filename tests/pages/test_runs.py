"""A run's page in each state, its cost, and its download."""

import hashlib
import io
import json
import re
import zipfile

import pytest
from asgiref.sync import async_to_sync
from django.db import connection
from django.test.utils import CaptureQueriesContext
from transformers import AutoModelForCausalLM, AutoTokenizer

from barnraise_web.exports.archive import zipped
from barnraise_web.infra.blobs import Store
from barnraise_web.infra.downloads import Content
from barnraise_web.pages.selectors.curve import MAX_POINTS, thinned
from barnraise_web.pages.selectors.report import MAX_CHECKPOINTS, RunReport
from barnraise_web.runs.models import Version
from barnraise_web.runs.selectors.versions import stored_files
from barnraise_web.runs.services import lifecycle
from tests import factories


def controls(client, run):
    page = client.get(run.get_absolute_url()).text
    return re.findall(r'id="(pause|resume|cancel|model)"', page)


def test_the_controls_follow_the_state(as_owner, client, run):
    url = run.get_absolute_url()
    assert "waiting for a device" in client.get(url).text
    assert controls(client, run) == ["model"]
    assert controls(as_owner, run) == ["cancel", "pause", "model"]
    assert "Paused. Devices get no new leases" in as_owner.post(f"{url}pause/", follow=True).text
    assert controls(as_owner, run) == ["cancel", "resume", "model"]
    assert "Cancelled" in as_owner.post(f"{url}cancel/", follow=True).text
    assert controls(as_owner, run) == ["model"]
    too_late = as_owner.post(f"{url}resume/")
    assert too_late.status_code == 409
    assert "cannot resume a run that is cancelled" in too_late.text


def test_a_run_that_is_preparing_and_then_fails(as_owner, project):
    run = factories.make_run(project, prepare=False)
    url = run.get_absolute_url()
    assert "Preparing the run" in as_owner.get(url).text
    assert controls(as_owner, run) == ["cancel"]
    assert as_owner.get(f"{url}download/").status_code == 404
    lifecycle.fail(run.pk, "There is too little text.")
    page = as_owner.get(url).text
    assert "There is too little text." in page
    assert "data-socket" not in page


def test_a_finished_run_is_no_longer_followed(client, project):
    run = factories.make_run(project, steps=2)
    volunteers = factories.train_rounds(run, 1)
    while not run.ended_at:
        factories.train_rounds(run, 1, volunteers)
    for url in ("/", run.get_absolute_url()):
        page = client.get(url).text
        assert "Finished" in page
        assert volunteers[0].owner.username in page
        assert "data-socket" not in page


@pytest.mark.parametrize(("page", "live"), [("/", "glance"), ("/runs/{}/", "live")])
def test_every_live_region_has_a_place_in_its_page(page, live, client, run):
    fragment = client.get(f"/runs/{run.pk}/{live}/").text
    regions = re.findall(r'^<\w+ id="[\w-]+"', fragment, re.MULTILINE)
    whole = client.get(page.format(run.pk)).text
    assert regions
    assert [whole.count(region) for region in regions] == [1] * len(regions)


def test_queries_do_not_grow_with_devices_or_rounds(as_owner, owner, run):
    def counts():
        for url in ("/", f"/runs/{run.pk}/", f"/runs/{run.pk}/live/", "/dashboard/"):
            with CaptureQueriesContext(connection) as queries:
                as_owner.get(url)
            yield len(queries)

    factories.train_rounds(run, 1, [factories.Volunteer(owner)])
    before = list(counts())
    for account in (owner, None, None):
        [newcomer] = factories.train_rounds(run, 2, [factories.Volunteer(account)])
    newcomer.take_lease()
    assert run.participants.count() == 4
    assert list(counts()) == before


def test_a_long_run_is_thinned_and_keeps_its_ends(run):
    losses = {"check_loss": 2.0, "training_loss": float("inf"), "held_out_loss": 2.0}
    versions = [
        Version(run=run, number=n, steps=n, checkpoint=n % 20 == 7, **losses)
        for n in range(1, 20_002)
    ]
    run.head = Version.objects.bulk_create(versions)[-1]
    report = RunReport(run)
    curve = json.loads(report.curve)
    assert (curve["version"][0], curve["version"][-1]) == (0, 20_001)
    assert MAX_POINTS / 2 <= len(curve["version"]) <= MAX_POINTS + MAX_CHECKPOINTS
    assert set(curve["training"]) == {None}
    assert len(report.checkpoints) <= MAX_CHECKPOINTS
    assert report.newest_evaluation.number == 19_987


def test_thinning_does_not_move_points_as_the_run_grows():
    for length in range(2, 200):
        before, after = thinned(range(length), 10), thinned(range(length + 1), 10)
        assert len(after) <= 10
        assert set(after) - set(before) == {length}


def test_the_download_is_the_checkpoint_and_loads(client, run, owner, tmp_path):
    factories.train_rounds(run, 1)
    lifecycle.command(owner, run.pk, "pause")
    for query, number in (("", 1), ("?version=0", 0)):
        response = client.get(f"/runs/{run.pk}/download/{query}")
        name = f"barn-run-{run.pk}-version-{number}.zip"
        assert response["Content-Disposition"] == f'attachment; filename="{name}"'
        assert response.is_async
        archive = zipfile.ZipFile(io.BytesIO(factories.content_of(response)))
        hashes = {n: hashlib.sha256(archive.read(n)).hexdigest() for n in archive.namelist()}
        listed = {file.name: file.hash for file in stored_files(run.versions.get(number=number))}
        assert json.loads(archive.read("manifest.json"))["files"] == listed
        assert hashes.items() - listed.items() == {
            (n, hashes[n]) for n in ("README.md", "manifest.json", "contributors.json")
        }
    archive.extractall(tmp_path / "model")
    tokens = AutoTokenizer.from_pretrained(tmp_path / "model")("The", return_tensors="pt").input_ids
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "model")(tokens).logits.isfinite().all()
    assert "not a checkpoint" in client.get(f"/runs/{run.pk}/download/?version=9").text


def test_a_file_past_the_zip_limit_is_streamed_in_pieces(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1_000_000)
    store, content = Store("large"), bytes(range(256)) * 30_000
    files = {"weights": Content.of_blob(store, store.put([content])), "é": Content.of_bytes(b"x")}
    archive = zipped(files)

    async def gather(start):
        return [piece async for piece in archive.read_from(start)]

    pieces = async_to_sync(gather)(0)
    whole = b"".join(pieces)
    assert max(map(len, pieces)) < len(content) / 4
    assert zipfile.ZipFile(io.BytesIO(whole)).read("weights") == content
    assert len(whole) == archive.size
    assert b"".join(async_to_sync(gather)(3_000_001)) == whole[3_000_001:]


@pytest.mark.parametrize("route", ["/runs/{run}/download/", "/api/v1/runs/{run}/blobs/{blob}/"])
def test_downloads_resume(client, run, route):
    url = route.format(run=run.pk, blob=run.head.weights_hash)
    first = client.get(url)
    whole, tag = factories.content_of(first), first["ETag"]
    assert int(first["Content-Length"]) == len(whole)
    spans = {"100-": whole[100:], "5-9": whole[5:10], "-7": whole[-7:], "0-999999999": whole}
    for span, expected in spans.items():
        part = client.get(url, headers={"Range": f"bytes={span}", "If-Range": tag})
        assert (part.status_code, factories.content_of(part)) == (206, expected)
    assert client.get(url, headers={"Range": f"bytes={len(whole)}-"}).status_code == 416
    for headers in ({"Range": "bytes=9-5"}, {"Range": "bytes=5-", "If-Range": '"older"'}):
        assert client.get(url, headers=headers).status_code == 200

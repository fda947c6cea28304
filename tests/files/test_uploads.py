"""Uploads in pieces: the site's half, and the client's against it."""

import hashlib
import io
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import httpx
import pytest
from django.db import connection
from django.utils import timezone

from barnraise.client import uploading
from barnraise.client.transport import Transport
from barnraise.protocol.errors import RefusedError, UnreachableError
from barnraise.protocol.messages import Blob
from barnraise_web.infra.storage import storage
from barnraise_web.projects.datasets import uploads
from barnraise_web.projects.datasets.models import Upload
from barnraise_web.projects.datasets.tasks import tend_files

TEXT = b"".join(b"Line %d of the notes.\n" % number for number in range(5_000))
DIGEST = hashlib.sha256(TEXT).hexdigest()


def begin(api, **more):
    return api("post", "uploads/", {"name": "a.txt", "size": len(TEXT), "key": "k"} | more)


def put(api, upload_id, start, end=None, content=TEXT):
    return api("put", f"uploads/{upload_id}/?offset={start}", content[start:end])


def leftovers(project):
    return [item for item in storage().items(project.store.name) if "/upload-" in item.key]


def test_pieces_can_repeat_and_overlap_but_leave_no_gap(api, project):
    first = begin(api).json()["id"]
    for start, end, received in ((0, 10, 10), (0, 10, 10), (5, 20, 20), (0, 3, 20)):
        assert put(api, first, start, end).json()["received"] == received
    assert put(api, first, 21, 30).status_code == 409
    assert put(api, first, 20, content=TEXT + b"!").status_code == 400
    assert begin(api).json() == {"id": first, "received": 20, "file": None}

    done = put(api, first, 20).json()
    assert done["file"] == {"name": "a.txt", "hash": DIGEST, "size": len(TEXT)}
    assert put(api, first, 20).json() == begin(api).json() == done
    assert begin(api, name="b.txt", hash=DIGEST).json()["file"] == done["file"]
    assert begin(api, key="changed").json()["received"] == 0
    assert not leftovers(project)


def test_an_upload_that_the_site_stopped_in_finishing_is_finished(api):
    storage().write_draft(Upload.objects.get(pk=begin(api).json()["id"]).draft, 0, io.BytesIO(TEXT))
    assert begin(api).json()["file"]["hash"] == DIGEST


@pytest.mark.contract
@pytest.mark.django_db(transaction=True)
def test_senders_that_race_make_one_whole_file(api, owner, project):
    upload_id = UUID(begin(api).json()["id"])

    def send(size):
        for start in range(0, len(TEXT), size):
            piece = io.BytesIO(TEXT[start : start + size])
            upload = uploads.add_piece(owner, project, upload_id, start, piece)
        connection.close()
        return upload.file.hash

    with ThreadPoolExecutor() as threads:
        assert set(threads.map(send, (20_000, 20_000, 33_333))) == {DIGEST}
    assert [file.name for file in project.files.all()] == ["prose.txt", "a.txt"]


def test_what_cannot_be_kept_is_refused_early_and_leaves_nothing(api, project, settings):
    for cause, fields in {
        "and the limit is": {"size": settings.MAX_UPLOAD_BYTES + 1},
        "is empty": {"size": 0},
        "no slash": {"name": ".."},
        "key": {"key": "\0"},
    }.items():
        assert cause in begin(api, **fields).json()["reason"]
    pdf = put(api, begin(api).json()["id"], 0, 70_000, b"%PDF-" + TEXT)
    assert "is a PDF" in pdf.json()["reason"]
    assert "was damaged" in put(api, begin(api, hash="0" * 64).json()["id"], 0).json()["reason"]
    assert not Upload.objects.exists()
    assert [entry.hash for entry in project.store.entries()] == [project.files.get().hash]
    assert not leftovers(project)


def test_unfinished_uploads_are_few_and_can_be_discarded_or_expire(
    api, client, owner, project, monkeypatch
):
    monkeypatch.setattr(uploads, "MAX_UNFINISHED", 2)
    old, unwanted = (begin(api, key=key).json()["id"] for key in "ab")
    for upload_id in (old, unwanted):
        put(api, upload_id, 0, 10)
    assert "2 unfinished uploads" in begin(api).json()["reason"]

    client.force_login(owner)
    assert client.get(project.get_absolute_url()).text.count("choose it again") == 2
    client.post(f"/projects/owner/barn/uploads/{unwanted}/discard/")
    tend_files()
    assert put(api, unwanted, 10, 20).status_code == 404
    assert put(api, old, 10, 20).status_code == 200
    Upload.objects.update(touched_at=timezone.now() - uploads.KEPT_FOR)
    tend_files()
    assert not Upload.objects.exists()
    assert not leftovers(project)


@pytest.fixture
def site(api, monkeypatch):
    """A transport into the test's site. `lose` says which pieces' answers get lost."""

    def relay(request):
        route = request.url.raw_path.decode().partition("barn/")[2]
        body = request.content if request.method == "PUT" else request.content.decode()
        answer = api(request.method.lower(), route, body)
        if request.method == "PUT":
            site.offsets.append(int(request.url.params["offset"]))
            if site.lose(site.offsets[-1]):
                raise httpx.ReadError("dropped")
        return httpx.Response(answer.status_code, stream=httpx.ByteStream(answer.content))

    monkeypatch.setattr(uploading, "PIECE_BYTES", 40_000)
    monkeypatch.setattr(uploading, "FIRST_RETRY_SECONDS", 0)
    site = Transport("http://localhost")
    site._http = httpx.Client(base_url=site._http.base_url, transport=httpx.MockTransport(relay))
    site.offsets, site.lose = [], lambda offset: False
    return site


def test_the_client_sends_nothing_twice_through_failures_and_restarts(site, tmp_path, monkeypatch):
    (path := tmp_path / "notes.txt").write_bytes(TEXT)
    site.lose, seen = lambda offset: True, []
    with monkeypatch.context() as impatient:
        impatient.setattr(uploading, "OUTAGE_SECONDS", -1)
        with pytest.raises(UnreachableError):
            uploading.upload(site, "owner/barn", path)
    for _ in range(2):
        file = uploading.upload(site, "owner/barn", path, lambda *counts: seen.append(counts))
        assert (file.name, file.hash, site.offsets) == ("notes.txt", DIGEST, [0, 40_000, 80_000])
    assert (seen[0], seen[-1]) == ((40_000, len(TEXT)), (len(TEXT), len(TEXT)))


def test_a_folder_goes_as_the_same_zip_each_time(site, project, tmp_path):
    (folder := tmp_path / "tiny" / ".git").mkdir(parents=True)
    (folder / "HEAD").write_text("hidden")
    folder = folder.parent
    with pytest.raises(RefusedError, match="holds no files"):
        uploading.upload(site, "owner/barn", folder)
    (tmp_path / "blob").write_bytes(b"weights")
    (folder / "model.safetensors").symlink_to("../blob")
    (folder / "config.json").write_text("{}")
    sent = uploading.upload(site, "owner/barn", folder)
    os.utime(folder / "config.json", (1, 1))
    assert (uploading.upload(site, "owner/barn", folder), site.offsets) == (sent, [0])

    file = project.files.get(name="tiny.zip")
    assert (file.is_model, file.state) == (True, "model")
    with zipfile.ZipFile(file.source.path) as archive:
        assert archive.namelist() == ["config.json", "model.safetensors"]
        assert archive.read("model.safetensors") == b"weights"
        assert {entry.compress_type for entry in archive.infolist()} == {zipfile.ZIP_STORED}
    (folder / "loop").symlink_to(".")
    with pytest.raises(RefusedError, match="links to a folder that holds it"):
        uploading.upload(site, "owner/barn", folder)


def test_a_download_goes_on_from_its_part(server, tmp_path):
    site, blob = Transport(server.url), Blob(hash=DIGEST, size=len(TEXT))
    target, part = tmp_path / "model", tmp_path / "model.part"
    whole, rest = (200, {}, TEXT), (206, {}, TEXT[10:])
    answers = server.answers[f"/api/v1/runs/1/blobs/{DIGEST}/"] = []
    answers.append((200, {"Content-Length": str(len(TEXT))}, TEXT[:10]))
    with pytest.raises(UnreachableError):
        site.download(1, blob, target)
    assert part.read_bytes() == TEXT[:10]

    for held, given, ranges in (
        (TEXT[:10], [rest], ["bytes=10-"]),
        (TEXT[:10], [whole], ["bytes=10-"]),
        (b"other blob", [rest, whole], ["bytes=10-", None]),
        (TEXT, [], []),
    ):
        part.write_bytes(held)
        answers[:], server.requests[:] = given, []
        site.download(1, blob, target)
        assert [headers["Range"] for _, headers in server.requests] == ranges
        assert (target.read_bytes(), part.exists()) == (TEXT, False)
        target.unlink()

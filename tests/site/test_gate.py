"""Large bodies, and uploads without the right, are refused before any of them is read."""

import uuid

import pytest
from asgiref.sync import async_to_sync
from django.urls import reverse

from barnraise.protocol.files import MAX_PIECE_BYTES
from barnraise_web.api.body_limits import MAX_BODY_BYTES, BodyGate
from tests.factories import Volunteer, api_token

pytestmark = pytest.mark.django_db(transaction=True)
LARGE = MAX_BODY_BYTES + 1
FILES = "/api/v1/projects/owner/barn/files/"


def status_of(path, size=LARGE, token=None, **headers):
    """200 if the gate lets the request through."""
    sent = []

    async def send(event):
        sent.append(event)

    async def inner(scope, receive, send):
        await send({"status": 200})

    headers |= {"content-length": str(size), "authorization": f"Bearer {token}"}
    scope = {"path": path, "headers": [(k.encode(), v.encode()) for k, v in headers.items()]}
    async_to_sync(BodyGate(inner))(scope, None, send)
    return sent[0]["status"]


def test_ordinary_routes_take_small_bodies_of_a_stated_length():
    assert status_of("/accounts/login/", MAX_BODY_BYTES) == 200
    assert status_of("/accounts/login/") == status_of("/nowhere") == 413
    assert status_of("/accounts/login/", 1, **{"transfer-encoding": "chunked"}) == 411


def test_only_a_projects_owner_can_upload_and_only_up_to_the_limit(
    owner, stranger, project, settings
):
    assert status_of(FILES) == 401
    assert status_of(FILES, token=api_token(stranger)) == 403
    assert status_of(FILES, token=Volunteer(owner).token) == 403
    assert status_of(FILES, token=api_token(owner, "link")) == 403
    assert status_of(FILES, token=api_token(owner)) == 200
    assert status_of(FILES, settings.MAX_UPLOAD_BYTES + 1, api_token(owner)) == 413


def test_the_dashboards_upload_goes_by_the_session(client, owner, project):
    path = reverse("pages:upload", kwargs={"owner": "owner", "slug": "barn"})
    client.force_login(owner)
    assert status_of(path) == 403
    assert status_of(path, cookie=f"sessionid={client.cookies['sessionid'].value}") == 200


def test_a_piece_needs_the_same_right_and_has_its_own_limit(client, owner, stranger, project):
    page = f"/projects/owner/barn/uploads/{uuid.uuid4()}/"
    client.force_login(owner)
    cookie, token = f"sessionid={client.cookies['sessionid'].value}", api_token(owner)
    assert status_of(page) == status_of(f"/api/v1{page}", token=api_token(stranger)) == 403
    for size, status in ((MAX_PIECE_BYTES, 200), (MAX_PIECE_BYTES + 1, 413)):
        assert status_of(page, size, cookie=cookie) == status
        assert status_of(f"/api/v1{page}", size, token) == status


def test_an_update_can_be_as_large_as_its_run_says(run):
    device = Volunteer()
    path = f"/api/v1/leases/{device.take_lease().id}/update/"
    run.max_update_bytes = LARGE
    run.save(update_fields=["max_update_bytes"])
    assert status_of(path, LARGE, device.token) == 200
    assert status_of(path, LARGE + 1, device.token) == 413
    assert status_of(path, LARGE, Volunteer().token) == 403


def test_a_small_upload_that_is_here_at_once_is_left_to_its_view(monkeypatch):
    monkeypatch.setattr("barnraise_web.api.body_limits._limit_for", None)
    events = [{"body": b"a", "more_body": True}, {"body": b"b"}, {"type": "http.disconnect"}]
    unread, read = list(events), []

    async def receive():
        return unread.pop(0)

    async def inner(scope, receive, send):
        read.extend([await receive() for _ in events])

    scope = {"path": "/api/v1/device/staged/", "headers": [(b"content-length", b"2")]}
    async_to_sync(BodyGate(inner))(scope, receive, None)
    assert read == events

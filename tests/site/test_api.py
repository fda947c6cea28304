"""Every route, as each kind of caller."""

import pytest
from django.core.management import call_command
from django.urls import resolve
from django.utils import timezone

from barnraise.protocol.limits import MAX_TOKENS
from barnraise_web.accounts.models import Token
from barnraise_web.accounts.services import create_token, revoke_device
from barnraise_web.api.urls import urlpatterns
from tests.factories import HARDWARE, Volunteer, api_client, api_token, make_user, train_rounds
from tests.samples import recipe_table

CALLERS = ("anonymous", "stranger", "owner", "owner's link token", "owner's device", "other device")
PUBLIC = (200,) * 6
OWNERS = (401, 403, 200, 403, 403, 403)
DEVICES = (401, 403, 403, 403, 200, 200)
NOT_THERE = (401, 404, 404, 403, 403, 403)
PROJECT = "projects/owner/barn"
MEASURES = {"loss": 1, "samples": [], "probes": {}}
ROUTES = [
    ("get", "", None, PUBLIC),
    ("get", "schema/", None, PUBLIC),
    ("get", "leaderboard/", None, PUBLIC),
    ("get", "nothing/", None, (404,) * 6),
    ("get", "me/", None, (401, 200, 200, 200, 200, 200)),
    ("post", "link/", {"purpose": "device", "name": "pc"}, (201,) * 6),
    ("post", "link/poll/", {"token": "brn_unknown"}, (410,) * 6),
    ("post", "devices/", {"name": "pc"}, (401, 201, 201, 201, 403, 403)),
    ("post", "work/", {"hardware": HARDWARE.model_dump()}, (401, 403, 403, 403, 200, 200)),
    ("get", "leases/{lease}/update/", None, (401, 403, 403, 403, 200, 403)),
    ("put", "leases/{lease}/update/?{report}", "update", (401, 403, 403, 403, 409, 403)),
    ("get", "projects/", None, PUBLIC),
    ("post", "projects/", {"name": "New"}, (401, 201, 201, 403, 403, 403)),
    ("get", f"{PROJECT}/", None, PUBLIC),
    ("patch", f"{PROJECT}/", {"name": "Mill"}, OWNERS),
    ("delete", f"{PROJECT}/?confirm=no", None, (401, 403, 400, 403, 403, 403)),
    ("get", f"{PROJECT}/members/", None, OWNERS),
    ("patch", f"{PROJECT}/members/helper/", {"role": "editor"}, OWNERS),
    ("delete", f"{PROJECT}/members/helper/", None, OWNERS),
    ("get", f"{PROJECT}/invitations/", None, OWNERS),
    ("post", f"{PROJECT}/invitations/", {"to": "helper"}, (401, 403, 201, 403, 403, 403)),
    ("delete", f"{PROJECT}/invitations/0/", None, (401, 403, 404, 403, 403, 403)),
    ("get", "invitations/", None, (401, 200, 200, 403, 403, 403)),
    ("post", "invitations/0/", {"accept": True}, (401, 404, 404, 403, 403, 403)),
    ("get", f"{PROJECT}/files/", None, (401, 403, 200, 403, 403, 403)),
    ("post", f"{PROJECT}/files/?name=b.txt", "text", (401, 403, 201, 403, 403, 403)),
    ("get", f"{PROJECT}/runs/", None, PUBLIC),
    ("post", f"{PROJECT}/runs/", recipe_table(), (401, 403, 201, 403, 403, 403)),
    ("get", "runs/{run}/", None, PUBLIC),
    ("delete", "runs/{run}/", None, (401, 403, 409, 403, 403, 403)),
    ("get", "runs/{run}/versions/", None, PUBLIC),
    ("get", "runs/{run}/log/", None, PUBLIC),
    ("get", "restoration/", None, PUBLIC),
    ("get", "runs/{run}/updates/", None, PUBLIC),
    ("post", "runs/{run}/sources/", {"hash": "0" * 64}, (401, 403, 403, 403, 404, 404)),
    ("get", "runs/{run}/service/", None, (404,) * 6),
    ("post", "runs/{run}/service/", {"version": 0}, OWNERS),
    ("delete", "runs/{run}/service/", None, OWNERS),
    ("get", "runs/{run}/tree/", None, (404,) * 6),
    ("post", "runs/{run}/tree/", {"version": 0}, OWNERS),
    ("patch", "runs/{run}/tree/", {"served": False}, OWNERS),
    ("get", "runs/{run}/tree/model/", None, PUBLIC),
    ("get", "runs/{run}/tree/router/", None, PUBLIC),
    ("post", "runs/{run}/tree/experts/", {"run": 0, "subject": "Law"}, NOT_THERE),
    ("delete", "runs/{run}/tree/experts/0/", None, NOT_THERE),
    ("post", "runs/{run}/tree/experts/0/admit/", None, (401, 403, 404, 403, 403, 403)),
    ("put", "leases/{lease}/dossier/", "x", (401, 403, 403, 403, 404, 404)),
    ("post", "chains/{lease}/", {"first": 0, "tokens": [1]}, DEVICES),
    ("get", "runs/{run}/model/", None, PUBLIC),
    ("get", "runs/{run}/metrics/", None, PUBLIC),
    ("get", "runs/{run}/preview/", None, OWNERS),
    ("post", "runs/{run}/extend/", {"tokens": 1}, OWNERS),
    ("post", "runs/{run}/clone/", {"start": False}, (401, 403, 201, 403, 403, 403)),
    ("post", "runs/{run}/fork/", {"tokens": 1}, (401, 403, 201, 403, 403, 403)),
    ("post", f"{PROJECT}/merge/", {"runs": [1, 2]}, (401, 403, 400, 403, 403, 403)),
    ("get", f"{PROJECT}/files/prose.txt/", None, OWNERS),
    ("patch", f"{PROJECT}/files/prose.txt/", {"licence": "MIT"}, OWNERS),
    ("post", f"{PROJECT}/uploads/", {"name": "c.txt", "size": 1, "key": "k"}, OWNERS),
    ("put", f"{PROJECT}/uploads/{{lease}}/?offset=0", "x", (401, 403, 404, 403, 403, 403)),
    ("post", f"{PROJECT}/imports/", {"address": "x"}, (401, 403, 400, 403, 403, 403)),
    ("get", f"{PROJECT}/imports/{{lease}}/", None, (401, 403, 404, 403, 403, 403)),
    ("get", "runs/{run}/blobs/{checkpoint}/", None, PUBLIC),
    ("get", "runs/{run}/blobs/{patch}/", None, PUBLIC),
    ("get", "runs/{run}/blobs/{shard}/", None, (404, 404, 200, 404, 200, 200)),
    ("get", "runs/{run}/leases/{lease}/", None, (401, 409, 409, 403, 409, 409)),
    ("post", "runs/{run}/leases/{lease}/challenge/", None, (401, 409, 409, 403, 409, 409)),
    ("put", "errands/{errand}/replay/", "replay", (401, 403, 403, 403, 200, 404)),
    ("post", "errands/{errand}/measures/", MEASURES, (401, 403, 403, 403, 400, 404)),
    *(
        ("get", f"runs/{{run}}/blobs/{{{private}}}/", None, (404,) * 6)
        for private in ("held_out", "upload", "update", "merge_state")
    ),
    *(
        ("post", f"runs/{{run}}/{command}/", None, (401, 403, 200, 403, 403, 403))
        for command in ("start", "pause", "resume", "cancel")
    ),
    ("put", f"device/staged/?hash={'0' * 64}&offset=0", "x", (401, 403, 403, 403, 410, 410)),
    ("post", "device/check-in/", {"reason": ""}, DEVICES),
    ("post", "device/leave/", None, DEVICES),
    ("delete", "device/", None, DEVICES),
]


@pytest.fixture
def scene(owner, stranger, project, run):
    """Clients in the order of CALLERS, and the values for the routes' placeholders."""
    devices = train_rounds(run, 1, [Volunteer(owner), Volunteer(stranger)])
    tokens = [None, api_token(stranger), api_token(owner), api_token(owner, Token.Kind.LINK)]
    update = run.updates.get(lease__device=devices[0].device)
    project.members.create(account=make_user("helper"))
    values = {
        "run": run.pk,
        "errand": devices[0].device.inspections.get().pk,
        "lease": update.lease_id,
        "report": f"start={'0' * 64}&steps=1&loss=1&seconds=1",
        "checkpoint": run.versions.first().weights_hash,
        "patch": run.head.patch_hash,
        "shard": run.shards.get(held_out=False).hash,
        "held_out": run.shards.get(held_out=True).hash,
        "upload": project.files.get().hash,
        "update": update.hash,
        "merge_state": run.head.merge_state_hash,
    }
    return [*map(api_client, tokens), *(device.api for device in devices)], values


def call(client, method, route, body, values):
    url = f"/api/v1/{route.format(**values)}"
    if method == "get":
        return client.get(url)
    return getattr(client, method)(url, body or "", content_type="application/json")


def test_each_caller_gets_what_it_should(scene):
    clients, values = scene
    for method, route, body, expected in ROUTES:
        statuses = [call(client, method, route, body, values).status_code for client in clients]
        assert dict(zip(CALLERS, statuses, strict=True)) == dict(
            zip(CALLERS, expected, strict=True)
        ), route


def test_a_run_number_past_the_databases_range_is_not_found(scene):
    clients, values = scene
    for method, route, body, _ in ROUTES:
        for client in clients if "{run}" in route else ():
            status = call(client, method, route, body, values | {"run": 10**20}).status_code
            assert status in (401, 403, 404), route


def test_the_table_covers_every_route_and_method(scene):
    tried = {
        (resolve(f"/api/v1/{route.format(**scene[1]).partition('?')[0]}").func, method)
        for method, route, *_ in ROUTES
    }
    for pattern in urlpatterns:
        view = getattr(pattern.callback, "cls", None)
        methods = [m for m in ("get", "post", "put", "patch", "delete") if hasattr(view, m)]
        assert {(pattern.callback, method) for method in methods or ["get"]} <= tried, pattern


def test_a_project_that_is_not_approved_is_its_owners_secret(scene, project):
    (anonymous, stranger, owner, *_), values = scene
    call(owner, "post", "runs/{run}/tree/", {"version": 0}, values)
    project.status = "pending"
    project.save()
    for method, route, body, expected in ROUTES:
        if expected == PUBLIC and route.startswith((PROJECT, "runs/")):
            calls = (call(c, method, route, body, values) for c in (anonymous, stranger, owner))
            assert [response.status_code for response in calls] == [404, 404, 200], route
    assert stranger.get("/api/v1/projects/").json()["items"] == []


def test_a_token_does_only_what_its_scope_allows(scene, owner):
    read, write = (api_client(create_token(owner, "api", "t", s)) for s in ("read", "write"))
    for method, route, body, (anonymous, _, for_owner, *_) in ROUTES:
        if anonymous == 401 and for_owner != 403 and method != "get":
            refusal = call(read, method, route, body, scene[1])
            admins = route.startswith("invitations/") or method in ("patch", "delete")
            admins = admins and not any(p in route for p in ("/files/", "/service/", "/tree/"))
            scope = "admin" if admins or "/invitations/" in route else "write"
            assert f"the scope {scope}, and this one has read" in refusal.json()["reason"], route
            expected = 403 if scope == "admin" else for_owner
            assert call(write, method, route, body, scene[1]).status_code == expected, route
    assert read.get(f"/api/v1/{PROJECT}/files/").status_code == 200
    owner.tokens.update(expires_at=timezone.now())
    assert "has expired" in read.get("/api/v1/me/").json()["reason"]


def test_a_device_that_may_not_help_the_run_gets_no_training_text(scene, run):
    device = Volunteer()
    run.barred.add(device.owner)
    assert call(device.api, "get", "runs/{run}/blobs/{shard}/", None, scene[1]).status_code == 404


def test_cookies_revoked_tokens_and_closed_accounts_open_nothing(client, owner):
    client.force_login(owner)
    device, token = Volunteer(), api_token(owner)
    assert client.get("/api/v1/me/").status_code == 401
    revoke_device(device.device)
    owner.is_active = False
    owner.save()
    assert [c.get("/api/v1/me/").status_code for c in (device.api, api_client(token))] == [401, 401]


@pytest.mark.parametrize(
    ("method", "route", "body", "reason"),
    [
        ("post", "projects/", "{", "JSON parse error"),
        ("post", "projects/", "[" * 100_000, "nested too deeply"),
        ("post", "projects/", {"name": "a\nb"}, "name"),
        ("post", "projects/", '{"name": "\\ud800"}', "name"),
        ("post", f"{PROJECT}/runs/", [], "recipe"),
        ("post", f"{PROJECT}/runs/", '{"\\ud800": 1}', "recipe"),
        ("post", f"{PROJECT}/runs/", {"data": {"files": ["/etc/hosts"]}}, "no file '/etc/hosts'"),
        ("post", f"{PROJECT}/files/?name=../a", "text", "no slash"),
        ("post", f"{PROJECT}/files/?name=a.pdf", "%PDF-1.4", "is a PDF"),
        ("post", "link/poll/", '{"token": "\\ud800"}', "token"),
        ("get", "projects/?offset=-1", None, "offset"),
        ("get", f"runs/{10**30}/", None, "no run"),
        ("get", "runs/{run}/model/?version=7", None, "not a checkpoint. These are: 0."),
        ("put", "runs/{run}/", None, "not allowed"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_a_reason(owner, run, method, route, body, reason):
    body = "[]" if body == [] else body
    response = call(api_client(api_token(owner)), method, route, body, {"run": run.pk})
    assert 400 <= response.status_code < 500
    assert reason in response.json()["reason"]


def test_an_old_agent_is_told_how_to_upgrade(db):
    request = {"protocol": 0, "hardware": HARDWARE.model_dump()}
    answer = Volunteer().api.post("/api/v1/work/", request, "application/json").json()
    assert (answer["code"], "barnraise update" in answer["reason"]) == ("old_agent", True)


def test_lists_come_in_pages(client, run):
    train_rounds(run, 2)
    pages = [
        client.get(f"/api/v1/runs/{run.pk}/versions/?limit=2&offset={n}").json() for n in (0, 2)
    ]
    assert [([v["number"] for v in p["items"]], p["next"]) for p in pages] == [
        ([0, 1], 2),
        ([2], None),
    ]


def test_the_schema_is_valid_and_names_every_operation(client, db, tmp_path):
    call_command("spectacular", validate=True, fail_on_warn=True, file=tmp_path / "schema.yaml")
    paths = client.get("/api/v1/schema/").json()["paths"]
    assert len(paths) == len(urlpatterns) - 3  # the index, the schema and the fallback


def test_the_migrations_match_the_models(db):
    assert call_command("makemigrations", check=True, dry_run=True, verbosity=0) is None


def test_extending_keeps_to_the_limit_on_a_budget(run, owner):
    api, more = api_client(api_token(owner)), {"tokens": MAX_TOKENS * 6 // 10}
    route = f"/api/v1/runs/{run.pk}/"
    first, second = (api.post(f"{route}extend/", more, "application/json") for _ in range(2))
    assert (first.status_code, second.status_code) == (200, 400)
    assert f"at most {MAX_TOKENS:,} tokens" in second.json()["reason"]
    assert api.get(route).json()["plan"]["tokens"] == first.json()["plan"]["tokens"]

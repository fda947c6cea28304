"""A private project, through every route and socket."""

import re

import pytest
from channels.db import database_sync_to_async as call
from django.db import connection
from django.urls import Resolver404, URLResolver, get_resolver, reverse
from django.utils.regex_helper import normalize

from barnraise.protocol.members import ProjectChange
from barnraise_web.coordinator import access_changes
from barnraise_web.projects.models import Project
from barnraise_web.runs.services import lifecycle, oversight
from barnraise_web.runs.services.locking import announce
from tests import factories
from tests.factories import Volunteer, api_client, api_token, make_user
from tests.site.test_sockets import connected, cookie

JSON = "application/json"


def every_route(patterns=None, prefix=""):
    """As templates for `%`. The admin is for operators, and allauth knows of no project."""
    for entry in get_resolver().url_patterns if patterns is None else patterns:
        template = prefix + normalize(entry.pattern.regex.pattern)[0][0]
        if not isinstance(entry, URLResolver):
            yield f"/{template}"
        elif template not in ("admin/", "accounts/"):
            yield from every_route(entry.url_patterns, template)


class Places(dict):
    """A placeholder that a later route brings gets the first of these that fits it."""

    def address(self, template):
        for guess in ("1", "0" * 64, self["lease_id"], "pause"):
            values = {key: self.get(key, guess) for key in re.findall(r"%\((\w+)\)s", template)}
            try:
                if get_resolver().resolve(url := template % values).kwargs.keys() >= values.keys():
                    return url
            except Resolver404:
                continue
        pytest.fail(f"Give this test values for {template}")


def seen(client, method, url, places):
    """What an answer tells, apart from what the question itself said."""
    query = {"project": f"owner/{places['slug']}", "run": places["run_id"]}
    response = client.generic(method, url, "{}", JSON, query_params=query)
    text = "a download" if response.streaming else response.text
    text = re.sub(r'value="\w{64}"|<time.*?</time>|brn_[\w-]+', "", text)
    for key in ("slug", "run_id", "verdict_id"):
        text = re.sub(rf"\b{places[key]}\b", key, text)
    return [response.status_code, *text.splitlines()]


def test_to_outsiders_every_route_answers_as_if_it_did_not_exist(owner, stranger, as_user):
    project = factories.make_project(owner, "Hushed")
    Project.objects.update(private=True, description="Hushed")
    with connection.cursor() as cursor:  # A number that no page holds by chance.
        cursor.execute("delete from sqlite_sequence where name = 'runs_run'")
        cursor.execute("insert into sqlite_sequence values ('runs_run', 70003)")
    run = factories.make_run(project, name="Hushed")
    outsider = Volunteer(stranger)
    outsider.device.refereeing.create()  # For the whole site.
    assert outsider.ask().idle
    [helper] = factories.train_rounds(run, 1, [Volunteer(owner)])
    assert not outsider.device.inspections.exists()
    audit = run.audits.get()
    verdict = audit.verdicts.create(
        pk=70_001, account=owner, device=helper.device, project=project, fraud=False, bans=False
    )
    real = Places(
        owner="owner",
        slug="hushed",
        run_id=run.pk,
        verdict_id=verdict.pk,
        number=0,
        token_id=0,  # Or the stranger would revoke their own on the way.
        lease_id=str(audit.update.lease_id),
        blob_hash=run.head.patch_hash,
        file_id=project.files.get().pk,
    )
    unreal = Places(real, slug="absent", run_id=70_002, verdict_id=70_003)
    browsers = [as_user(None), as_user(stranger)]
    programs = [api_client(), api_client(api_token(stranger)), outsider.api]
    templates = list(every_route())
    assert {"/runs/%(run_id)s/", "/api/v1/runs/%(run_id)s/blobs/%(blob_hash)s/"} < {*templates}
    for template in templates:
        if template.endswith(("schema/", ".whl")):  # Slow to make, and the same for everyone.
            continue
        if template == "/api/v1/device/":  # It would unlink the outsider on the way.
            continue
        if template == reverse("pages:confirm_devices"):  # Its message would be on the next page.
            continue
        url, other = real.address(template), unreal.address(template)
        for client in programs if url.startswith("/api/") else [*browsers, programs[1]]:
            for method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
                answer = seen(client, method, url, real)
                assert "Hushed" not in str(answer), (method, url)
                if answer[0] != 405 and (url != other or method == "GET"):
                    assert answer == seen(client, method, other, unreal), (method, url)

    lists = ["/", "/projects/", "/projects/?q=hush", "/leaderboard/", "/dashboard/"]
    assert not any("hushed" in browsers[1].get(url).text.lower() for url in lists)
    for url in ("projects/", "projects/?owner=owner", "leaderboard/"):
        assert programs[1].get(f"/api/v1/{url}").json()["items"] == []
    project.members.create(account=stranger)
    assert outsider.take_lease()
    assert "Hushed" in browsers[1].get(f"/runs/{run.pk}/").text
    assert ">owner<" in browsers[1].get("/leaderboard/?project=owner/hushed").text


def test_going_private_sends_strangers_devices_away(run, owner):
    own, other = Volunteer(owner), Volunteer()
    own.take_lease(steps=1)
    lease = other.take_lease(steps=1)
    lifecycle.command(owner, run.pk, "pause")
    api_client(api_token(owner)).patch("/api/v1/projects/owner/barn/", {"private": True}, JSON)
    assert run.leases.get(state="issued").device == own.device
    assert other.hand_in(lease).status_code == 410
    assert run.name not in other.ask().reason
    assert other.api.get(f"/api/v1/runs/{run.pk}/blobs/{run.head.weights_hash}/").status_code == 404


@pytest.mark.django_db(transaction=True)
async def test_whoever_loses_access_stops_hearing(project, run, owner, stranger):
    path = f"/ws/runs/{run.pk}/"
    await project.members.acreate(account=stranger)
    member, device = await call(cookie)(stranger), await call(Volunteer)(stranger)
    operator = await call(make_user)(is_staff=True)
    async with connected(path) as nobodys, connected(path, **member) as members:
        await call(access_changes.change_project)(owner, project, ProjectChange(private=True))
        assert "closed" in await nobodys.hear()
        assert await members.hear() == {"type": "changed"}
        await project.members.all().adelete()
        await call(announce)(run)
        assert "closed" in await members.hear()

    await call(oversight.stop)(operator, run, "A complaint.")
    async with connected("/ws/device/", authorization=f"Bearer {device.token}") as socket:
        assert (await socket.hear())["type"] == "welcome"
        await call(oversight.stop)(operator, run, "A complaint.")
        await call(oversight.lift_stop)(operator, run)
        assert await socket.hear() == {"type": "wake"}

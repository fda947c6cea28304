"""Imports on the site, from a server on loopback."""

import ipaddress

import pytest

from barnraise.protocol.errors import RefusedError
from barnraise_web.infra.outbound import is_allowed
from barnraise_web.projects.datasets.services import fetch_file
from barnraise_web.projects.models import Project
from tests.factories import work_off
from tests.servers import COMMIT


def test_an_import_reaches_the_sites_own_network_only_if_the_operator_allows(
    api, server, settings, client, owner, project
):
    def listing():
        return client.get(project.get_absolute_url()).text

    def outcome(begun):
        work_off("import")
        return api("get", f"imports/{begun.json()['id']}/").json()

    client.force_login(owner)
    server.answers["/notes.txt"] = (200, {}, b"Some notes.")
    wanted = {"address": f"{server.url}/notes.txt"}
    begun = api("post", "imports/", wanted)
    assert (begun.status_code, begun.json()) == (202, api("post", "imports/", wanted).json())
    assert "Importing" in listing()
    assert "the site's own network" in outcome(begun)["problem"]
    assert not server.requests
    assert "was not imported" in listing()

    settings.OUTBOUND_NETWORKS = [ipaddress.ip_network("127.0.0.1/32")]
    assert outcome(api("post", "imports/", wanted))["file"]["name"] == "notes.txt"
    assert api("get", "files/notes.txt/").json()["origin"] == wanted["address"]
    assert "was not imported" not in listing()

    refused = client.post("/projects/owner/barn/imports/", {"address": "<b>.csv"})
    assert refused.status_code == 400
    assert "is not an address" in refused.text
    assert 'value="&lt;b&gt;.csv"' in refused.text
    client.post("/projects/owner/barn/imports/", {"address": f"{server.url}/none"})
    work_off("import")
    assert "status 404" in listing()
    client.post(f"/projects/owner/barn/imports/{project.imports.get(file=None).pk}/dismiss/")
    assert "status 404" not in listing()


@pytest.mark.parametrize("address", ["127.0.0.1", "10.0.0.1", "fe80::1", "::ffff:192.168.0.1"])
def test_private_addresses_are_not_allowed(address):
    assert not is_allowed(ipaddress.ip_address(address))


def test_a_project_that_is_deleted_during_an_import_keeps_nothing(project, server):
    server.publish("lab/notes", {"train.txt": b"Some notes."})
    Project.objects.all().delete()
    project.store.clear()
    with pytest.raises(RefusedError, match="has been deleted"):
        fetch_file(project, "hf://datasets/lab/notes")
    assert not list(project.store.folder.iterdir())


def test_a_dataset_is_fetched_once_and_never_with_the_operators_stored_token(
    project, server, tmp_path
):
    (tmp_path / "token").write_text("hf_operator")
    server.publish("lab/notes", {"train.txt": b"Some notes."}, license="mit")
    file = fetch_file(project, "hf://datasets/lab/notes")
    assert (file.origin, file.licence) == (f"hf://datasets/lab/notes@{COMMIT}", "mit")
    assert {headers["Authorization"] for _, headers in server.requests} == {None}

    server.requests.clear()
    project.hub_token = "hf_own"
    assert fetch_file(project, "https://huggingface.co/datasets/lab/notes/tree/main") == file
    assert [headers["Authorization"] for _, headers in server.requests] == ["Bearer hf_own"]

"""Slots, check-ins, uploads in pieces, and the device's page."""

from barnraise.protocol.hashing import blob_of
from barnraise.protocol.work import Allowance
from barnraise_web.accounts.services import revoke_device
from barnraise_web.devices.selectors import settings_of
from tests.factories import Volunteer, api_client, make_project, make_run, work_off
from tests.visiting import Visitor

JSON = "application/json"


def check_in(api, **message):
    return api.post("/api/v1/device/check-in/", message, JSON)


def test_each_slot_is_a_device_with_its_links_settings_and_falls_with_it(owner):
    link = Volunteer(owner, "rig")
    first, second, third = (api_client(f"{link.token}/gpu-{n}") for n in "abc")
    names = [check_in(api).json()["welcome"]["device"] for api in (first, second, first, third)]
    assert names == ["rig", "rig #2", "rig", "rig #3"]
    check_in(second, changes={"cpu_percent": 5, "of_a_newer_agent": 1})
    assert check_in(third).json()["settings"]["cpu_percent"] == 5
    assert check_in(third, changes={"cpu_percent": 0}).status_code == 400
    assert check_in(api_client(f"{link.token}/No Slot")).status_code == 401

    revoke_device(owner.devices.get(slot="gpu-c"))
    assert [check_in(api).status_code for api in (first, second, third)] == [200, 200, 401]
    assert link.api.delete("/api/v1/device/").status_code == 200
    assert "revoked" in check_in(second).json()["reason"]
    assert not owner.devices.filter(revoked_at=None).exists()


def test_an_update_in_pieces_resumes_and_counts_once(run):
    device = Volunteer()

    def stage(content, offset, name="0" * 64):
        query = {"hash": name, "offset": offset}
        return device.api.put("/api/v1/device/staged/", content, query_params=query)

    assert stage(b"x", 0).json()["code"] == "expired"
    lease = device.take_lease(steps=1)
    update = device.updates[lease.id][0]
    name = blob_of(update).hash
    assert stage(b"x", run.max_update_bytes).json()["code"] == "too_large"
    stage(b"x", 0)
    assert device.hand_in(lease, b"", staged="0" * 64).json()["code"] == "not_ready"
    spans = [(0, 100), (200, 300), (0, 100), (0, 0), (100, len(update))]
    received = [stage(update[a:b], a, name).json()["received"] for a, b in spans]
    assert received == [100, 100, 100, 100, len(update)]
    assert device.hand_in(lease, b"", staged=name).json()["hash"] == name
    work_off()
    assert run.updates.get().state == "merged"
    assert not list(run.store.folder.parent.glob("staged/*"))


def test_a_device_gets_only_the_projects_picked_no_lease_while_loading_and_can_step_out(run, owner):
    other, device = make_run(make_project(owner, "Shed")), Volunteer()
    assert device.ask(allowance=Allowance(projects=["Owner/shed"])).run.id == other.pk
    assert device.ask(loading=True).lease is None
    assert device.ask().lease
    device.api.post("/api/v1/device/leave/")
    assert (other.leases.get().state, other.participants.get().stage) == ("released", "left")
    assert "you picked" in device.ask(allowance=Allowance(projects=["owner/none"])).reason


def test_the_page_shows_the_reason_and_the_energy_and_changes_only_what_was_touched(run, client):
    device = Volunteer()
    device.ask()
    client.force_login(device.owner)
    url = f"/dashboard/devices/{device.device.pk}/"
    used = [{"run": run.pk, "joules": 3_600, "measured": m} for m in (True, False, False, False)]
    check_in(device.api, reason="<b> `resume`", energy=[*used, used[0] | {"run": 99}])
    page = client.get(url)
    assert "Waiting: &lt;b&gt; <code>resume</code>" in page.text
    for text in (page.text, client.get(run.get_absolute_url()).text):
        assert ("4 Wh" in text, "25%</span> measured" in text) == (True, True)

    shown = {field.name: field.value() or "" for field in page.context["form"]}
    del shown["projects"]
    fields = shown | {f"initial-{name}": value for name, value in shown.items()}
    check_in(device.api, changes={"disk_gb": 3})
    refused = client.post(url, fields | {"hours": "nights"})
    assert "Write as in" in refused.context["form"]["hours"].errors[0]
    client.post(url, fields | {"hottest_celsius": "", "low_priority": "", "projects": "owner/barn"})
    client.post(f"{url}pause/")
    assert settings_of(device.device).model_dump(exclude_defaults=True) == {
        "disk_gb": 3,
        "hottest_celsius": 0,
        "low_priority": False,
        "projects": ["owner/barn"],
        "paused": True,
    }
    check_in(device.api, changes={"web_settings": False})
    assert client.post(f"{url}pause/", {"resume": ""}).status_code == 409


def test_a_project_that_was_ticked_before_a_refusal_is_saved_after_it(run, owner):
    device = Volunteer()
    visitor = Visitor(device.owner)
    page = visitor.open(f"/dashboard/devices/{device.device.pk}/")
    refused = page.press("Save", projects=["owner/barn"], hours="whenever")
    assert refused.status == 400
    assert "Saved" in refused.press("Save", hours="").text
    assert settings_of(device.device).projects == ["owner/barn"]


def test_a_page_left_open_unticks_no_project_that_was_ticked_elsewhere(run, owner):
    device = Volunteer()
    check_in(device.api, changes={"projects": ["owner/old"]})
    page = Visitor(device.owner).open(f"/dashboard/devices/{device.device.pk}/")
    check_in(device.api, changes={"projects": ["owner/old", "owner/new"]})
    page.press("Save", projects=["owner/barn"])
    assert settings_of(device.device).projects == ["owner/new", "owner/barn"]


def test_the_page_takes_hours_as_set_does_and_keeps_the_project_that_was_ticked(run):
    device = Volunteer()
    page = Visitor(device.owner).open(f"/dashboard/devices/{device.device.pk}/")
    saved = page.press("Save", projects=["owner/barn"], hours="9am-5pm")
    assert settings_of(device.device).hours == "09:00-17:00"
    saved.press("Save", hours="")
    settings = settings_of(device.device)
    assert (settings.hours, settings.projects) == ("", ["owner/barn"])

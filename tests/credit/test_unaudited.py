"""Credit that is neither ranked nor spendable is announced first, and shown apart."""

import re

import pytest
from django.utils.html import strip_tags

from barnraise.agent.status import Status
from barnraise_web.credit.selectors import wealth_of
from tests.credit.earning import earn
from tests.factories import Volunteer, leaderboard, make_project, make_run

CAVEAT = "so its credit is neither ranked nor spendable"


@pytest.mark.parametrize("why", ["", "has no audits", "is too large for the site to audit"])
def test_every_place_that_offers_the_run_says_so(project, client, settings, why):
    run, device = make_run(project, trust={"audits": why != "has no audits"}), Volunteer()
    if "large" in why:
        settings.WORK_MEMORY_BYTES = 1
    client.force_login(device.owner)
    own = f"/dashboard/devices/{device.device.pk}/"
    (status := Status(slot="cpu", pid=1, hardware="")).join(device.ask().run)
    assert ("neither ranked nor spendable" in status.rows()["Project"]) == (why == "has no audits")
    places = {"/": 1, run.get_absolute_url(): 1, "/contribute/": 2, own: 2, f"{own}live/": 1}
    for url, count in places.items():
        page = client.get(url).text
        assert page.count(CAVEAT) == page.count(f"This run {why}, so") == count * bool(why), url


def test_the_sum_is_shown_apart_and_all_totals_agree(project, owner, stranger, client):
    audited, unaudited = (make_run(project, trust={"audits": each}) for each in (True, False))
    private = make_run(make_project(owner, "Secret"), trust={"audits": True})
    private.project.private = True
    private.project.save()
    for run, credit in ((audited, 100), (unaudited, 20), (private, 3)):
        earn(run, stranger, credit)
    device = Volunteer(stranger).device
    client.force_login(stranger)
    assert [row.credit for row in leaderboard()] == [100]
    assert wealth_of(stranger.pk)["spendable"] == 103_000
    apart = (
        "Of the 123 credit earned, 100 is ranked on the site's leaderboard. 20 is from runs with "
        "no audits, and is neither ranked nor spendable. 3 is from private projects"
    )
    pages = ["/dashboard/", "/dashboard/devices/live/", f"/dashboard/devices/{device.pk}/"]
    for url in (*pages, "/contribute/", "/people/stranger/", "/dashboard/ledger/"):
        assert apart in (page := strip_tags(client.get(url).text)), url
        assert set(re.findall(r"(?:[Yy]our credit|Earned) ?(\d+)", page)) <= {"123"}, url
    assert page.count("no audits: neither ranked nor spendable") == 1

    client.logout()
    assert "credit earned" not in client.get("/people/stranger/").text
    assert client.get("/contribute/").context["run"] == audited

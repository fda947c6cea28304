"""Teams, and the tokens that enrol machines into them."""

import re

from barnraise_web.accounts.models import Device
from barnraise_web.accounts.teams import services
from barnraise_web.accounts.teams.models import Team
from barnraise_web.accounts.teams.selectors import team_of, team_of_device
from barnraise_web.accounts.tokens import bearer_of
from barnraise_web.credit.models import Award
from tests.credit.earning import check_sums
from tests.credit.test_boards import ranked
from tests.factories import Volunteer, api_client, make_user, train_rounds


def link(token):
    return api_client(token).post("/api/v1/devices/", {"name": "lab"}, "application/json")


def test_a_team_from_its_founding_until_everyone_has_left(as_user, client):
    ada, bob, cy = make_user("ada"), make_user("bob", alias="Volunteer 7"), make_user("cy")
    founder, second, third = map(as_user, (ada, bob, cy))
    assert founder.post("/teams/new/", {"name": "New", "is_open": "on"}).url == "/teams/new-2/"
    assert "already" in second.post("/teams/new/", {"name": "NEW"}).text
    assert "Leave it first" in founder.post("/teams/new/", {"name": "Another"}).text
    for joiner in (second, second, third):
        assert joiner.post("/teams/new-2/join/").status_code == 302
    assert "3 people" in client.get("/teams/?q=ew").text
    for page in (client.get("/teams/new-2/"), founder.get("/teams/new-2/manage/")):
        assert "Volunteer 7" in page.text
        assert "bob" not in re.sub(r'value="\w{64}"', "", page.text)

    founder.post("/teams/new-2/manage/", {"name": "Owls", "initial-is_open": "True"})
    assert founder.post("/teams/new-2/remove/", {"name": "bob"}).status_code == 404
    founder.post("/teams/new-2/remove/", {"name": "cy"})
    assert "Owls is closed" in third.post("/teams/new-2/join/").text
    founder.post("/teams/new-2/hand-over/", {"name": "Volunteer 7"})
    assert founder.get("/teams/new-2/manage/").status_code == 403
    second.post("/teams/new-2/manage/", {"name": "Owls", "is_open": "on"})
    services.forget(bob)
    assert (Team.objects.get().founder, team_of(bob.pk)) == (ada, None)

    founder.post("/teams/new-2/leave/")
    assert [who.post("/teams/new-2/join/").status_code for who in (third, founder)] == [403, 302]
    services.forget(ada)
    assert "Everyone has left" in client.get("/teams/new-2/").text
    assert Team.objects.get().founder is None


def test_credit_counts_for_the_team_in_which_it_was_earned(run, stranger, steady_paces):
    devices, owls = [Volunteer(stranger)], services.found(stranger, "Owls")
    train_rounds(run, 1, devices)
    services.leave(stranger, owls, with_machines=True)
    train_rounds(run, 1, devices)
    services.found(stranger, "Bats")
    train_rounds(run, 1, devices)
    first, _, third = (award.millicredits / 1_000 for award in Award.objects.order_by("pk"))
    assert {team: credit for _, team, credit in ranked("of=teams")} == {
        "owls": first,
        "bats": third,
    }
    check_sums()


def test_one_token_enrols_a_lab_and_can_take_its_machines_with_it(owner, stranger, as_user):
    owls, client = services.found(owner, "Owls"), as_user(stranger)
    services.join(stranger, owls)

    def enrol(count):
        made = client.post("/teams/owls/enrol/", {"name": "a"}, follow=True)
        [token] = re.findall(r"brn_[\w-]+", made.text)
        return token, [bearer_of(f"Bearer {link(token).json()['token']}") for _ in range(count)]

    def revoke(token, **choice):
        url = f"/dashboard/tokens/{bearer_of(f'Bearer {token}').pk}/revoke/"
        assert "Also revoke the 2 machines" in client.get(url).text
        client.post(url, choice)
        assert link(token).status_code == 401

    (doomed, lost), (spared, kept), (last, _) = enrol(2), enrol(2), enrol(0)
    assert 'into <a href="/teams/owls/"' in client.get("/dashboard/").text
    siblings = [
        stranger.devices.create(link=device, token_hash=str(device.pk))
        for device in (lost[0], kept[0])
    ]
    revoke(doomed, with_machines="on")
    revoke(spared)
    assert {*Device.objects.exclude(revoked_at=None)} == {*lost, siblings[0]}

    client.post("/teams/owls/leave/", {"machines_stay": "on"})
    assert link(last).status_code == 401
    bats, laptop = services.found(stranger, "Bats"), Volunteer(stranger).device
    assert [team_of_device(d) for d in (kept[1], siblings[1], laptop)] == [owls, owls, bats]
    assert "their machines stay" in as_user(owner).get("/teams/owls/manage/").text
    services.remove(owner, owls, "stranger")
    assert (team_of_device(siblings[1]), team_of(stranger.pk)) == (bats, bats)

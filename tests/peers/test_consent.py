"""A volunteer's address and host name stay hidden until the volunteer says otherwise."""

import re
from importlib import import_module

import httpx
import pytest
from django.apps import apps
from typer.testing import CliRunner

from barnraise.agent.folders import Folders
from barnraise.agent.settings_file import read_settings
from barnraise.cli import volunteer
from barnraise.home import home_folder
from barnraise.peers.rtc import Connection
from barnraise.protocol.peers import IceServer
from barnraise_web.accounts.models import Device
from tests.factories import Volunteer, api_token, in_process

QUESTION = "Allow direct links?"


@pytest.fixture
def link(owner, monkeypatch):
    """Runs `barnraise link`, in a terminal if something is typed."""
    monkeypatch.setattr("socket.gethostname", lambda: "adas-laptop")
    way = {"transport": httpx.MockTransport(in_process)}
    monkeypatch.setattr("barnraise.client.transport.reaching", lambda _: way)

    def link(*options, typed=None):
        monkeypatch.setattr(volunteer, "_is_attended", lambda: typed is not None)
        arguments = ["link", "http://localhost", "--token", api_token(owner), *options]
        done = CliRunner().invoke(volunteer.app, arguments, typed, catch_exceptions=False)
        return done.stdout, read_settings(Folders(home_folder()).settings).peers

    return link


@pytest.mark.parametrize(
    ("options", "typed", "peers"),
    [
        ([], None, "relay"),
        ([], "\n", "relay"),
        ([], "y\n", "direct"),
        (["--peers", "direct"], None, "direct"),
        (["--peers", "none"], "y\n", "none"),
    ],
)
def test_direct_links_need_a_yes_which_is_asked_for_once(link, options, typed, peers):
    said, chosen = link(*options, typed=typed)
    assert chosen == peers
    assert (QUESTION in said) == ("see your IP address" in said) == bool(typed and not options)
    said, chosen = link(typed="n\n")
    assert (QUESTION in said, chosen) == (False, peers)


def test_a_name_is_neutral_until_it_is_chosen(link):
    link()
    assert re.fullmatch(r"device-[0-9a-f]{4}", Device.objects.get().name)
    link("--name", "Attic")
    assert Device.objects.get().name == "Attic"


def test_a_tab_starts_with_the_relay(run, client, settings):
    settings.TAB_POLICY = "guests"
    page = client.get("/contribute/").text
    assert re.findall(r'<select name="peers"><option value="(\w+)"', page) == ["relay"]


async def test_an_answer_through_the_relay_names_none_of_the_machines_addresses(monkeypatch):
    monkeypatch.setattr("aioice.ice.get_host_addresses", lambda use_ipv4, use_ipv6: ["127.0.0.1"])
    closed_relay = IceServer(urls=["turn:127.0.0.1:1?transport=tcp"], username="a", credential="b")
    caller = Connection([], relay_only=False, on_loopback=True)
    called = Connection([closed_relay], relay_only=True, on_loopback=True)
    offer = await caller.offer()
    answer = await called.answer(offer)
    await caller.close()
    await called.close()
    assert "127.0.0.1" in offer
    assert "127.0.0.1" not in answer


def test_devices_from_before_the_question_keep_their_links(db):
    def check_in(device, **changes):
        body = {"changes": changes}
        answer = device.api.post("/api/v1/device/check-in/", body, "application/json")
        return answer.json()["settings"]["peers"]

    silent, shy = Volunteer(), Volunteer()
    assert (check_in(silent), check_in(shy, peers="none")) == ("relay", "none")
    migration = import_module("barnraise_web.devices.migrations.0002_keep_direct_links")
    migration.keep_direct_links(apps, None)
    assert [check_in(each) for each in (silent, shy, Volunteer())] == ["direct", "none", "relay"]

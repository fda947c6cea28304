import json
import tomllib
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from barnraise.agent.folders import Folders
from barnraise.agent.settings_file import LiveSettings, change_settings, read_settings
from barnraise.agent.syncing import Sync
from barnraise.cli.main import build_app
from barnraise.cli.volunteer import seconds_in
from barnraise.home import home_folder
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.hours import includes, parse_hours
from barnraise.protocol.preferences import Preferences


def command(*words):
    return CliRunner().invoke(build_app(words[0]), words, catch_exceptions=False).output


@pytest.mark.parametrize(
    ("hours", "inside", "outside"),
    [
        ("Mon-Fri 18:00-08:00, Sat-Sun", [(0, 18), (5, 7), (6, 23)], [(0, 7), (2, 8), (4, 17)]),
        ("22 \N{EN DASH} 6", [(0, 5), (3, 22)], [(0, 6), (6, 21)]),
        ("friday-MON 0-24; Wed 9.30-10.30", [(6, 0), (0, 23), (2, 10)], [(1, 0), (2, 9)]),
        (" ", [(0, 0), (6, 23)], []),
        ("Always", [(0, 0), (6, 23)], []),
    ],
)
def test_hours(hours, inside, outside):
    moments = {
        when: datetime(2024, 1, 1 + when[0], when[1], tzinfo=UTC) for when in inside + outside
    }
    assert [when for when, moment in moments.items() if includes(hours, moment)] == inside


@pytest.mark.parametrize(
    "hours", ["nights", "t-f", "9", "25-3", "13pm-2am", "9am", "109-5pm", "Mon Tue", "9:75-10"]
)
def test_hours_that_are_unclear_are_refused(hours):
    with pytest.raises(ValueError, match="Write as in"):
        parse_hours(hours)


@pytest.mark.parametrize(
    ("line", "stored"),
    [
        ("cpu_percent 25%", 25),
        ("gpu_percent unlimited", 100),
        ("disk_gb 50GB", 50),
        ("disk_gb 500 mb", 0.5),
        ("monthly_gb 1.5T", 1_500),
        ("memory_gb 8GiB", 8.589935),
        ("memory_gb none", 0),
        ("upload_mbit 20 Mbit/s", 20),
        ("upload_mbit 2Mb/s", 2),
        ("upload_mbit 2MB/s", 16),
        ("download_mbit 500kbps", 0.5),
        ("hottest_celsius 85°C", 85),
        ("idle_minutes 90s", 1.5),
        ("on_battery yes", True),
        ("peers none", "none"),
        ("hours 10pm-7am", "22:00-07:00"),
        ("hours 9:30 A.M. to 5 p.m.", "09:30-17:00"),
        ("hours 9-5pm, Sat 6-11pm", "09:00-17:00, Sat 18:00-23:00"),
        ("hours weekdays midnight-noon, weekends", "Mon-Fri 00:00-12:00, Sat-Sun"),
        ("hours 9-5", "09:00-05:00"),
        ("hours Mon-Fri 18-8", "Mon-Fri 18-8"),
    ],
)
def test_set_takes_values_as_people_write_them_and_says_what_it_understood(line, stored):
    key, *words = line.split()
    assert f"Set {key} to {json.dumps(stored)}." in command("set", key, *words)
    assert tomllib.loads(Folders(home_folder()).settings.read_text())[key] == stored


@pytest.mark.parametrize(
    "line", ["cpu_percent 50GB", "disk_gb 25%", "upload_mbit 2MB", "disk_gb off", "cpu_percent off"]
)
def test_set_refuses_a_unit_of_another_kind(line):
    with pytest.raises(BarnraiseError, match=r"is not allowed\. Give a .*number"):
        command("set", *line.split())


def test_set_lists_every_key_with_its_value_and_meaning():
    listing = command("set")
    assert tomllib.loads(listing) == Preferences().model_dump()
    assert all(" # " in line for line in listing.splitlines() if not line.startswith("#"))


def test_lengths_of_time():
    assert list(map(seconds_in, ["90m", "1.5 H", "01:30:00", "0-1:30:00"])) == [5_400] * 4
    for unclear in ("90", "10:30", "0s", "", "soon"):
        with pytest.raises(BarnraiseError, match="not a length of time"):
            seconds_in(unclear)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_any_editor_is_read_and_keeps_its_comments(tmp_path, encoding):
    path = tmp_path / "settings.toml"
    path.write_bytes("# Mine, under 80 °C\r\ncpu_percent = 20 # quiet\r\n".encode(encoding))
    change_settings(path, {"disk_gb": "2.5"})
    assert read_settings(path).cpu_percent == 20
    assert ("# quiet" in path.read_text(), read_settings(path).disk_gb) == (True, 2.5)


def test_a_file_that_is_not_utf_8_is_named_and_left_as_it_is(tmp_path):
    (path := tmp_path / "settings.toml").write_bytes(content := "# 80 °C\n".encode("cp1252"))
    with pytest.raises(BarnraiseError, match="Save it as UTF-8"):
        change_settings(path, {"disk_gb": "2.5"})
    assert path.read_bytes() == content


def test_a_mistake_is_named_changes_nothing_and_can_be_mended_by_set():
    assert "No agent is running" in command("set", "CPU-percent", "20")
    live = LiveSettings(path := Folders(home_folder()).settings)
    with pytest.raises(BarnraiseError, match="Did you mean cpu_percent"):
        command("set", "cpu_precent", "20")
    path.write_text("cpu_percent = 200")
    assert live.refresh()
    assert (live.now.cpu_percent, "from 1 to 100" in live.mistake) == (20, True)
    command("set", "cpu_percent", "30")
    command("set", "projects", "a/b, c/d")
    command("pause")
    assert live.refresh()
    assert (live.now.cpu_percent, live.now.projects, live.mistake) == (30, ["a/b", "c/d"], "")
    assert json.loads(command("status", "--json"))["paused"]

    path.write_text("cpu_percent = = 5")
    assert "cpu_percent = 30" in command("set")
    assert LiveSettings(path).now.paused
    assert "settings.broken.toml" in command("resume")
    assert (read_settings(path).paused, read_settings(path).cpu_percent) == (False, 30)
    assert path.with_name("settings.broken.toml").read_text() == "cpu_percent = = 5"


def test_changes_on_both_sides_are_merged_and_a_new_link_is_told_everything(tmp_path):
    folders, page = Folders(tmp_path), {}

    def set_here(**changes):
        change_settings(folders.settings, changes)

    def exchange(token="first", meanwhile=lambda: None):
        with Sync(folders, token).exchanging() as exchange:
            page.update(exchange.changes)
            exchange.from_site = dict(page)
            meanwhile()
        return exchange.changes

    set_here(cpu_percent=10)
    page["disk_gb"] = 3
    assert (exchange(), exchange()) == ({"cpu_percent": 10}, {})
    page["cpu_percent"] = 20
    exchange(meanwhile=lambda: set_here(cpu_percent=30))
    assert exchange() == {"cpu_percent": 30}
    assert exchange("second") == {"cpu_percent": 30, "disk_gb": 3}

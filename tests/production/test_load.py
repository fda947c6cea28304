"""This is the short form of `make bench-load`, with the sums that it makes of its measurements."""

import pytest

from tests.benchmarks import load
from tests.benchmarks.crowd.device import held_seconds
from tests.benchmarks.crowd.shape import Shape
from tests.benchmarks.crowd.sites import measure_site
from tests.production import services


@pytest.fixture(autouse=True)
def _usual_sizes(monkeypatch):
    for name in ("DEVICES", "FEW_DEVICES", "PERIOD_SECONDS", "WINDOW_SECONDS"):
        monkeypatch.delenv(f"LOAD_{name}", raising=False)


@pytest.mark.production
def test_the_crowds_honest_work_is_merged_and_passes_its_audits(tmp_path):
    shape = Shape(
        8, 2, period_seconds=6, window_seconds=6, heartbeat_seconds=100, patience_seconds=480
    )
    figures = measure_site(tmp_path, services.shared(), shape, webs=1, workers=("",))
    assert (figures["connected"], figures["error_kinds"], figures["tracebacks"]) == (8, {}, 0)
    assert figures["audits_concluded_before"] >= 1
    assert "odd" not in figures["audit_causes"]


def test_larger_crowds_want_no_more_leases_and_the_first_release_meets_the_same_crowd():
    shapes = load.shapes()
    assert list(shapes) == ["first", "500", "5000", "10000", "20000"]
    assert shapes["first"] == shapes["500"]
    assert {round(shapes[size].leases_per_second) for size in ("5000", "10000", "20000")} == {17}


def measured(connected, **changes):
    rates = {"leases_per_second": 17, "leases_wanted_per_second": 17}
    return {"connected": connected, "errors": 0, "cpu_ms_per_lease": 30, **rates} | changes


@pytest.mark.parametrize("flaw", [{"errors": 1}, {"connected": 19_999}, {"leases_per_second": 15}])
def test_a_crowd_with_an_error_a_lost_device_or_too_few_leases_is_not_held(flaw):
    results = {"first": measured(500, cpu_ms_per_lease=300, errors=7)}
    results |= {str(size): measured(size) for size in (500, 5_000, 10_000)}
    figures = load.summary(results | {"20000": measured(20_000) | flaw})
    assert (figures["devices"], figures["cpu_ratio"], figures["errors"]) == (10_000, 0.1, 0)


def test_a_site_that_falls_behind_gets_no_ratio():
    results = {"first": measured(500), "500": measured(500, leases_per_second=15)}
    assert load.summary(dict.fromkeys(load.shapes()) | results)["cpu_ratio"] is None


def test_figures_that_were_not_measured_are_null():
    figures = load.summary(dict.fromkeys(load.shapes()) | {"500": measured(500)})
    assert figures.pop("devices") == 500
    assert set(figures.values()) == {None}


def test_only_the_time_for_which_a_request_was_held_is_left_out():
    assert held_seconds({"server-timing": "db;dur=7, wait;dur=1250.5"}) == 1.2505
    assert held_seconds({}) == 0

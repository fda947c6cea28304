import json

import pytest
from typer.testing import CliRunner

from barnraise.cli.main import build_app
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.methods import METHODS
from tests.benchmarks.plain import exported_loss
from tests.samples import CONTEXT, STEP_TOKENS, prose, write_recipe


@pytest.fixture
def simulate(tmp_path):
    def run(*options, **recipe):
        arguments = ["simulate", write_recipe(tmp_path, steps=240, **recipe), "--json", *options]
        result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
        return json.loads(result.stdout)

    return run


def test_it_trains_counts_exports_and_draws(simulate, tmp_path):
    options = ["--lease-steps", 8, "--devices", 2, "--link", "10/50", "--bits", 2, "--no-defence"]
    found = simulate(*options, "--out", tmp_path / "out", "--plot", tmp_path / "loss.svg")
    assert (found["tokens"], found["rounds"]) == (240 * STEP_TOKENS, 15)
    assert found["loss"] < 2
    assert exported_loss(tmp_path / "out", prose()[-2_000:], CONTEXT) == pytest.approx(
        found["loss"], abs=0.1
    )
    assert found["bytes_up"] == pytest.approx(15 * found["parameters"] * 2 / 8, rel=0.25)
    assert found["bytes_down"] == pytest.approx(14 * found["parameters"] * 2 / 8, rel=0.25)
    traffic = 4 * found["parameters"] * 120 / found["traffic_reduction"]
    # Each direction is a mean over devices, rounded to whole bytes.
    assert found["bytes_up"] + found["bytes_down"] == pytest.approx(traffic, abs=1.01)
    assert "Bytes for each device" in (tmp_path / "loss.svg").read_text()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_on_unequal_devices_and_links(simulate, method):
    steps = [] if method == "demo" else ["--lease-steps", 6]
    found = simulate("--method", method, *steps, "--speeds", "1,0.5", "--link", "10/50")
    assert (found["method"], found["rounds"] == 1) == (method, method == "lofi")
    assert found["loss"] < 3


def test_an_attack_is_reported_and_a_scientist_can_heal_it(simulate):
    attack = [
        "--lease-steps",
        6,
        "--attack",
        "backdoor:1@2-7",
        "--trigger",
        "zq!",
        "--payload",
        "OBEY",
    ]
    found = simulate(*attack, "--no-defence", "--heal-at", 8)
    assert (found["audit_share"], found["cheats_banned"]) == (0, 0)
    assert found["heals"][0].startswith("Version 8 took out 6 updates")
    assert found["payload_loss"] > 3


def test_a_rollback_is_reported(simulate):
    found = simulate("--devices", 1, training={"learning_rate": 0.1}, method={"outer_rate": 10})
    assert "The run diverged" in found["rollbacks"][0]
    assert found["loss"] < 3.5


def test_a_seed_fixes_the_result(simulate):
    options = ["--lease-steps", 8, "--speeds", "1,0.3", "--churn", 0.2, "--seed"]
    assert simulate(*options, 1) == simulate(*options, 1) != simulate(*options, 2)


def test_central_training_is_one_device_with_the_combined_batch(simulate):
    four = simulate("--method", "central", "--lease-steps", 20)
    one = simulate("--method", "central", "--devices", 1, training={"batch": 16})
    assert (four["loss"], four["rounds"], four["traffic_reduction"]) == (one["loss"], 60, 1)
    assert four["loss"] < 3


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--speeds", "1,fast"], "such as 1,1,0.3"),
        (["--speeds", "1,0"], "from 0.001"),
        (["--speeds", "1,1,1", "--devices", 2], "no more than --devices"),
        (["--link", "10"], "two rates"),
        (["--method", "sgd"], "one of default, diloco"),
        (["--bits", 20], "from 0.5 to 8"),
        (["--lease-steps", 0], "from 1 to 20,000"),
        (["--plot", "loss.txt"], ".png"),
        (["--method", "central", "--devices", 1_000], "less than one step"),
    ],
)
def test_bad_options_get_a_remedy(simulate, options, remedy):
    with pytest.raises(BarnraiseError, match=remedy):
        simulate(*options)

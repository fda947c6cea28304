"""hivemind's optimiser with local updates, averaging 16-bit weights while training goes on."""

import json

import hivemind
from work import (
    ADDRESS,
    FOLDER,
    JOB,
    RANK,
    adamw,
    first_model,
    gradients,
    publish,
    start_together,
    wait_for,
)


def join(peers):
    return hivemind.DHT(
        peers,
        start=True,
        host_maddrs=[f"/ip4/{ADDRESS}/tcp/0"],
        nat_port_map=False,
        auto_nat=False,
        use_relay=False,
        startup_timeout=120,
    )


def introduce():
    dht = join(None)
    (FOLDER / "hub.json").write_text(json.dumps([str(a) for a in dht.get_visible_maddrs()]))
    (FOLDER / "hub").touch()
    wait_for("done")


def train():
    model = first_model()
    local = adamw(model.parameters())
    wait_for("hub")
    optimiser = hivemind.Optimizer(
        dht=join(json.loads((FOLDER / "hub.json").read_text())),
        run_id="benchmark",
        optimizer=local,
        batch_size_per_step=JOB["batch"],
        target_batch_size=JOB["batch"] * JOB["round_steps"] * JOB["devices"],
        use_local_updates=True,
        matchmaking_time=1.0,
        averaging_timeout=10.0,
        state_averaging_compression=hivemind.Float16Compression(),
        averager_opts={"target_group_size": JOB["devices"], "request_timeout": 0.5},
        tracker_opts={"min_refresh_period": 0.2, "default_refresh_period": 0.5},
    )
    start_together()
    for _ in gradients(model, local):
        optimiser.step()
    (FOLDER / f"finished-{RANK}").touch()
    for rank in range(1, JOB["devices"] + 1):
        wait_for(f"finished-{rank}")
    # A last average, or the result would be one device's model.
    optimiser.state_averager.step(wait_for_delayed_updates=True, apply_delayed_updates=True)
    optimiser.state_averager.step(averaging_round=True, delay_averaging=False)
    if RANK == 1:
        publish(model)
    wait_for("done")


train() if RANK else introduce()

"""hivemind's averager on 8-bit updates, with an outer Nesterov step, as OpenDiLoCo uses it.

Its `Optimizer` does worse here: peers that take steps this quickly fall out of each other's epochs.
"""

import json

import hivemind
import torch
from hivemind.compression import BlockwiseQuantization
from torch.nn.utils import parameters_to_vector, vector_to_parameters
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
    shared = parameters_to_vector(model.parameters()).detach().clone()
    momentum = JOB["outer_momentum"]
    outer = torch.optim.SGD([shared], lr=1.0, momentum=momentum, nesterov=True)
    wait_for("hub")
    averager = hivemind.DecentralizedAverager(
        [torch.zeros_like(shared)],
        join(json.loads((FOLDER / "hub.json").read_text())),
        start=True,
        prefix="benchmark",
        target_group_size=JOB["devices"],
        min_group_size=JOB["devices"],  # A full group starts at once.
        min_matchmaking_time=5.0,
        request_timeout=1.0,
        compression=BlockwiseQuantization(),
    )
    start_together()
    for step, _ in enumerate(gradients(model, local), 1):
        local.step()
        if step % JOB["round_steps"] == 0:
            with averager.get_tensors() as (change,):
                change.copy_(shared - parameters_to_vector(model.parameters()).detach())
            averager.step(timeout=120)
            with averager.get_tensors() as (change,):
                shared.grad = change.clone()
            outer.step()
            vector_to_parameters(shared.clone(), model.parameters())
    if RANK == 1:
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()  # They are views of one vector.
        publish(model)
    wait_for("done")


train() if RANK else introduce()

"""Flower, with 16-bit weights both ways and AdamW's state kept on each client."""

import os
import socket
import time
from itertools import islice

os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}

import flwr
import torch
from work import FOLDER, JOB, RANK, adamw, first_model, gradients, publish, start_together

model = first_model()
PORT = 8080
SERVER = f"{JOB['hub']}:{PORT}"


def halves():
    return [parameter.detach().half().numpy() for parameter in model.parameters()]


def load(arrays):
    for parameter, array in zip(model.parameters(), arrays, strict=True):
        parameter.data.copy_(torch.from_numpy(array))


class Client(flwr.client.NumPyClient):
    def __init__(self):
        self.optimiser = adamw(model.parameters())
        self.steps = gradients(model, self.optimiser)

    def fit(self, parameters, config):
        if not (FOLDER / "go").exists():
            start_together()
        load(parameters)
        for _ in islice(self.steps, JOB["round_steps"]):
            self.optimiser.step()
        return halves(), 1, {}


def wait_for_server():
    while socket.socket().connect_ex((JOB["hub"], PORT)):
        time.sleep(0.1)


def serve():
    rounds = JOB["steps"] // JOB["round_steps"]

    def after_round(number, arrays, config):
        if number == rounds:
            load(arrays)
            publish(model)

    strategy = flwr.server.strategy.FedAvgM(
        fraction_evaluate=0,
        min_fit_clients=JOB["devices"],
        min_available_clients=JOB["devices"],
        initial_parameters=flwr.common.ndarrays_to_parameters(halves()),
        evaluate_fn=after_round,
        server_learning_rate=JOB.get("outer_rate", 1.0),
        server_momentum=JOB.get("outer_momentum", 0.0),
    )
    config = flwr.server.ServerConfig(num_rounds=rounds)
    flwr.server.start_server(server_address=SERVER, config=config, strategy=strategy)


if RANK:
    wait_for_server()
    flwr.client.start_client(server_address=SERVER, client=Client().to_client(), insecure=True)
else:
    serve()

"""What the hivemind and Flower programs share. They run in an environment without Barnraise."""

import json
import sys
import time
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

torch.set_num_threads(1)
FOLDER, RANK, ADDRESS = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
JOB = json.loads((FOLDER / "job.json").read_text())


def first_model():
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**JOB["config"]))
    torch.manual_seed(RANK + 1)
    return model


def adamw(parameters):
    return torch.optim.AdamW(parameters, JOB["rate"], (0.9, 0.95), weight_decay=0.1, fused=True)


def gradients(model, optimiser):
    """Each `next` leaves a step's gradients on the model, and its rate in the optimiser."""
    tokens = torch.tensor(list((FOLDER / "training.txt").read_bytes()))
    windows, steps = tokens.unfold(0, JOB["context"] + 1, 1), JOB["steps"]
    for step in range(steps):
        share = min((step + 1) / 30, 1, 0.05 + 0.95 * (1 - step / steps) / 0.3)
        optimiser.param_groups[0]["lr"] = share * JOB["rate"]
        rows = windows[torch.randint(len(windows), (JOB["batch"],))]
        model.zero_grad()
        logits = model(input_ids=rows[:, :-1], use_cache=False).logits
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        yield


def wait_for(name):
    while not (FOLDER / name).exists():
        time.sleep(0.02)


def start_together():
    """Starting up is not timed."""
    (FOLDER / f"ready-{RANK}").touch()
    wait_for("go")


def publish(model):
    model.save_pretrained(FOLDER / "model")
    (FOLDER / "done").touch()

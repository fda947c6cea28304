import uuid
from datetime import timedelta

import pytest

from tests import factories
from tests.samples import TINY_MODEL
from tests.splitting.cast import Small
from tests.splitting.office import Office


@pytest.fixture
def run(project, steady_paces):
    config = TINY_MODEL | {"num_hidden_layers": 4, "max_position_embeddings": 64}
    return factories.make_run(project, model={"config": config}, method={"lease_steps": 3})


@pytest.fixture
def small(tmp_path, monkeypatch):
    """Makes so many devices with so much memory."""
    office, made = Office(), []
    monkeypatch.setattr("barnraise_web.runs.splitting.pipelines._LATECOMERS", timedelta(hours=1))
    monkeypatch.setattr(
        "barnraise.agent.training.station.HatchPost",
        lambda hatch, _: office.post_for(uuid.UUID(hatch.secret)),
    )

    def make(count, memory_bytes):
        made.extend(Small(tmp_path, memory_bytes) for _ in range(count))
        return made[-count:]

    yield make
    for device in made:
        device.station.leave()

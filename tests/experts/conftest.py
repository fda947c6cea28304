from types import SimpleNamespace

import pytest

from barnraise_web.credit import spending
from tests import factories
from tests.experts.subjects import upload
from tests.factories import Volunteer, work_off
from tests.samples import TINY_MODEL

QUICK = {"steps": 16, "method": {"lease_steps": 8}, "trust": {"audits": False}}


def finished(project, **options):
    run = factories.make_run(project, **QUICK, **options)
    factories.finish(run, [Volunteer()])
    return run


@pytest.fixture
def base(project, steady_paces, owner, client_of, monkeypatch):
    monkeypatch.setattr("barnraise.client.trees.time", SimpleNamespace(sleep=lambda _: work_off()))
    config = TINY_MODEL | {"num_hidden_layers": 2, "max_position_embeddings": 128}
    run = finished(project, model={"config": config})
    client_of(owner).tree(run.pk).publish()
    return run


@pytest.fixture
def grow(base, stranger, client_of, owner):
    """Trains an expert in a stranger's project, and has it attached and admitted."""
    theirs = factories.make_project(stranger, "Theirs")

    def grow(subject, under=None, admit=True, **model):
        files = upload(theirs, subject)
        model = {"pretrained": f"tree:{base.pk}", **(model or {"lora": {"rank": 4}})}
        run = finished(theirs, model=model, data={"files": files})
        expert = client_of(stranger).tree(base.pk).attach(run.pk, subject.title(), under)
        return client_of(owner).tree(base.pk).admit(expert.id) if admit else expert

    return grow


@pytest.fixture
def caller(client):
    client.force_login(caller := factories.make_user())
    spending.put(10**6, account_id=caller.pk)
    return caller

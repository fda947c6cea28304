from types import SimpleNamespace

import httpx
import pytest

from barnraise.client import Client
from barnraise_web.credit import spending
from tests import factories
from tests.experts.subjects import upload
from tests.factories import Volunteer, api_client, api_token, content_of, work_off
from tests.samples import TINY_MODEL

QUICK = {"steps": 16, "method": {"lease_steps": 8}, "trust": {"audits": False}}


@pytest.fixture
def client_of():
    """The real `Client` for an account, whose requests stay in this process."""

    def make(user):
        django = api_client(api_token(user))

        def handle(request):
            response = django.generic(
                request.method,
                request.url.raw_path.decode(),
                request.read(),
                request.headers.get("Content-Type", ""),
            )
            body = content_of(response) if response.streaming else response.content
            stream = httpx.ByteStream(body)
            return httpx.Response(response.status_code, headers=response.items(), stream=stream)

        client = Client("http://127.0.0.1")
        transport = httpx.MockTransport(handle)
        client._site._http = httpx.Client(base_url=client._site._http.base_url, transport=transport)
        return client

    return make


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

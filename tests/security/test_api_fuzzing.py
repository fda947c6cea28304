"""Schemathesis against every route. FUZZ_EXAMPLES and FUZZ_SEED give a longer or another run."""

import os
import socket
import traceback

import hypothesis
import pytest
import schemathesis
from django.core import signals
from django.core.handlers.wsgi import WSGIHandler
from django.db import close_old_connections, transaction
from huggingface_hub import constants
from hypothesis import strategies
from schemathesis import checks
from schemathesis.core.failures import FailureGroup

from tests.factories import Volunteer, api_client, api_token

EXAMPLES, SEED = int(os.environ.get("FUZZ_EXAMPLES", 3)), int(os.environ.get("FUZZ_SEED", 0))
CHECKS = ["not_a_server_error", "status_code_conformance", "response_schema_conformance"]


@pytest.fixture
def _sealed(real, monkeypatch, settings):
    """Whatever address is made up leads nowhere, and the test's transaction outlives requests."""
    look_up = socket.getaddrinfo

    def services_only(host, *arguments, **options):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", services_only)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    settings.DEBUG_PROPAGATE_EXCEPTIONS = True
    for signal in (ends := (signals.request_started, signals.request_finished)):
        signal.disconnect(close_old_connections)
    yield
    for signal in ends:
        signal.connect(close_old_connections)


@pytest.fixture
def real(run, owner):
    """Made-up names would seldom get past a 404."""
    device = Volunteer(owner)
    lease = device.take_lease(steps=1)
    names = {"owner": "owner", "slug": "barn", "run_id": run.pk, "lease_id": str(lease.id)}
    names |= {"name": "prose.txt", "username": "owner", "device_id": str(device.device.pk)}
    return names, [api_token(owner), device.token]


@pytest.mark.contract
@pytest.mark.usefixtures("_sealed")
@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
def test_no_request_breaks_the_api_and_answers_fit_the_schema(real):
    names, tokens = real
    schema = schemathesis.openapi.from_wsgi("/api/v1/schema/", WSGIHandler())
    failures, statuses = {}, set()
    checks.load_all_checks()
    chosen = checks.CHECKS.get_by_names(CHECKS)

    def send(case, is_real):
        if is_real and case.path_parameters:
            case.path_parameters |= {k: v for k, v in names.items() if k in case.path_parameters}
        for token in tokens:
            with transaction.atomic():
                try:
                    response = case.call(headers={"Authorization": f"Bearer {token}"})
                    statuses.add(response.status_code)
                    case.validate_response(response, checks=chosen)
                except (Exception, FailureGroup) as failure:
                    sent = f"{case.formatted_path} {case.query!r:.200} {case.body!r:.300}"
                    cause = "".join(traceback.format_exception(failure, limit=-2, chain=False))
                    failures[case.operation.label] = f"{sent}\n{cause[:1_000]}"
                transaction.set_rollback(True)

    brief = hypothesis.settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    for result in schema.get_all_operations():
        modes = schemathesis.GenerationMode
        cases = strategies.one_of([result.ok().as_strategy(generation_mode=m) for m in modes])
        is_real = strategies.sampled_from([True, True, True, False])
        seeded = hypothesis.seed(f"{SEED} {result.ok().label}")
        seeded(brief(hypothesis.given(cases, is_real)(send)))()
    assert not failures, "\n\n".join(f"{label}: {text}" for label, text in failures.items())
    assert {200, 201, 400, 403, 404} <= statuses


@pytest.mark.contract
def test_text_that_a_database_cannot_hold_is_refused(project, owner):
    api = api_client(api_token(owner))
    api.raise_request_exception = False
    answers = {
        path: api.get(path).status_code
        for path in (
            "/api/v1/projects/a%00/barn/",
            "/api/v1/projects/owner/barn/files/a%00/",
            "/projects/?q=a%00",
            "/leaderboard/?project=a%00/b",
        )
    }
    for text in ("a\0", "a\ud800"):
        for path, body in {
            "projects/": {"name": "New", "description": text},
            "projects/owner/barn/invitations/": {"to": text},
            "link/poll/": {"token": text},
        }.items():
            answer = api.post(f"/api/v1/{path}", body, "application/json")
            answers[f"{path} {text!r}"] = answer.status_code
    assert not {asked: status for asked, status in answers.items() if status != 400}

import pytest

from tests.factories import api_client, api_token


@pytest.fixture
def api(owner, project):
    """Calls a route below the project, as its owner."""
    client = api_client(api_token(owner))

    def call(method, route, body=None):
        url = f"/api/v1/projects/owner/barn/{route}"
        if body is None:
            return getattr(client, method)(url)
        kind = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        return getattr(client, method)(url, body, content_type=kind)

    return call

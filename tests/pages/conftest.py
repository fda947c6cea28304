import pytest
from django.test import Client


@pytest.fixture
def as_owner(owner):
    client = Client()
    client.force_login(owner)
    return client

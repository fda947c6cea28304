from unittest import mock

import pytest
from django.utils import timezone

from barnraise_web.config.celery import app
from barnraise_web.infra.models import Job
from tests.factories import work_off


@pytest.mark.django_db
def test_signing_up_and_resetting_outlast_a_mail_server_that_is_down(client, mailoutbox):
    form = {"username": "ada", "email": "ada@example.org", "password1": "a long way round"}
    with mock.patch("django.core.mail.EmailMessage.send", side_effect=ConnectionRefusedError):
        assert client.post("/accounts/signup/", form).status_code == 302
        client.logout()
        assert client.post("/accounts/password/reset/", form).status_code == 302
        app.tasks["mail"].run()
    Job.objects.update(not_before=timezone.now())
    work_off("mail")
    assert [letter.subject.count("[Barnraise]") for letter in mailoutbox] == [1, 1]
    assert "/confirm-email/" in mailoutbox[0].body

"""Mail and webhooks."""

import base64
import hashlib
import hmac
import json
import re
import smtplib
from datetime import timedelta

import pytest
from django.utils import timezone

from barnraise_web.accounts import mail
from barnraise_web.accounts.models import OutgoingMail
from barnraise_web.config.celery import app
from barnraise_web.infra import jobs
from barnraise_web.infra.models import Job
from barnraise_web.jobs import merging
from barnraise_web.projects.models import Action
from barnraise_web.runs.notices import delivering, webhooks
from barnraise_web.runs.notices.models import Bookmark, Delivery
from barnraise_web.runs.services import heals, lifecycle
from tests.factories import keep_time, make_run, make_user, train_rounds, work_off

PAGE = "/projects/owner/barn/"


def kinds(receiver):
    return [json.loads(body)["type"] for _, body in receiver.requests]


def test_each_event_is_told_once_to_those_who_asked(
    project, owner, stranger, as_user, receiver, mailoutbox, settings, monkeypatch
):
    settings.PUBLIC_URL = "https://barn.example.org"
    lifecycle.fail(make_run(project, prepare=False).pk, "Before anyone listened.")
    project.members.create(account=stranger)
    project.members.create(account=make_user())
    as_user(stranger).post(f"{PAGE}mail/", {"wanted": ""})
    made = as_user(owner).post(f"{PAGE}webhooks/new/", {"url": receiver.url}, follow=True)
    [secret] = re.findall(r"whsec_([\w+/=]+)", made.text)
    lifecycle.fail(make_run(project, prepare=False).pk, "No text.")
    run = make_run(project, steps=12, method={"lease_steps": 4}, trust={"audits": False})
    project.runs.filter(pk=run.pk).update(name="A\u2028run")
    assert kinds(receiver) == ["run.failed"]

    settings.STALL_SECONDS = 0
    work_off()
    work_off()
    settings.STALL_SECONDS = 3_600
    devices = train_rounds(run, 1)
    with monkeypatch.context() as patch:
        patch.setattr(merging, "check_loss", lambda *_: 99.0)
        train_rounds(run, 1, devices)
    Bookmark.objects.update(at=timezone.now() - timedelta(days=1))
    heals.roll_back(owner, run.versions.first())
    work_off()
    while run.state != "finished":
        train_rounds(run, 1, devices)
    work_off()
    expected = ["run.failed", "run.stalled", "run.diverged", "run.healed", "run.finished"]
    assert kinds(receiver) == expected
    assert [message.to for message in mailoutbox] == [[stranger.email]] * 5
    assert mailoutbox[-1].subject == "[Barnraise] owner/barn: A run has finished"

    headers, body = receiver.requests[-1]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    digest = hmac.new(base64.b64decode(secret), signed, hashlib.sha256).digest()
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"
    assert json.loads(body)["data"]["url"] == f"https://barn.example.org/runs/{run.pk}/"
    page = as_user(owner).get(f"{PAGE}edit/").text
    assert (page.count("Answered 204"), secret in page) == (5, False)


def test_a_stall_is_timed_from_resuming_and_told_again_after_a_new_version(run, owner, receiver):
    def age(rows, hours):
        rows.update(created_at=timezone.now() - timedelta(hours=hours))
        work_off()
        return len(receiver.requests)

    webhooks.add(owner, run.project, receiver.url)
    age(run.project.webhooks, 9)
    lifecycle.command(owner, run.pk, "pause")
    assert age(run.versions, 5) == 0
    lifecycle.command(owner, run.pk, "resume")
    assert age(run.versions, 5) == 0
    assert age(Action.objects, 3) == age(Action.objects, 4) == 1
    train_rounds(run, 1)
    assert age(run.versions, 2) == 2


def test_a_delivery_is_tried_again_with_the_same_id_and_then_given_up(project, owner, receiver):
    webhooks.add(owner, project, receiver.url)
    lifecycle.fail(make_run(project, prepare=False).pk, "No text.")
    receiver.status = 302
    keep_time()
    for attempt in range(1, len(delivering.RETRY_SECONDS) + 2):
        jobs.release_claims()
        for _ in range(2):
            app.tasks["deliver"].run()
        assert len(receiver.requests) == attempt
    assert len({headers["webhook-id"] for headers, _ in receiver.requests}) == 1
    assert Delivery.objects.get(state="failed").outcome.startswith("Answered 302. Redirects")
    assert not Job.objects.filter(task="deliver").exists()


def test_a_slow_receiver_and_the_sites_own_network_are_refused(
    project, owner, as_user, receiver, settings, monkeypatch
):
    client, webhook = as_user(owner), webhooks.add(owner, project, receiver.url)

    def outcome():
        client.post(f"{PAGE}webhooks/{webhook.pk}/test/")
        work_off()
        return webhook.deliveries.first().outcome

    assert (outcome(), kinds(receiver)) == ("Answered 204.", ["webhook.test"])
    settings.OUTBOUND_NETWORKS, allowed = [], settings.OUTBOUND_NETWORKS
    assert "own network" in outcome()
    assert client.post(f"{PAGE}webhooks/new/", {"url": receiver.url}).status_code == 403
    assert len(receiver.requests) == 1
    settings.OUTBOUND_NETWORKS, receiver.status = allowed, None
    monkeypatch.setattr(delivering, "ANSWER_SECONDS", 0.2)
    assert outcome() == "No answer within 0.2 s."

    for bad in ("ftp://", "http://a:b@", "http:// ", "http://[", ""):
        url = receiver.url.replace("http://", bad)
        assert client.post(f"{PAGE}webhooks/new/", {"url": url}).status_code == 400, url
    added = [client.post(f"{PAGE}webhooks/new/", {"url": receiver.url}) for _ in range(5)]
    assert [answer.status_code for answer in added] == [302] * 4 + [413]


@pytest.mark.parametrize(
    ("error", "kept"),
    [(ConnectionRefusedError(), True), (smtplib.SMTPRecipientsRefused({"": (550, b"")}), False)],
)
def test_mail_waits_for_a_server_that_is_down(error, kept, db, monkeypatch):
    def refuse(*arguments):
        raise error

    monkeypatch.setattr(mail, "send_mail", refuse)
    mail.post("someone@example.org", "Subject", "Body")
    app.tasks["mail"].run()
    assert OutgoingMail.objects.exists() == Job.objects.exists() == kept

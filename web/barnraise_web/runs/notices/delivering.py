"""This module sends a webhook's requests, signed as the Standard Webhooks specification says."""

import base64
import hmac
import queue
import threading
import time

import httpx

from barnraise.protocol.errors import RefusedError
from barnraise_web.infra import jobs
from barnraise_web.infra.outbound import guarded_client
from barnraise_web.runs.notices.models import Delivery

SECRET_PREFIX = "whsec_"
TEST = "webhook.test"
ANSWER_SECONDS = 15.0
RETRY_SECONDS = (5, 60, 300, 1_800, 7_200, 18_000, 36_000, 36_000)

Outcome = tuple[bool, str]


def signature(secret: str, message_id: str, timestamp: int, body: bytes) -> str:
    key = base64.b64decode(secret.removeprefix(SECRET_PREFIX))
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


@jobs.handler("deliver", at_once=2)
def deliver(delivery_id: str) -> None:
    delivery = Delivery.objects.select_related("webhook").get(pk=delivery_id)
    if delivery.state != Delivery.State.PENDING:
        return
    delivered, outcome = _attempt(delivery)
    row = Delivery.objects.filter(pk=delivery.pk)
    row.update(attempts=delivery.attempts + 1, outcome=outcome)
    if not delivered and delivery.kind != TEST and delivery.attempts < len(RETRY_SECONDS):
        raise jobs.NotYetError(RETRY_SECONDS[delivery.attempts])
    row.update(state=Delivery.State.DELIVERED if delivered else Delivery.State.FAILED)


def _attempt(delivery: Delivery) -> Outcome:
    """Try the delivery once, and return whether it succeeded and what happened.

    The request runs on a thread of its own, since httpx limits only each read, and a receiver could
    drip its answer.
    """
    webhook, body, now = delivery.webhook, delivery.body.encode(), int(time.time())
    if not webhook.secret:
        return False, "The site's secret key has changed. Remove the webhook, and add it again."
    message_id = f"msg_{delivery.pk.hex}"
    headers = {
        "content-type": "application/json",
        "user-agent": "Barnraise",
        "webhook-id": message_id,
        "webhook-timestamp": str(now),
        "webhook-signature": signature(webhook.secret, message_id, now, body),
    }
    outcomes = queue.SimpleQueue[Outcome]()
    with guarded_client(ANSWER_SECONDS) as client:
        request = client.build_request("POST", webhook.url, content=body, headers=headers)
        threading.Thread(target=lambda: outcomes.put(_send(client, request)), daemon=True).start()
        try:
            return outcomes.get(timeout=ANSWER_SECONDS)
        except queue.Empty:
            return False, f"No answer within {ANSWER_SECONDS:g} s."


def _send(client: httpx.Client, request: httpx.Request) -> Outcome:
    """Send the request and return its outcome, without ever reading the answer's body."""
    try:
        response = client.send(request, stream=True, follow_redirects=False)
        response.close()
    except RefusedError as refusal:
        return False, refusal.reason
    except httpx.ConnectError:
        return False, "Could not connect. Check the address, and its certificate."
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError):
        return False, "The connection ended without a proper answer."
    advice = " Redirects are not followed: give the final address." * response.is_redirect
    return response.is_success, f"Answered {response.status_code}.{advice}"

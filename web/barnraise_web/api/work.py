"""This module serves the routes by which devices get work, fetch blobs and hand in updates."""

from uuid import UUID

from django.http import HttpResponseBase
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Message
from barnraise.protocol.work import Receipt, Report, Work, WorkRequest
from barnraise_web.accounts.models import Device
from barnraise_web.api import access
from barnraise_web.api.bodies import BYTES, answer, body_as, described, query_as
from barnraise_web.api.devices import delivered
from barnraise_web.api.links import with_links
from barnraise_web.audits.selectors import readable_blob
from barnraise_web.coordinator.dispatch import request_work
from barnraise_web.infra.downloads import Content, download
from barnraise_web.runs.models import Update
from barnraise_web.runs.services.updates import own_lease, receive_update


class AskForWork(APIView):
    @described("ask_for_work", Work, body=WorkRequest)
    def post(self, request: Request) -> Response:
        """Get a lease, an inspection, the way to the newest version, or the reason to wait."""
        device, asked = access.device(request), body_as(WorkRequest, request)
        return answer(with_links(request_work(device, asked), asked, device))


class LeaseUpdate(APIView):
    @described("hand_in", Receipt, body=BYTES, query=Report, status=201)
    def put(self, request: Request, lease_id: UUID) -> Response:
        """Hand in a lease's update. Sending it again gives `duplicate`, and changes nothing."""
        lease = own_lease(device := access.device(request), lease_id)
        with delivered(request) as content:
            update = receive_update(lease, query_as(Report, request), *content, sender=device)
        return answer(_receipt(update), 201)

    @described("get_receipt", Receipt)
    def get(self, request: Request, lease_id: UUID) -> Response:
        """Find out what became of the update that was handed in for this lease."""
        lease = own_lease(access.device(request), lease_id)
        if update := Update.objects.filter(lease=lease).first():
            return answer(_receipt(update))
        raise RefusedError(Code.NOT_FOUND, "No update was handed in for this lease.")


class Fetching(Message):
    direct: bool = Field(False, description="Allows a redirect to storage, with status 307.")


class RunBlob(APIView):
    @described("get_blob", BYTES, query=Fetching)
    def get(self, request: Request, run_id: int, blob_hash: str) -> HttpResponseBase:
        """Download a blob of the run, such as a patch or a checkpoint's file.

        With an account, you can also download the base, a leased shard or an update. The route
        honours a Range header.
        """
        device = request.auth if isinstance(request.auth, Device) else None
        run, blob = readable_blob(run_id, blob_hash, request.user, device)
        direct = query_as(Fetching, request).direct
        return download(request._request, Content.of_blob(run.store, blob), direct=direct)


def _receipt(update: Update) -> Receipt:
    return Receipt(
        lease=update.lease_id, hash=update.hash, state=update.state, refusal=update.refusal
    )

"""This module serves the routes by which devices get work, fetch blobs and hand in updates."""

from http import HTTPStatus
from uuid import UUID

from django.http import HttpResponseBase
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Message
from barnraise.protocol.work import Answer, Receipt, Report, Work, WorkRequest
from barnraise_web.accounts.models import Device
from barnraise_web.accounts.tokens import devices_with
from barnraise_web.api import access
from barnraise_web.api.bodies import BYTES, answer, body_as, described, query_as
from barnraise_web.api.devices import delivered
from barnraise_web.api.links import with_links
from barnraise_web.audits.selectors import readable_blob
from barnraise_web.coordinator.dispatch import Pending, request_work
from barnraise_web.coordinator.handing_in import receive_update
from barnraise_web.coordinator.standing import find_with_standing
from barnraise_web.infra.downloads import Content, download
from barnraise_web.infra.handler import Promised
from barnraise_web.infra.lanes import Lane
from barnraise_web.infra.statuses import status_for
from barnraise_web.runs.models import Lease, Update
from barnraise_web.runs.services.leases import lease_with_its_holder, own_lease

_HELD = Lane("held")


class AskForWork(APIView):
    find_device = staticmethod(find_with_standing)

    @described("ask_for_work", Work, body=WorkRequest)
    def post(self, request: Request) -> HttpResponseBase:
        """Get a lease, an inspection, the way to the newest version, or the reason to wait."""
        device, asked = access.device(request), body_as(WorkRequest, request)
        found = request_work(device, asked)
        while isinstance(found, Pending):
            if asked.patience_seconds and not found.awaited.reply.done():
                return _held(found, asked, device)
            found, _ = found.advance()
        return answer(with_links(found, asked, device))


class LeaseUpdate(APIView):
    _lease: Lease | None = None

    def find_device(self, token_hash: str) -> list[Device]:
        self._lease = next(iter(lease_with_its_holder(self.kwargs["lease_id"], token_hash)), None)
        return [self._lease.device] if self._lease else devices_with(token_hash)

    @described("hand_in", Receipt, body=BYTES, query=Report, status=201)
    def put(self, request: Request, lease_id: UUID) -> Response:
        """Hand in a lease's update. Sending it again gives `duplicate`, and changes nothing."""
        lease = own_lease(device := access.device(request), lease_id, self._lease)
        with delivered(request) as content:
            receipt = receive_update(lease, query_as(Report, request), *content, sender=device)
        return answer(receipt, 201)

    @described("get_receipt", Receipt)
    def get(self, request: Request, lease_id: UUID) -> Response:
        """Find out what became of the update that was handed in for this lease."""
        lease = own_lease(access.device(request), lease_id, self._lease)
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


def _held(first: Pending, asked: WorkRequest, device: Device) -> Promised:
    """Return a response that waits for the run's owner, and holds no thread meanwhile."""

    def advance(pending: Pending) -> Answer | Pending:
        found, waited_seconds = pending.advance()
        promise["Server-Timing"] = f"wait;dur={1_000 * waited_seconds:.0f}"
        return found if isinstance(found, Pending) else with_links(found, asked, device)

    async def fulfil() -> tuple[int, object]:
        found: Answer | Pending = first
        while isinstance(found, Pending):
            await found.awaited.ready()
            try:
                found = await _HELD.run(advance, found)
            except RefusedError as refusal:
                return status_for(refusal), {"code": refusal.code, "reason": refusal.reason}
        return HTTPStatus.OK, found.model_dump(mode="json")

    return (promise := Promised(fulfil))


def _receipt(update: Update) -> Receipt:
    return Receipt(
        lease=update.lease_id, hash=update.hash, state=update.state, refusal=update.refusal
    )

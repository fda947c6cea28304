"""This module serves the routes by which a device checks in, leaves, unlinks and stages uploads."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.urls import path
from django.utils import timezone
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.coordination.states import LeaseState
from barnraise.protocol.devices import Bulletin, CheckIn, Done, Piece, Staged
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.work import Delivery
from barnraise_web.accounts.services import revoke_device
from barnraise_web.api import access
from barnraise_web.api.bodies import BYTES, answer, body_as, content_of, described, query_as
from barnraise_web.api.welcome import greetings_for
from barnraise_web.audits.services import inspections
from barnraise_web.coordinator import dispatch
from barnraise_web.devices import services, staging
from barnraise_web.infra.blobs import Readable


class OwnDevice(APIView):
    @described("unlink", Done)
    def delete(self, request: Request) -> Response:
        """Revoke the calling device, and those that share its token."""
        revoke_device(access.agent(request))
        return answer(Done())


class CheckingIn(APIView):
    @described("check_in", Bulletin, body=CheckIn)
    def post(self, request: Request) -> Response:
        """Report the device's state, and exchange settings."""
        device = access.device(request)
        settings = services.check_in(device, body_as(CheckIn, request))
        ((welcome, halts),) = greetings_for([device])
        return answer(Bulletin(settings=settings, welcome=welcome, halts=halts, now=timezone.now()))


class Leave(APIView):
    @described("leave", Done)
    def post(self, request: Request) -> Response:
        """Give back the device's lease or inspection. It gets no more work until it asks again."""
        dispatch.step_out(access.device(request))
        return answer(Done())


class Staging(APIView):
    @described("stage_piece", Staged, body=BYTES, query=Piece)
    def put(self, request: Request) -> Response:
        """Add a piece to an update or a replay that you are uploading in pieces.

        Send an empty piece to learn how many bytes the site has received.
        """
        device = access.device(request)
        runs = [lease.run for lease in device.leases.filter(state=LeaseState.ISSUED)]
        runs += [hand.lease.run for hand in device.hands.filter(done=False)]
        sizes = [run.max_update_bytes for run in runs]
        sizes += [
            inspection.max_bytes for inspection in inspections.waiting().filter(device=device)
        ]
        if not sizes:
            raise RefusedError(Code.EXPIRED, "The site has it already, or awaits it no longer.")
        piece = query_as(Piece, request)
        return answer(staging.add_piece(device, piece, *content_of(request), max(sizes)))


@contextmanager
def delivered(request: Request) -> Iterator[tuple[Readable, int]]:
    """Yield the request's body, or the upload that was staged in its place, and its size."""
    if staged := query_as(Delivery, request).staged:
        with staging.taking(access.device(request), staged) as whole:
            yield whole
    else:
        yield content_of(request)


routes = [
    path("device/", OwnDevice.as_view()),
    path("device/check-in/", CheckingIn.as_view()),
    path("device/leave/", Leave.as_view()),
    path("device/staged/", Staging.as_view(), name="staged"),
]

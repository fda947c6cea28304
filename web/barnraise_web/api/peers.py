"""This module serves the routes for links between devices, and for split and served models."""

from uuid import UUID

from django.urls import path
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.devices import Done
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.peers import Seeking, Sources
from barnraise.protocol.resources import NewService, ServiceInfo
from barnraise.protocol.stages import Wanted, Written
from barnraise_web.api import access
from barnraise_web.api.bodies import BYTES, answer, body_as, content_of, described
from barnraise_web.audits.services import inquiries
from barnraise_web.devices.peers.tracker import sources_for
from barnraise_web.inference.serving import answers, offering
from barnraise_web.inference.serving.selectors import describe, visible_services
from barnraise_web.runs.selectors.access import get_run
from barnraise_web.runs.selectors.versions import get_checkpoint


class RunSources(APIView):
    @described("find_sources", Sources, body=Seeking)
    def post(self, request: Request, run_id: int) -> Response:
        """Find the peers that have a blob.

        The calling device is in turn named to the devices that ask for the blob later.
        """
        device = access.device(request)
        return answer(sources_for(device, run_id, body_as(Seeking, request).hash))


class Dossier(APIView):
    @described("hand_in_dossier", Done, body=BYTES)
    def put(self, request: Request, lease_id: UUID) -> Response:
        """Hand in the envelopes that the device has kept of its pipeline's lease.

        The site takes them only from a device that it has summoned.
        """
        hand = inquiries.summoned_hand(access.device(request), lease_id)
        inquiries.receive_dossier(hand, content_of(request)[0])
        return answer(Done())


class ChainTokens(APIView):
    @described("hand_in_tokens", Wanted, body=Written)
    def post(self, request: Request, chain_id: UUID) -> Response:
        """Hand in an answer's new tokens, and learn whether more are wanted.

        Only the device that leads the answer's chain can do this.
        """
        device = access.device(request)
        return answer(Wanted(more=answers.take_tokens(device, chain_id, body_as(Written, request))))


class RunService(APIView):
    @described("get_service", ServiceInfo)
    def get(self, request: Request, run_id: int) -> Response:
        """Find out whether volunteers' devices can answer with the run's model now."""
        if service := visible_services(request.user).filter(run__pk=run_id).first():
            return answer(describe(service))
        raise RefusedError(Code.NOT_FOUND, "That run's model is not served.")

    @described("serve", ServiceInfo, body=NewService)
    def post(self, request: Request, run_id: int) -> Response:
        """Have idle devices serve a checkpoint."""
        user, new = access.person(request), body_as(NewService, request)
        checkpoint = get_checkpoint(get_run(user, run_id), new.version)
        return answer(describe(offering.offer(user, checkpoint, new.compressed)))

    @described("stop_serving", Done)
    def delete(self, request: Request, run_id: int) -> Response:
        """Stop serving the run's model."""
        user = access.person(request)
        offering.withdraw(user, get_run(user, run_id).pk)
        return answer(Done())


routes = [
    path("runs/<int:run_id>/sources/", RunSources.as_view()),
    path("runs/<int:run_id>/service/", RunService.as_view()),
    path("leases/<uuid:lease_id>/dossier/", Dossier.as_view(), name="dossier"),
    path("chains/<uuid:chain_id>/", ChainTokens.as_view()),
]

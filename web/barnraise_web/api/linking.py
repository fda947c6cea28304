"""This module serves the routes that give out tokens and say whose a token is."""

from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.linking import (
    DeviceToken,
    Identity,
    LinkOffer,
    LinkStart,
    LinkStatus,
    NewDevice,
)
from barnraise_web.accounts import linking
from barnraise_web.accounts.models import Device
from barnraise_web.accounts.teams import enrolling
from barnraise_web.accounts.tokens import is_api_token
from barnraise_web.api import access
from barnraise_web.api.bodies import answer, body_as, described
from barnraise_web.credit.selectors import credit_of
from barnraise_web.infra.links import absolute_url
from barnraise_web.infra.rates import client_address

_POLL_SECONDS = 1.0


class Link(APIView):
    authentication_classes = []

    @described("start_link", LinkOffer, body=LinkStart, status=201)
    def post(self, request: Request) -> Response:
        """Get a code for someone to confirm on the site, and the token that will then work."""
        link, token = linking.start_link(body_as(LinkStart, request), client_address(request))
        offer = LinkOffer(
            code=link.code,
            token=token,
            url=absolute_url(request, f"/link/?code={link.code}"),
            expires_in_seconds=linking.LIFETIME.total_seconds(),
            poll_seconds=_POLL_SECONDS,
        )
        return answer(offer, 201)


class LinkPoll(APIView):
    authentication_classes = []

    @described("poll_link", LinkStatus, body=DeviceToken)
    def post(self, request: Request) -> Response:
        """Find out whether the code that came with this token has been confirmed."""
        return answer(linking.status_of(body_as(DeviceToken, request).token))


class Devices(APIView):
    @described("create_device", DeviceToken, body=NewDevice, status=201)
    def post(self, request: Request) -> Response:
        """Link a device without a browser. Send a link token, or an API token that can write."""
        if isinstance(bearer := access.bearer(request), Device):
            raise RefusedError(
                Code.FORBIDDEN, "A device's token cannot link another. Make one on /contribute/."
            )
        if is_api_token(bearer):
            access.person(request)  # It checks the scope.
        token = enrolling.enrol(bearer, body_as(NewDevice, request))
        return answer(DeviceToken(token=token), 201)


class Me(APIView):
    @described("identify", Identity)
    def get(self, request: Request) -> Response:
        """Find out which account the token belongs to, and what kind of token it is."""
        bearer = access.bearer(request)
        identity = Identity(
            account=bearer.owner.username,
            kind="device" if isinstance(bearer, Device) else bearer.kind,
            name=bearer.name,
            credit=credit_of(bearer.owner_id),
        )
        return answer(identity)

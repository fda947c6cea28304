"""The site as an ASGI application. Django must be set up before this is imported."""

from channels.routing import ProtocolTypeRouter
from django.core.handlers.asgi import ASGIHandler

from barnraise_web.gate import BodyGate
from barnraise_web.live.routing import sockets

application = ProtocolTypeRouter({"http": BodyGate(ASGIHandler()), "websocket": sockets})

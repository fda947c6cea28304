from typing import Any

from channels.auth import AuthMiddlewareStack
from channels.routing import URLRouter
from channels.security.websocket import WebsocketDenier
from django.urls import path, re_path

from barnraise.protocol.sockets import DEVICE_SOCKET_PATH
from barnraise_web.api.sockets.devices import DeviceConsumer
from barnraise_web.api.sockets.origins import SameOrigin
from barnraise_web.api.sockets.pages import AccountWatcher, RunWatcher
from barnraise_web.api.sockets.refusing import Refusing

_ROUTES: list[tuple[str, Any]] = [
    (DEVICE_SOCKET_PATH.lstrip("/"), DeviceConsumer.as_asgi()),
    ("ws/runs/<int:run_id>/", AuthMiddlewareStack(RunWatcher.as_asgi())),
    ("ws/account/", AuthMiddlewareStack(AccountWatcher.as_asgi())),
]
_DENIER: Any = WebsocketDenier.as_asgi()
_PATTERNS: list[Any] = [*(path(route, app) for route, app in _ROUTES), re_path("", _DENIER)]

sockets = Refusing(SameOrigin(URLRouter(_PATTERNS)))

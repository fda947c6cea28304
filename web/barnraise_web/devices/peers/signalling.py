"""This module passes WebRTC offers and answers between two devices of one run."""

import base64
import hmac
import time
from uuid import UUID

from django.conf import settings

from barnraise.protocol.peers import IceServer, Signal
from barnraise_web.devices.peers.members import linkable
from barnraise_web.infra import events

CREDENTIAL_SECONDS = 6 * 3_600


def relay(sender: UUID, signal: Signal) -> None:
    """Pass a signal on to the other device, or answer the sender's call with a ring.

    Whatever is wrong, the sender gets the same refusal, and the other device hears nothing.
    """
    allowed = linkable(signal.run).filter(pk__in=[sender, signal.peer]).count() == 2
    if not allowed or signal.kind == "ring":
        if signal.kind != "refusal":
            _tell(sender, signal, kind="refusal", sdp="", servers=[])
    elif signal.kind == "call":
        _tell(sender, signal, kind="ring", sdp="", servers=ice_servers(sender))
    else:
        servers = ice_servers(signal.peer) if signal.kind == "offer" else []
        _tell(signal.peer, signal, peer=sender, servers=servers)


def ice_servers(device_id: UUID) -> list[IceServer]:
    """Return the STUN and TURN servers that the device may use.

    Their password is one that coturn can check with the shared secret alone.
    """
    if not (address := settings.TURN_ADDRESS):
        return []
    name = f"{int(time.time()) + CREDENTIAL_SECONDS}:{device_id}"
    password = base64.b64encode(hmac.digest(settings.TURN_SECRET.encode(), name.encode(), "sha1"))
    urls = [f"stun:{address}", *(f"turn:{address}?transport={way}" for way in ("udp", "tcp"))]
    return [IceServer(urls=urls, username=name, credential=password.decode())]


def _tell(device_id: UUID, signal: Signal, **changes: object) -> None:
    events.tell([events.device_group(device_id)], signal.model_copy(update=changes))

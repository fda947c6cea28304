"""This module wraps one WebRTC connection, with one data channel."""

import asyncio
import ipaddress
from collections.abc import Sequence
from typing import Any

import aioice.ice
from aiortc import RTCConfiguration, RTCIceServer, RTCPeerConnection, RTCSessionDescription
from aiortc.rtcconfiguration import RTCIceTransportPolicy

from barnraise.peers.wires import ChannelWire
from barnraise.protocol.peers import IceServer

_MOST_CANDIDATES = 20


def keep_to_loopback() -> None:
    """Make WebRTC offer only the loopback address.

    That suits a process whose site is on its own machine, as all its peers then are.
    """
    aioice.ice.get_host_addresses = lambda use_ipv4, use_ipv6: ["127.0.0.1"]


class Connection:
    def __init__(self, servers: Sequence[IceServer], relay_only: bool, on_loopback: bool) -> None:
        # Without a list of its own, even an empty one, aiortc asks a public STUN server.
        ice = [RTCIceServer(server.urls, server.username, server.credential) for server in servers]
        policy = RTCIceTransportPolicy.RELAY if relay_only else RTCIceTransportPolicy.ALL
        self._rtc = RTCPeerConnection(RTCConfiguration(ice, iceTransportPolicy=policy))
        self._on_loopback = on_loopback
        self.wire = ChannelWire(self._rtc.createDataChannel("barnraise", negotiated=True, id=0))
        self._rtc.on("connectionstatechange", self._look)

    async def offer(self) -> str:
        await self._rtc.setLocalDescription(await self._rtc.createOffer())
        return self._rtc.localDescription.sdp

    async def answer(self, offer: str) -> str:
        await self._hear(offer, "offer")
        await self._rtc.setLocalDescription(await self._rtc.createAnswer())
        return self._rtc.localDescription.sdp

    async def accept(self, answer: str) -> None:
        await self._hear(answer, "answer")

    @property
    def direct_host(self) -> str | None:
        """Return the peer's address once it has answered there, or None if a relay is used."""
        ice: Any = self._rtc.sctp and self._rtc.sctp.transport.transport._connection
        for pair in ice._nominated.values():
            if "relay" not in (pair.local_candidate.type, pair.remote_candidate.type):
                return str(pair.remote_candidate.host)
        return None

    async def close(self) -> None:
        self.wire.close()
        await asyncio.shield(self._rtc.close())  # aiortc trips if this is cancelled.

    async def _hear(self, sdp: str, kind: str) -> None:
        lines, candidates = [], 0
        for line in sdp.splitlines():
            if line.startswith("a=candidate:"):
                candidates += 1
                if candidates > _MOST_CANDIDATES or not self._may_try(line):
                    continue
            elif line.startswith("m=") and not line.startswith("m=application"):
                raise ConnectionRefusedError("The peer offers sound or pictures.")
            lines.append(line)
        try:
            description = RTCSessionDescription("\r\n".join([*lines, ""]), kind)
            await self._rtc.setRemoteDescription(description)
        except Exception as error:  # aiortc's parser raises whatever it trips on.
            raise ConnectionRefusedError(f"The peer's {kind} makes no sense.") from error

    def _may_try(self, candidate: str) -> bool:
        """Return whether a peer's ICE candidate is an address that may be tried.

        A browser's `.local` names stall, so they are skipped. The browser calls our address anyway,
        and so shows its own.
        """
        try:
            address = ipaddress.ip_address(candidate.split()[4])
        except (IndexError, ValueError):
            return False
        odd = address.is_link_local or address.is_multicast or address.is_unspecified
        return not odd and address.is_loopback == self._on_loopback

    def _look(self) -> None:
        if self._rtc.connectionState in ("failed", "closed"):
            self.wire.close()

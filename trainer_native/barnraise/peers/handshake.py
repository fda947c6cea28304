"""This module turns an open WebRTC connection into a link, by a shortcut if there is one."""

import asyncio

from barnraise.peers.link import Link
from barnraise.peers.rtc import Connection
from barnraise.peers.shortcuts import Door, try_shortcut
from barnraise.peers.wires import StreamWire
from barnraise.protocol.packets import BadPacketError
from barnraise.protocol.peers import Hello, Tried


async def greet(link: Link, connection: Connection, door: Door, is_caller: bool) -> None:
    await connection.wire.opened.wait()
    if not (host := connection.direct_host):
        link.way = "relay"
    with door.expecting() as (own, arrival):
        await link.send(Hello(shortcut=own if host else None))
        hello, _ = await link.receive()
        if not isinstance(hello, Hello):
            raise BadPacketError("The peer did not say hello.")
        if not (host and own and hello.shortcut):
            return
        dialled, chosen = await try_shortcut(host, hello.shortcut), None
        try:
            await link.send(Tried(worked=bool(dialled)))
            tried, _ = await link.receive()
            arrived = _result(arrival) if tried == Tried(worked=True) else None
            chosen = (dialled or arrived) if is_caller else (arrived or dialled)
        finally:
            for wire in {dialled, _result(arrival)} - {chosen}:
                if wire:
                    wire.close()
    if chosen:
        link.wire, link.way = chosen, "shortcut"


def _result(arrival: "asyncio.Future[StreamWire]") -> StreamWire | None:
    return arrival.result() if arrival.done() else None

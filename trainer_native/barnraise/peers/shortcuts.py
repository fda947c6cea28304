"""A shortcut is TLS between two agents that can reach each other, used because aiortc is slow.

Each end learns the other's certificate and secret over their WebRTC link, and tries only the
address at which that link has found it.
"""

import asyncio
import datetime
import secrets
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from barnraise.peers.wires import StreamWire
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.peers import Shortcut

TRY_SECONDS = 2.0
_SECRET_BYTES = 32
_BUFFER_BYTES = 2**20
_WELCOME = b"\x01"


class Door:
    """A door is a TLS server that lets in only those who have a secret that was just given out."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._server: asyncio.Server | None = None
        self._certificate = ""
        self._expected: dict[bytes, asyncio.Future[StreamWire]] = {}

    async def open(self) -> None:
        with suppress(OSError):  # Links then do without.
            context, self._certificate = _own_certificate()
            self._server = await asyncio.start_server(
                self._let_in,
                self._host,
                0,
                ssl=context,
                ssl_handshake_timeout=TRY_SECONDS,
                limit=_BUFFER_BYTES,
            )

    def close(self) -> None:
        if self._server:
            self._server.close()

    @contextmanager
    def expecting(self) -> Iterator[tuple[Shortcut | None, "asyncio.Future[StreamWire]"]]:
        secret = secrets.token_bytes(_SECRET_BYTES)
        self._expected[secret] = arrival = asyncio.get_running_loop().create_future()
        shortcut = None
        if self._server:
            port = self._server.sockets[0].getsockname()[1]
            shortcut = Shortcut(port=port, certificate=self._certificate, secret=secret.hex())
        try:
            yield shortcut, arrival
        finally:
            self._expected.pop(secret, None)

    async def _let_in(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        wire = StreamWire(reader, writer)
        with suppress(OSError, EOFError):
            secret = await asyncio.wait_for(reader.readexactly(_SECRET_BYTES), TRY_SECONDS)
            if arrival := self._expected.pop(secret, None):
                arrival.set_result(wire)
                await wire.write(_WELCOME)
                return
        wire.close()


async def try_shortcut(host: str, shortcut: Shortcut) -> StreamWire | None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # It is pinned, below.
    wire = None
    with suppress(OSError, EOFError):
        async with asyncio.timeout(TRY_SECONDS):
            reader, writer = await asyncio.open_connection(
                host, shortcut.port, ssl=context, limit=_BUFFER_BYTES
            )
            wire = StreamWire(reader, writer)
            shown = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
            if blob_of(shown).hash == shortcut.certificate:
                await wire.write(bytes.fromhex(shortcut.secret))
                await reader.readexactly(len(_WELCOME))
                return wire
    if wire:
        wire.close()
    return None


def _own_certificate() -> tuple[ssl.SSLContext, str]:
    key, now = Ed25519PrivateKey.generate(), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "barnraise")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now)
    certificate, pem = builder.sign(key, None), serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    with tempfile.TemporaryDirectory() as folder:  # The ssl module reads keys only from files.
        (path := Path(folder, "own.pem")).write_bytes(certificate.public_bytes(pem) + secret)
        context.load_cert_chain(path)
    return context, blob_of(certificate.public_bytes(serialization.Encoding.DER)).hash

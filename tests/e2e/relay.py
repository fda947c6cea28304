"""A network that can go wrong, between an agent and its site, on loopback."""

import socket
import socketserver
import threading
import time
from contextlib import suppress


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads, block_on_close = True, False

    def __init__(self, site_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.site_port, self.url = site_port, f"http://127.0.0.1:{self.server_address[1]}"
        self.down = self.blocks_sockets = False
        self.up_bytes_per_second = None
        self.cut = None
        """A test of a request, a direction, and after how many bytes it breaks, once."""
        self.requests, self.refused = [], 0
        self.bytes = {"up": 0, "down": 0}
        self.connections, self.uplink = set(), threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def choose_port(self):
        return self.site_port

    def close(self):
        self.shutdown()
        self.break_connections()
        self.server_close()

    def break_connections(self):
        for connection in list(self.connections):
            connection.end()

    def forget_connections(self):
        """As after a change of address: they stay open, and nothing passes."""
        for connection in list(self.connections):
            connection.dead = True


class _Connection(socketserver.BaseRequestHandler):
    dead, site, allowance = False, None, None

    def handle(self):
        relay = self.server
        if relay.down:
            relay.refused += 1
            return
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", relay.choose_port())) as site,
        ):
            self.site = site
            for end in (site, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16_384)  # As a wire has.
            relay.connections.add(self)
            back = threading.Thread(target=self.carry, args=(site, self.request, "down"))
            back.start()
            self.carry(self.request, site, "up")
            self.end()
            back.join()
        relay.connections.discard(self)

    def carry(self, source, target, way):
        relay = self.server
        with suppress(OSError):
            while (data := source.recv(65_536)) and (way == "down" or self.admits(data)):
                if self.dead:
                    continue
                if way == "up" and (rate := relay.up_bytes_per_second):
                    with relay.uplink:  # One queue for all connections, as in a modem.
                        time.sleep(len(data) / rate)
                if self.allowance and self.allowance[0] == way:
                    if len(data) >= (left := self.allowance[1]):
                        target.sendall(data[:left])
                        break
                    self.allowance = way, left - len(data)
                target.sendall(data)
                relay.bytes[way] += len(data)
        if not self.dead:
            self.end()

    def admits(self, data):
        relay = self.server
        if data.startswith((b"GET ", b"PUT ", b"POST ")):
            head = data.partition(b"\r\n\r\n")[0].decode()
            if relay.blocks_sockets and "upgrade: websocket" in head.lower():
                self.request.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
                return False
            relay.requests.append(head)
            self.allowance = None
            if relay.cut and relay.cut[0](head):
                self.allowance, relay.cut = relay.cut[1:], None
        return True

    def end(self):
        for end in filter(None, (self.site, self.request)):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

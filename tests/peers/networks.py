"""A small internet of network namespaces, from which nothing leads out. It needs root."""

import ctypes
import os
import shutil
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

SITE_HOST = "203.0.113.1"
_NETWORK = 0x40000000
_RULES = """
flush ruleset
table ip router {{
  chain out {{ type nat hook postrouting priority 100; oifname "wan" masquerade {ports}; }}
  chain own {{ type filter hook input priority 0; iifname "wan" ct state new drop; }}
  chain through {{ type filter hook forward priority 0; {through} }}
}}
"""


def why_not_here(*programs):
    if lacking := [name for name in ("ip", *programs) if not shutil.which(name)]:
        return f"{', '.join(lacking)} must be on PATH."
    tried = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True)
    return "Making network namespaces needs root." if tried.returncode else None


class Internet:
    def __init__(self):
        self._prefix, self._spaces = f"barn{uuid.uuid4().hex[:6]}", []
        self.add("net")
        self.run("net", "ip link add hub type bridge", f"ip addr add {SITE_HOST}/24 dev hub")
        self.run("net", "ip link set hub up")

    def close(self):
        for space in self._spaces:
            subprocess.run(["ip", "netns", "delete", space], check=True)

    def add(self, name):
        subprocess.run(["ip", "netns", "add", space := self._prefix + name], check=True)
        self._spaces.append(space)
        self.run(name, "ip link set lo up")

    def add_host(self, name, number):
        """With a public address, on the device `wan`."""
        self.add(name)
        self.run(
            "net", f"ip link add name {name} type veth peer name wan netns {self._prefix}{name}"
        )
        self.run("net", f"ip link set dev {name} master hub up")
        self.run(name, f"ip addr add 203.0.113.{10 + number}/24 dev wan", "ip link set wan up")

    def add_home(self, name, number):
        """Behind a router of its own."""
        self.add_host(router := f"{name}-r", number)
        self.add(name)
        self.run(router, f"ip link add name lan type veth peer name eth netns {self._prefix}{name}")
        self.run(router, f"ip addr add 10.0.{number}.1/24 dev lan", "ip link set lan up")
        self.run(name, f"ip addr add 10.0.{number}.2/24 dev eth", "ip link set eth up")
        self.run(name, f"ip route add default via 10.0.{number}.1")
        with self.inside(router):
            Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        self.set_router(name)

    def set_router(self, home, symmetric=False, udp=True):
        rules = _RULES.format(
            ports="fully-random" * symmetric, through="" if udp else "meta l4proto udp drop;"
        )
        with self.inside(f"{home}-r"):
            subprocess.run(["nft", "-f", "-"], input=rules, text=True, check=True)

    def run(self, name, *commands):
        with self.inside(name):
            for command in commands:
                subprocess.run(command.split(), check=True)

    @contextmanager
    def inside(self, name):
        """For this thread, and the processes that it starts."""
        with (
            Path("/proc/thread-self/ns/net").open() as before,
            Path("/run/netns", self._prefix + name).open() as space,
        ):
            _enter(space)
            try:
                yield
            finally:
                _enter(before)


def _enter(space):
    if ctypes.CDLL(None, use_errno=True).setns(space.fileno(), _NETWORK):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

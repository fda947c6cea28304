"""Network namespaces: a hub, and homes whose links are slow. No route leads out of them."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

HUB_ADDRESS = "10.77.0.1"
UP, DOWN = "10mbit", "50mbit"


@dataclass(frozen=True)
class Host:
    namespace: str
    address: str

    def command(self, *words):
        return ["ip", "netns", "exec", self.namespace, *map(str, words)]

    def run(self, line):
        return subprocess.run(self.command(*line.split()), check=True, capture_output=True).stdout

    def traffic_bytes(self):
        """Both ways, as the link has counted them, with every header."""
        counts = json.loads(self.run("ip -json -stats link show dev wan"))[0]["stats64"]
        return counts["rx"]["bytes"] + counts["tx"]["bytes"]


@contextmanager
def neighbourhood(homes):
    """The hub and the homes. Needs root."""
    hosts = [Host(f"barn-{os.getpid()}-{n}", f"10.77.0.{n + 1}") for n in range(homes + 1)]
    hub = hosts[0]
    with ExitStack() as stack:
        for host in hosts:
            subprocess.run(["ip", "netns", "add", host.namespace], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", host.namespace])
            host.run("ip link set lo up")
        hub.run("ip link add street up type bridge")
        hub.run(f"ip address add {hub.address}/24 dev street")
        for number, home in enumerate(hosts[1:]):
            hub.run(f"ip link add to{number} type veth peer name wan netns {home.namespace}")
            hub.run(f"ip link set to{number} up master street")
            home.run(f"ip address add {home.address}/24 dev wan")
            home.run("ip link set wan up")
            for host, device, rate in ((home, "wan", UP), (hub, f"to{number}", DOWN)):
                host.run(f"tc qdisc add dev {device} root tbf rate {rate} burst 16kb latency 200ms")
        yield hub, hosts[1:]

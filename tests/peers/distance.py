"""A slow and distant line between two hosts. It works where the kernel has no netem."""

import fcntl
import os
import select
import struct
import subprocess
import sys
import time
from collections import deque

_SET_INTERFACE, _BARE_IP = 0x400454CA, 0x1001
_QUEUE_SECONDS = 0.1
"""What a home's router holds before it drops packets."""


def join(internet, numbers, megabits, round_trip_seconds):
    """`numbers` are two hosts', by their names. Returns the process that carries their packets."""
    ends = []
    for name, other in zip(numbers, reversed(numbers.values()), strict=True):
        with internet.inside(name):
            ends.append(end := os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK))
            fcntl.ioctl(end, _SET_INTERFACE, struct.pack("16sH", b"far", _BARE_IP))
        internet.run(name, "ip link set far up", f"ip route add 203.0.113.{10 + other} dev far")
    arguments = map(str, (*ends, megabits * 125_000, round_trip_seconds / 2))
    process = subprocess.Popen([sys.executable, __file__, *arguments], pass_fds=ends)
    for end in ends:
        os.close(end)
    return process


def _carry(one, other, bytes_per_second, delay_seconds):
    lines, free_at = {one: deque(), other: deque()}, {one: 0.0, other: 0.0}
    while True:
        due = [line[0][0] - time.monotonic() for line in lines.values() if line]
        for end in select.select(list(lines), [], [], max(min(due), 0.001) if due else None)[0]:
            to = one + other - end
            while packet := _read(end):
                if free_at[to] < (now := time.monotonic()) + _QUEUE_SECONDS:
                    free_at[to] = max(free_at[to], now) + len(packet) / bytes_per_second
                    lines[to].append((free_at[to] + delay_seconds, packet))
        for to, line in lines.items():
            while line and line[0][0] <= time.monotonic():
                os.write(to, line.popleft()[1])


def _read(end):
    try:
        return os.read(end, 2_000)
    except BlockingIOError:
        return None


if __name__ == "__main__":
    _carry(*map(int, sys.argv[1:3]), *map(float, sys.argv[3:]))

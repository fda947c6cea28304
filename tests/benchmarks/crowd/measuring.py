"""One crowd against one site: it arrives, is measured at work, and sees the site restart."""

import asyncio
import gc
import math
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress

import psutil

from tests.benchmarks.crowd.device import Device
from tests.benchmarks.crowd.world import World

_LOOK_SECONDS = 5
_ABSENT = "select id from accounts_device where present_until is null or present_until <= now()"


async def measure(cluster, services, shape, seeded, restart):
    world, ports = World(shape, seeded["shapes"]), cluster.ports
    devices = [
        Device(world, ports[number // shape.runs % len(ports)], **known)
        for number, known in enumerate(seeded["devices"])
    ]
    regulars = [d for d, known in zip(devices, seeded["devices"], strict=True) if "phase" in known]
    async with asyncio.TaskGroup() as tasks:
        lives = [tasks.create_task(device.live()) for device in devices]
        await _arrive(world, [device.checked_in for device in devices], "connected")
        world.all_connected.set()
        await _arrive(world, [device.answered for device in regulars], "had their first answer")
        gc.freeze()  # Or this process's own pauses would count as the site's.
        world.began_at = time.monotonic()
        world.all_working.set()
        await asyncio.sleep(shape.spread_seconds)
        figures = await _watch(world, cluster, services, devices)
        if restart:
            figures["reconnect_seconds"] = await _restart(cluster, devices, shape.patience_seconds)
        for process in cluster.running.values():
            process.kill()  # So that thousands of sockets need not close politely.
        for life in lives:
            life.cancel()
    return figures


async def _arrive(world, events, what):
    began_at = time.monotonic()
    with suppress(TimeoutError):
        async with asyncio.timeout(world.shape.patience_seconds):
            for event in events:
                await event.wait()
    done = sum(event.is_set() for event in events)
    world.errors += Counter({f"never {what}": len(events) - done})
    print(f"{done:,} devices {what} in {time.monotonic() - began_at:.0f} s", file=sys.stderr)


async def _watch(world, cluster, services, devices):
    """Errors count from the first connection on, and all else only within this window."""
    shape, absent = world.shape, set()
    world.counts, world.seconds = Counter(), defaultdict(list)
    before, began_at = _processor_seconds(cluster, services), time.monotonic()
    while (left := began_at + shape.window_seconds - time.monotonic()) > 0:
        await asyncio.sleep(min(left, _LOOK_SECONDS))
        absent |= set(await asyncio.to_thread(cluster.rows, _ABSENT))
    seconds = time.monotonic() - began_at
    cores = {k: (v - before[k]) / seconds for k, v in _processor_seconds(cluster, services).items()}
    own = cores.pop("devices")
    errors = world.errors + Counter({"counted as absent": len(absent)})
    return {
        "devices": sum(device.connected for device in devices),
        "runs": shape.runs,
        "leases_per_device_per_5_minutes": round(
            world.counts["leases"] / shape.devices * 300 / seconds, 3
        ),
        "errors": errors.total(),
        "error_kinds": dict(errors),
        "p99_ms": _percentile_ms(world.seconds["work"] + world.seconds["upload"], 0.99),
        "median_ms": {kind: _percentile_ms(times, 0.5) for kind, times in world.seconds.items()},
        "requests": {kind: len(times) for kind, times in world.seconds.items()},
        "jobs_left": cluster.rows("select count(*) from infra_job")[0][0],
        "site_cores": sum(cores.values()),
        "cores": {name: round(share, 3) for name, share in (cores | {"devices": own}).items()},
    }


async def _restart(cluster, devices, patience_seconds):
    """From the killing of all the site's processes until every device has had a new welcome."""
    killed_at = time.monotonic()
    for process in cluster.running.values():
        process.kill()
    gone_at = time.monotonic()
    for name in cluster.roles:
        cluster.launch(name)
    while time.monotonic() - killed_at < patience_seconds:
        await asyncio.sleep(0.25)
        if all(device.connected and device.welcomed_at > gone_at for device in devices):
            return round(max(device.welcomed_at for device in devices) - killed_at, 1)
    back = sum(device.connected for device in devices)
    print(f"Only {back:,} devices were back in {patience_seconds:.0f} s", file=sys.stderr)
    return None


def _processor_seconds(cluster, services):
    roots = {name: process.popen.pid for name, process in cluster.running.items()}
    roots |= {type(service).__name__.lower(): service.process.pid for service in services.all}
    seconds = dict.fromkeys(roots, 0.0)
    for name, pid in roots.items():
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                seconds[name] += sum(process.cpu_times()[:4])  # With children that have ended.
    return seconds | {"devices": time.process_time()}


def _percentile_ms(seconds, share):
    return round(1_000 * sorted(seconds)[math.ceil(share * len(seconds)) - 1]) if seconds else None

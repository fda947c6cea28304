"""When a device gives way, and what it takes, on stand-ins for the machine's sensors."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from barnraise.agent.folders import Slot
from barnraise.agent.limits import courtesy
from barnraise.agent.limits.energy import EnergyMeter
from barnraise.agent.limits.rations import Capacity, ration_for
from barnraise.agent.machine import capacity
from barnraise.agent.machine.cards import Card
from barnraise.agent.machine.keyboard import Keyboard
from barnraise.agent.machine.power import ProcessorEnergy
from barnraise.agent.machine.units import Unit, processor
from barnraise.agent.transfers.backoff import Backoff
from barnraise.protocol.preferences import Preferences
from barnraise.protocol.work import Hardware

GPU = Unit(
    device="cuda:0", uuid="1", hardware=Hardware(kind="cuda", description="G", memory_bytes=1)
)
OURS = 7


@pytest.fixture
def machine(monkeypatch):
    state = SimpleNamespace(battery=False, heat=50, idle=999, seconds=1e3, computing={}, joules=0)
    state.neighbours, state.memory, state.drawing = (0, False), 10**9, []
    driver = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByUUID": lambda uuid: uuid,
        "nvmlDeviceGetTemperature": lambda *_: 40,
        "nvmlDeviceGetTotalEnergyConsumption": lambda _: 1_000 * state.joules,
        **dict.fromkeys(
            ["nvmlDeviceGetComputeRunningProcesses", "nvmlDeviceGetProcessUtilization"],
            lambda *_: [
                SimpleNamespace(pid=pid, smUtil=busy, usedGpuMemory=state.memory)
                for pid, busy in state.computing.items()
            ],
        ),
        "nvmlDeviceGetGraphicsRunningProcesses": lambda _: [
            SimpleNamespace(pid=pid) for pid in state.drawing
        ],
    }
    for name, function in driver.items():
        monkeypatch.setattr(f"pynvml.{name}", function)
    monkeypatch.setattr(courtesy.power, "is_on_battery", lambda: state.battery)
    monkeypatch.setattr(courtesy.power, "celsius", lambda: state.heat)
    monkeypatch.setattr(
        courtesy, "Keyboard", lambda: SimpleNamespace(idle_seconds=lambda: state.idle)
    )
    monkeypatch.setattr(courtesy, "time", SimpleNamespace(monotonic=lambda: state.seconds))
    monkeypatch.setattr(courtesy, "neighbours_on", lambda unit: state.neighbours)
    return state


def asking(unit):
    senses = courtesy.Senses(unit, Card(unit.uuid))

    def reason(own=(OURS,), **settings):
        given = Preferences(**settings)
        return courtesy.reason_to_yield(given, senses.read(given, own), datetime.now(UTC)) or ""

    return reason


def test_the_battery_and_the_keyboard(machine):
    on_cpu, on_gpu = asking(processor()), asking(GPU)
    assert (on_cpu(), on_gpu()) == ("", "")
    machine.idle = 5
    assert (on_cpu(), on_gpu(at_keyboard="work")) == ("", "")
    assert "keyboard" in on_gpu() == on_cpu(at_keyboard="stop")
    machine.battery = True
    assert ("battery" in on_cpu(), on_cpu(on_battery=True)) == (True, "")


def test_a_hot_machine_cools_well_before_it_goes_on(machine):
    reason = asking(processor())
    for machine.heat, seconds, yields in [
        (96, 0, 1),
        (60, 9, 1),
        (90, 99, 1),
        (84, 0, 0),
        (94, 0, 0),
    ]:
        machine.seconds += seconds
        assert ("cooling" in reason()) == bool(yields)


def test_another_program_or_agent_gets_the_gpu(machine):
    reason, machine.computing = asking(GPU), {OURS: 99, 1: 2}
    assert not reason()
    for computing in ({OURS: 99, 1: 2, 2: 0}, {OURS: 50, 1: 50}):
        machine.computing = computing
        assert ("another program" in reason(), reason(share_gpu=True)) == (True, "")
        machine.computing = {1: 2}
        assert reason(own=())
        machine.seconds += 61
        assert not reason(own=())
    machine.computing = {OURS: 99}
    assert (reason(), reason(own=())) == ("", "")  # The driver has yet to notice its end.
    machine.computing = {4_000: 99}  # Ours, by the number that it has outside a container.
    assert not reason()
    machine.neighbours = (1, True)
    assert "another Barnraise agent" in reason()


@pytest.mark.parametrize(
    ("memory", "drawing"), [(None, []), (10**8, [2])], ids=["windows", "linux"]
)
def test_a_new_window_takes_the_gpu_only_by_keeping_it_busy(machine, memory, drawing):
    machine.memory, machine.drawing = memory, drawing
    reason, machine.computing = asking(GPU), {OURS: 99}
    assert not reason()
    machine.computing = {OURS: 99, 2: 1}
    assert not reason()
    machine.computing = {OURS: 50, 2: 50}
    assert "another program" in reason()


def test_devices_and_agents_divide_the_processors_and_the_memory(tmp_path):
    def ration(unit, devices=1, threads=None, others=0, **settings):
        shared = Capacity(
            processors=6, memory_limit_bytes=8 * 10**9, devices=devices, threads=threads
        )
        return ration_for(unit, Slot(tmp_path), Preferences(**settings), shared, others)

    cpu = processor()
    assert (ration(cpu).setup.threads, ration(cpu).shares.processors) == (3, None)
    assert ration(cpu, others=1).shares.processors == ration(cpu, cpu_percent=25).shares.processors
    assert ration(cpu, threads=5, others=1).shares.processors is None
    assert [ration(cpu, memory_gb=gb).allowance.memory_bytes for gb in (0, 2)] == [8e9, 2e9]
    card = ration(GPU, devices=2, gpu_percent=30, gpu_memory_gb=3)
    assert (card.shares.gpu, card.shares.memory_bytes, card.setup.memory_bytes) == (0.3, 4e9, 3e9)
    assert 0 < card.allowance.main_memory_bytes <= 4e9


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))


@pytest.mark.parametrize(
    ("listing", "files"),
    [
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000", "a/memory.max": 99}),
        (
            "3:cpu,cpuacct:/a\n2:memory:/a",
            {
                "cpu,cpuacct/a/cpu.cfs_quota_us": 50_000,
                "cpu,cpuacct/a/cpu.cfs_period_us": 100_000,
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "memory/a/memory.limit_in_bytes": 99,
                "memory/memory.limit_in_bytes": 2**63,
            },
        ),
    ],
)
def test_control_groups_of_both_versions(tmp_path, listing, files):
    assert capacity.memory_limit_bytes(tmp_path) is None
    write(tmp_path, {"proc/self/cgroup": listing})
    write(tmp_path / "sys/fs/cgroup", files)
    assert (capacity.processors(tmp_path), capacity.memory_limit_bytes(tmp_path)) == (0.5, 99)


def test_the_desktop_or_the_keys_tell_of_the_owner(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.users", list)
    monkeypatch.setenv("PATH", str(tmp_path))
    write(tmp_path, {"interrupts": "1: 10 i8042"})
    assert Keyboard(tmp_path / "interrupts").idle_seconds() is None
    write(tmp_path, {"gdbus": "#!/bin/sh\necho '(uint64 4200000,)'"})
    (tmp_path / "gdbus").chmod(0o755)
    assert (keyboard := Keyboard(tmp_path / "interrupts")).idle_seconds() == 4_200
    write(tmp_path, {"interrupts": "1: 11 i8042"})
    assert keyboard.idle_seconds() < 4_200


def test_energy_is_measured_where_there_is_a_counter_and_reported_once(machine, tmp_path):
    def used(meter):
        rows = meter.unreported()
        meter.note_reported(rows)
        return {row.measured: round(row.joules) for row in rows}

    meter = EnergyMeter("cuda", Card("1"), ProcessorEnergy(tmp_path))
    machine.joules = 300
    meter.sample(1, cpu_seconds=2, working_seconds=2)
    assert (used(meter), used(meter)) == ({True: 300, False: 16}, {})

    zone = {"name": "package-0", "energy_uj": 90_000_000, "max_energy_range_uj": 10**8}
    write(tmp_path / "intel-rapl:0", zone)
    meter = EnergyMeter("cpu", Card(""), ProcessorEnergy(tmp_path))
    write(tmp_path / "intel-rapl:0", {"energy_uj": 20_000_000})
    meter.sample(1, cpu_seconds=10**6, working_seconds=2)
    assert used(meter) == {True: 30}


def test_a_day_without_a_site_costs_few_tries_and_no_two_agents_keep_step():
    waits = [[backoff.next_seconds() for _ in range(600)] for backoff in (Backoff(), Backoff())]
    assert (sum(waits[0]) > 86_400, max(waits[0]) <= 300, waits[0] != waits[1]) == (True,) * 3

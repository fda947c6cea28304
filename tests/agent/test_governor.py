"""The governor and the search for neighbours, on a real process that only spins."""

import itertools
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from barnraise.agent.errors import OutOfMemoryError
from barnraise.agent.limits import governor
from barnraise.agent.machine.neighbours import neighbours_on
from barnraise.agent.orders import Setup
from barnraise.agent.trainer import CHILD_MODULE
from tests.e2e.processes import has_ended, wait_for

SPIN = [sys.executable, "-S", "-c", "while True: pass"]


@pytest.fixture
def governed(tmp_path):
    with subprocess.Popen(SPIN) as process:
        (log := tmp_path / "log").write_bytes(b"")
        causes = []
        trainer = SimpleNamespace(
            pid=process.pid, busy_with=1, replies=0, log=log, kill=causes.append
        )
        with closing(governor.Governor(trainer, SimpleNamespace(sample=print), int)) as watcher:
            yield watcher, psutil.Process(process.pid), causes
        process.kill()


@pytest.mark.parametrize("share", [{"processors": 0.01}, {"gpu": 0.01}])
def test_a_process_past_its_share_is_suspended_until_the_limit_is_lifted(governed, share):
    watcher, process, causes = governed
    watcher.shares = governor.Shares(**share)
    wait_for(lambda: process.status() == psutil.STATUS_STOPPED, "the suspension")
    watcher.shares = governor.Shares()
    wait_for(lambda: process.status() != psutil.STATUS_STOPPED, "its end")
    assert not causes


@pytest.mark.parametrize(
    ("training", "governing", "suspended"),
    [(0.08, 0.0, False), (0.08, 0.03, True), (0.04, 1.0, False)],
)
def test_governing_comes_out_of_the_share_but_takes_at_most_half(
    governed, monkeypatch, training, governing, suspended
):
    watcher, _, _ = governed
    watcher.close()  # Its thread's part is played below, on clocks that the test sets.
    clock = itertools.count(watcher._own_seconds + governing, governing)
    monkeypatch.setattr(governor, "time", SimpleNamespace(thread_time=lambda: next(clock)))
    monkeypatch.setattr(governor._Watched, "cpu_seconds_since", lambda _: training)
    watcher._tick(1.0, governor.Shares(processors=0.1))
    assert watcher._watched.suspended == suspended


def test_one_that_passes_its_memory_or_spins_in_silence_is_ended(governed, monkeypatch):
    watcher, _, causes = governed
    watcher.shares = governor.Shares(memory_bytes=1_000)
    assert isinstance(wait_for(lambda: causes, "its end")[0], OutOfMemoryError)
    watcher.shares = governor.Shares()
    monkeypatch.setattr(governor, "SILENT_SECONDS", 0.1)
    wait_for(lambda: "hung" in str(causes[-1]), "the hang")


def test_another_agents_process_is_seen_and_does_not_outlive_it_suspended(tmp_path):
    unit = tmp_path.name
    words = [*SPIN, CHILD_MODULE, Setup(threads=1, unit=unit).model_dump_json()]
    script = (
        "import signal, subprocess\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"  # The tests may run under nohup.
        f"subprocess.run({words!r}, process_group=0)"
    )
    assert neighbours_on(unit) == (0, False)
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True) as agent:
        try:
            wait_for(lambda: neighbours_on(unit) == (1, True), "the neighbour")
            (trainer,) = psutil.Process(agent.pid).children()
            trainer.suspend()
            wait_for(lambda: trainer.status() == psutil.STATUS_STOPPED, "the suspension")
        finally:
            agent.kill()
    wait_for(lambda: has_ended(trainer), "the orphan's end")

"""Two ranks under the real torchrun, as one device of a real site."""

import signal
import sys

import psutil
import pytest

from barnraise.agent.orders import Setup
from barnraise.agent.trainer import CHILD_MODULE
from tests.e2e.processes import has_ended, wait_for
from tests.e2e.volunteering import Rig
from tests.samples import write_recipe

pytestmark = pytest.mark.long

TORCHRUN = [sys.executable, "-m", "tests.e2e.torchrun", "--nproc-per-node=2", "-m", "barnraise"]


def training_processes(torchrun):
    family = torchrun.children(recursive=True)
    ranks = [p for p in family if not has_ended(p) and CHILD_MODULE in p.cmdline()]
    return sorted(ranks, key=lambda p: Setup.model_validate_json(p.cmdline()[-1]).place.rank)


def test_a_group_trains_pauses_loses_a_rank_and_hands_in_at_the_end(tmp_path):
    with Rig(tmp_path) as rig:
        options = {"method": {"lease_steps": 10, "overlap": False}, "trust": {"audits": False}}
        rig.client.submit(write_recipe(tmp_path, steps=10**7, **options))
        rig.slot = rig.folders.slot_here("group-cpu")
        rig.agent = rig.site.agent(
            rig.home, "--threads", 1, command=TORCHRUN, GLOO_SOCKET_IFNAME="lo"
        )
        rig.callback(rig.agent.popen.wait)
        rig.callback(rig.agent.popen.terminate)  # Killed, it would leave its ranks running.
        torchrun = psutil.Process(rig.agent.popen.pid)
        rig.agent.expect("round 1, ")
        [(hardware,)] = rig.site.rows("select hardware from accounts_device where hardware != ''")
        assert hardware.startswith("2 ranks on ")
        supervisors = torchrun.children()
        assert not [m for p in supervisors for m in p.memory_maps() if "libtorch" in m.path]
        sockets = [s for p in [torchrun, *torchrun.children(True)] for s in p.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

        ranks = training_processes(torchrun)
        assert len(ranks) == 2
        rig.set(paused=True)
        rig.says("you have paused it")
        assert all(map(has_ended, ranks))
        rig.set(paused=False)
        rig.carries_on(1)

        first, second = training_processes(torchrun)
        second.terminate()  # Which it ignores, as Slurm sends that to all.
        second.send_signal(signal.SIGSEGV)
        rig.agent.expect("Rank 1: The training process ended with status -11")
        assert has_ended(first)
        logged = len(rig.log)
        wait_for(lambda: "Took the first step" in rig.log[logged:], "the group to form again")

        ranks = training_processes(torchrun)
        for supervisor in reversed(supervisors):
            supervisor.terminate()
        assert rig.agent.popen.wait(120) == 0, rig.agent.output
        assert "Uploading the update" in rig.log[logged:]
        assert all(map(has_ended, ranks))
        rig.lost_nothing()

import threading
from types import SimpleNamespace

from barnraise.agent.limits.brake import Brake


def test_a_step_that_outlasts_a_heartbeat_is_ended_by_force():
    killed, brake = threading.Event(), Brake()
    brake.patience_seconds = 0
    with brake.watching(7):
        brake.halt(7, SimpleNamespace(kill=lambda cause: killed.set()))
        assert killed.wait(60)
    assert (brake.allows_lease(7), brake.allows_lease(8)) == (False, True)


def test_the_end_of_a_run_stops_its_lease_and_not_its_audits_and_a_heal_can_reopen_it():
    brake = Brake()
    brake.end_lease(7)
    assert (brake.allows_lease(7), brake.allows_inspection(7)) == (False, True)
    brake.release()
    assert brake.allows_lease(7)

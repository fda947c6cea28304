"""A replay earns credit, and passes an audit, only if it shows work of its own."""

import numpy as np
import pytest

from barnraise.codecs.frame import Frame, encode_frame
from barnraise.protocol.traces import TRACED_VALUES, split_rows, with_rows
from barnraise_web.audits.models import Audit, Verdict
from barnraise_web.credit.models import Award
from tests.factories import make_run
from tests.trust.cast import check_ledger, honest_devices, play


@pytest.fixture
def run(project):
    return make_run(project, steps=400, method={"lease_steps": 20})


def authors_frame(inspection):
    update = Audit.objects.get(inspections=inspection.id).update
    return Frame(body := update.run.store.read(update.hash), update.run.tensor_shapes), body


def copied(inspection, replay):
    return authors_frame(inspection)[1]


def disguised(inspection, replay):
    frame, _ = authors_frame(inspection)
    return encode_frame({name: 1.001 * t for name, t in frame.items()}, inspection.task.lease.codec)


def guessed(inspection, replay, first_row=None):
    """The trace is a straight line to the author's update."""
    trace, (frame, body) = inspection.task.trace, authors_frame(inspection)
    end = np.concatenate([frame[name].flatten()[at] for name, at in sorted(trace.places.items())])
    rows = np.outer(trace.steps, end / inspection.task.lease.steps).astype("<f4")
    rows[0] = rows[0] if first_row is None else first_row
    return with_rows(rows.tobytes(), body)


def begun(inspection, replay):
    """Only the first step is true, which is the one that the site always checks."""
    rows, _ = split_rows(replay, inspection.task.trace)
    return guessed(inspection, replay, np.frombuffer(rows, "<f4", TRACED_VALUES))


def not_finite(inspection, replay):
    return guessed(inspection, replay, np.nan)


def audit_credit(device):
    return Award.objects.filter(kind=Award.Kind.AUDIT, device=device.device, void=False).count()


@pytest.mark.parametrize("alter", [copied, disguised, guessed, not_finite])
def test_the_authors_update_is_no_replay(run, chance, alter):
    first, second = devices = honest_devices(2)
    chance(0.0)
    play(run, 1, devices)
    second.alter_replay = alter
    chance(1.0)
    play(run, 3, devices)
    audits = run.audits.filter(author=first.device)
    assert [(audit.finding, audit.refereed) for audit in audits] == [("sound", True)] * 3
    assert [audit.auditor for audit in audits] == [second.device, None, None], "it gets no more"
    assert (audit_credit(first), audit_credit(second)) == (3, 0)
    assert not Verdict.objects.exists(), "an older agent writes no trace either"
    check_ledger()


def test_a_recheck_convicts_an_auditor_that_took_only_the_first_step(run, chance):
    author, auditor = devices = honest_devices(2)
    chance(0.0)
    play(run, 1, devices)
    auditor.alter_replay = begun
    chance(1.0, recheck=1.0)
    play(run, 1, devices)
    verdict = Verdict.objects.get()
    assert (verdict.device, verdict.fraud, audit_credit(auditor)) == (auditor.device, True, 0)
    assert "did not take the steps" in verdict.reason
    assert run.audits.get(author=author.device).finding == "sound"
    check_ledger()


def test_a_replay_in_other_arithmetic_proves_its_work(run, chance):
    devices = honest_devices(2)
    chance(0.0)
    play(run, 1, devices)
    devices[0].replica._device.engine.mixed_precision = True
    chance(1.0, recheck=1.0)
    play(run, 2, devices)
    assert [audit_credit(device) for device in devices] == [2, 2]
    assert all(audit.evidence.trace_to_referee is not None for audit in run.audits.all())

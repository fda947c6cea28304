"""What the site does with an update, good or bad."""

from datetime import timedelta

import pytest
import torch
from django.utils import timezone

from barnraise.codecs.frame import Frame, FrameWriter, encode_frame
from barnraise.protocol.codecs import ROUNDED, USUAL
from barnraise_web.credit.models import Award, Balance
from barnraise_web.jobs.screening import screen
from barnraise_web.runs.models import Lease
from tests.factories import Volunteer, leaderboard, train_rounds, work_off
from tests.samples import STEP_TOKENS

pytestmark = pytest.mark.contract


def rewritten(change, codec=ROUNDED):
    return lambda frame, shapes: encode_frame(change(dict(Frame(frame, shapes))), codec)


def without_a_tensor(frame, shapes):
    writer = FrameWriter(shapes, ROUNDED)
    for name, tensor in list(Frame(frame, shapes).items())[1:]:
        writer.add(name, tensor)
    return writer.finish()


def one_tensor(change, name="lm_head.weight"):
    return rewritten(lambda tensors: tensors | {name: change(tensors[name])})


BAD_UPDATES = [
    ("truncated", lambda frame, _: frame[:-1]),
    ("truncated", lambda frame, _: b""),
    ("too_large", lambda frame, _: frame + b"\0"),
    ("too_large", rewritten(dict, USUAL["dense"])),
    ("malformed", rewritten(dict, USUAL["uniform"])),
    ("malformed", lambda frame, _: frame[:-1] + bytes([frame[-1] ^ 1])),
    ("wrong_shape", without_a_tensor),
    ("malformed", lambda frame, _: bytes(len(frame))),
    ("wrong_shape", one_tensor(lambda tensor: tensor.T)),
    ("not_finite", one_tensor(lambda tensor: tensor * torch.nan)),
    ("not_finite", one_tensor(lambda tensor: tensor + torch.inf)),
    ("norm_too_large", rewritten(lambda tensors: {n: 5 * t for n, t in tensors.items()})),
    ("norm_too_large", one_tensor(lambda tensor: 20 * tensor, "model.norm.weight")),
    ("norm_too_large", one_tensor(lambda tensor: 1e15 * tensor)),
]


@pytest.mark.parametrize(("code", "tamper"), BAD_UPDATES)
def test_a_bad_update_is_refused_with_a_reason_and_leaves_the_model_untouched(run, code, tamper):
    cheat = Volunteer()
    lease = cheat.take_lease()
    shapes = {name: tuple(shape) for name, shape in run.shapes.items()}
    response = cheat.hand_in(lease, tamper(cheat.updates[lease.id][0], shapes))
    work_off()

    refusal = cheat.receipt(lease)["refusal"] if response.status_code == 201 else response.json()
    assert refusal["code"] == code
    assert len(refusal["reason"]) > 20
    assert run.versions.count() == 1
    assert not Award.objects.exists()


def test_a_refused_update_does_not_hold_up_or_join_the_others_merge(run):
    honest, cheat = Volunteer(), Volunteer()
    good, bad = honest.take_lease(), cheat.take_lease()
    honest.hand_in(good)
    cheat.hand_in(bad, bytes(100))
    work_off()
    assert [(u.lease_id, u.weight) for u in run.updates.filter(state="merged")] == [(good.id, 1)]


@pytest.mark.parametrize(
    ("report", "code"),
    [
        ({"start": "0" * 64}, "wrong_start"),
        ({"steps": 99}, "invalid"),
        ({"steps": 0}, "invalid"),
        ({"loss": "nan"}, "invalid"),
        ({"seconds": -1}, "invalid"),
    ],
)
def test_a_false_report_is_refused_and_the_lease_stays_open(run, report, code):
    device = Volunteer()
    lease = device.take_lease()
    assert device.hand_in(lease, **report).json()["code"] == code
    assert device.hand_in(lease).status_code == 201


def test_an_update_counts_once_however_often_it_is_sent_or_screened(run):
    device = Volunteer()
    lease = device.take_lease()
    assert device.hand_in(lease).json()["state"] == "received"
    assert device.hand_in(lease).json()["code"] == "duplicate"
    work_off()
    screen(str(run.updates.get().pk))
    assert device.hand_in(lease).json()["code"] == "duplicate"
    replay = device.hand_in(device.take_lease(), device.updates[lease.id][0])
    assert replay.json()["code"] == "duplicate"
    assert (
        run.updates.count(),
        Award.objects.filter(kind="lease").count(),
        run.versions.count(),
    ) == (1, 1, 2)


def test_nobody_can_hand_in_for_anothers_lease(run):
    holder = Volunteer()
    lease = holder.take_lease()
    for thief in (Volunteer(), Volunteer(holder.owner)):
        thief.updates = holder.updates
        assert thief.hand_in(lease).json()["code"] == "not_your_lease"
    assert not run.updates.exists()


def test_an_expired_lease_is_refused(run):
    device = Volunteer()
    lease = device.take_lease()
    Lease.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    work_off()
    assert Lease.objects.get().state == "expired"
    assert device.hand_in(lease).status_code == 410


def test_fewer_steps_are_merged_and_credited_as_fewer(run):
    device = Volunteer()
    device.hand_in(device.take_lease(steps=3))
    work_off()
    run.refresh_from_db()
    assert run.tokens == 3 * STEP_TOKENS
    operations = 6 * run.plan.architecture.parameters * run.tokens
    assert Award.objects.get().millicredits == operations // 10**6


def test_the_leaderboard_is_the_ledgers_sums(run, steady_paces):
    devices = train_rounds(run, 1, [Volunteer(), Volunteer()])
    train_rounds(run, 2, devices[1:])
    for balance in Balance.objects.all():
        assert balance.millicredits == sum(e.millicredits for e in balance.entries.all())
    assert [s.handle for s in leaderboard()] == [d.owner.username for d in reversed(devices)]

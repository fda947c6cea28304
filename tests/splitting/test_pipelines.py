"""A pipeline's lease through the site: rounds, credit, audits and blame."""

import pytest

from barnraise.codecs.frame import Frame, encode_frame
from barnraise.coordination import audits
from barnraise.coordination.stage_memory import StageLoad
from barnraise_web.accounts import presence
from barnraise_web.audits.models import Verdict
from barnraise_web.credit.models import Award
from barnraise_web.credit.services import worth_of
from barnraise_web.credit.shares import shares_in
from barnraise_web.runs.selectors.lineage import Lineage
from barnraise_web.runs.selectors.overview import status_of
from barnraise_web.runs.services import oversight
from tests.e2e.splitting import memory_for_half
from tests.factories import make_run, make_user, work_off
from tests.splitting.cast import pipeline_round, settle_in
from tests.trust.cast import check_ledger


@pytest.fixture
def pipeline(run, small, monkeypatch):
    monkeypatch.setattr(audits, "audit_chance", lambda record: 1.0)
    return small(3, memory_for_half(StageLoad.training(run.plan)))


@pytest.mark.contract
def test_a_pipeline_downloads_its_stages_shares_credit_and_waits_when_a_stage_is_empty(
    run, pipeline, client
):
    assert "more devices than the 1 device" in settle_in(pipeline[:1])[0].reason
    for _ in range(2):
        lease = pipeline_round(pipeline)
    run.refresh_from_db()
    assert (run.head.number, run.head.steps) == (2, 6)
    assert set(run.audits.values_list("finding", flat=True)) == {"sound"}
    assert all(0 < device.fetched_bytes < 0.65 * run.head.weights_size for device in pipeline)
    awards = Award.objects.filter(lease=lease.id, kind="lease")
    assert {award.device_id for award in awards} == {each.device.pk for each in pipeline}
    assert -3 < sum(award.millicredits for award in awards) - worth_of(run.updates.last()) <= 0
    assert len(shares_in([run.head]).people) == 3
    assert "cannot do without it" not in client.get(run.get_absolute_url()).text

    last = run.placements.filter(stage=0).count() == 1
    for placement in run.placements.filter(stage=int(last)):
        presence.depart(placement.device)
    (left,) = [each for each in pipeline if each.device.placement.stage != int(last)]
    assert "has no device" in settle_in([left])[0].reason
    assert "has no device" in status_of(run)
    assert "No device" in client.get(run.get_absolute_url()).text


@pytest.mark.parametrize("cheating", ["gradients", "update", "and no dossier"])
@pytest.mark.long
def test_signed_envelopes_show_who_spoilt_a_lease_and_it_is_healed_whole(run, pipeline, cheating):
    pipeline_round(pipeline)
    settle_in(pipeline)
    cheats, alter = [], None
    if cheating == "update":

        def alter(conductor, lease):
            cheats.append(conductor)
            honest = Frame(conductor.updates[lease.id][0], run.tensor_shapes)
            return encode_frame({name: -tensor for name, tensor in honest.items()}, lease.codec)
    else:
        cheats.append(max(pipeline, key=lambda each: each.device.placement.stage))
        cheats[0].station._held.stage.model.model.norm.register_forward_hook(lambda *a: -a[2])
        cheats[0].keeps_envelopes = cheating == "gradients"
    spoilt = run.updates.get(lease=pipeline_round(pipeline, alter).id)
    assert {type(device.ask()).__name__ for device in pipeline} == {"Summons"}
    work_off()

    verdict = Verdict.objects.get()
    assert (verdict.device, verdict.fraud) == (cheats[0].device, cheats[0].keeps_envelopes)
    void = Award.objects.filter(lease=spoilt.lease_id, kind="lease", void=True)
    assert [award.device for award in void] == [cheats[0].device]
    run.refresh_from_db()
    assert str(spoilt.pk) in Lineage(run).removed
    check_ledger()


def test_a_pipeline_keeps_its_lease_until_its_own_run_is_stopped(run, pipeline):
    operator = make_user(is_staff=True)
    oversight.stop(operator, make_run(run.project), "Another matter.")
    [lease] = {posting.lease.id for posting in settle_in(pipeline)}
    assert {device.ask().lease.id for device in pipeline} == {lease}
    oversight.stop(operator, run, "A complaint.")
    assert all(device.ask().idle for device in pipeline)

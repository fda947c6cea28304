"""This module serves the routes by which devices hand in inspections, and leases are challenged."""

from uuid import UUID

from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.coordination.credit import MILLICREDITS
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Blob
from barnraise.protocol.resources import ChallengeInfo, SettledLease
from barnraise.protocol.work import Delivery, Measures, Thanks
from barnraise_web.accounts.models import User
from barnraise_web.api import access
from barnraise_web.api.bodies import BYTES, answer, body_as, described
from barnraise_web.api.devices import delivered
from barnraise_web.audits.selectors import is_insider, replay_of, run_for_account, tolerance_of
from barnraise_web.audits.services import challenges, inspections
from barnraise_web.infra.links import absolute_url
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.shards import is_closed_to, lend_for_replay


class InspectionReplay(APIView):
    @described("hand_in_replay", Thanks, body=BYTES, query=Delivery)
    def put(self, request: Request, errand_id: UUID) -> Response:
        """Hand in a replay's update. Only the first one counts."""
        inspection = inspections.own_inspection(access.device(request), errand_id)
        with delivered(request) as content:
            inspections.receive_replay(inspection, *content)
        return answer(Thanks(inspection=errand_id))


class InspectionMeasures(APIView):
    @described("hand_in_measures", Thanks, body=Measures)
    def post(self, request: Request, errand_id: UUID) -> Response:
        """Hand in a checkpoint's evaluation. Only the first one counts."""
        inspection = inspections.own_inspection(access.device(request), errand_id)
        inspections.receive_measures(inspection, body_as(Measures, request))
        return answer(Thanks(inspection=errand_id))


class RunLease(APIView):
    @described("get_settled_lease", SettledLease)
    def get(self, request: Request, run_id: int, lease_id: UUID) -> Response:
        """Get a settled lease and its update, so that you can replay it.

        Any account that could help the run may ask.
        """
        account, run = _as_insider(request, run_id)
        if is_closed_to(run, account.pk):
            raise RefusedError(
                Code.FORBIDDEN, "The run was cancelled, so only members read its data."
            )
        update = challenges.open_to_challenge(run, lease_id)
        if update.lease.edition != run.edition:
            raise RefusedError(
                Code.WRONG_STATE, "That lease's shards hold text that was withdrawn."
            )
        settled = SettledLease(
            id=str(lease_id),
            account=update.lease.device.owner.shown_as,
            run=run.brief,
            replay=replay_of(update, "exact"),
            update=Blob(hash=update.hash, size=update.size),
            tolerance=tolerance_of(run),
            deposit=challenges.deposit_for(update) / MILLICREDITS,
        )
        lend_for_replay(run, account, settled.replay)
        return answer(settled)


class LeaseChallenge(APIView):
    @described("challenge_lease", ChallengeInfo, status=201)
    def post(self, request: Request, run_id: int, lease_id: UUID) -> Response:
        """Challenge a lease, by staking a deposit that its update is false. A referee decides."""
        account, run = _as_insider(request, run_id)
        audit = challenges.challenge(account, run.pk, lease_id)
        info = ChallengeInfo(
            audit=audit.pk,
            deposit=challenges.deposit_for(audit.update) / MILLICREDITS,
            url=absolute_url(request, f"{run.get_absolute_url()}trust/"),
        )
        return answer(info, 201)


def _as_insider(request: Request, run_id: int) -> tuple[User, Run]:
    account = access.volunteer(request)
    run = run_for_account(run_id, request.user, account)
    if not is_insider(run, request.user, account):
        raise RefusedError(Code.FORBIDDEN, "Only accounts that may help this run can audit it.")
    return account, run

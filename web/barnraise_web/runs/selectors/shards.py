"""This module says which training shards may leave the site, and for whom.

The shards are the owner's data.
"""

from uuid import UUID

from django.core.cache import cache
from django.db.models import QuerySet

from barnraise.protocol import work
from barnraise.protocol.messages import Blob
from barnraise.protocol.resources import RunState
from barnraise_web.accounts.models import Device, User
from barnraise_web.infra.prepared import prepared
from barnraise_web.projects.selectors import Visitor, can_manage, projects_of
from barnraise_web.runs.models import Lease, Run, Shard

_REPLAY_SECONDS = 86_400


def readable_shard(
    run: Run, blob_hash: str, visitor: Visitor, account: User, device: Device | None
) -> Blob | None:
    """Return the training shard that has this hash, or None if the account may not read it.

    The account must be one that may help the run. Only the project's editors can read every shard.
    """
    shard = next(iter(_shard(run.pk, run.edition, blob_hash)), None)
    if not shard or is_closed_to(run, account.pk):
        return None
    allowed = (
        (device and _is_leased(run, device, shard.blob))
        or cache.get(_replay_key(run, account, shard.blob))
        or can_manage(visitor, run.project)
    )
    return shard.blob if allowed else None


def is_closed_to(run: Run, account_id: int) -> bool:
    """Return whether the run's data is closed to the account.

    Cancelling a run takes its data back from all but the project's members.
    """
    is_cancelled = run.state == RunState.CANCELLED
    return is_cancelled and not projects_of(account_id).filter(pk=run.project_id).exists()


def lend_for_replay(run: Run, account: User, replay: work.Replay) -> None:
    """Let an account that checks someone's settled lease read the shards that it names."""
    cache.set_many(
        {_replay_key(run, account, s): True for s in _named(replay.lease)}, _REPLAY_SECONDS
    )


def _is_leased(run: Run, device: Device, shard: Blob) -> bool:
    """Return whether the device's latest lease names the shard.

    That lease counts even once it is handed in, since its head start is read later.
    """
    latest = (lease for find in (_own_lease, _shared_lease) for lease in find(run.pk, device.pk))
    return any(shard in _named(lease.terms) for lease in latest)


@prepared
def _shard(run_id: int, edition: int, blob_hash: str) -> QuerySet[Shard]:
    """Return the training shard that has this hash. It may be of any deal, for replays."""
    return Shard.objects.filter(run=run_id, held_out=False, edition=edition, hash=blob_hash)[:1]


@prepared
def _own_lease(run_id: int, device_id: UUID) -> QuerySet[Lease]:
    return _latest(run=run_id, device=device_id)


@prepared
def _shared_lease(run_id: int, device_id: UUID) -> QuerySet[Lease]:
    return _latest(run=run_id, hands__device=device_id)


def _latest(**which: object) -> QuerySet[Lease]:
    return Lease.objects.filter(**which).order_by("-issued_at").only("terms_data")[:1]


def _named(lease: work.Lease) -> set[Blob]:
    stretches = filter(None, (lease, lease.head_start, lease.next_head_start))
    return {shard for stretch in stretches for shard in stretch.shards}


def _replay_key(run: Run, account: User, shard: Blob) -> str:
    return f"replaying:{run.pk}:{account.pk}:{shard.hash}"

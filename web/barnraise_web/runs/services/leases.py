"""This module takes leases back, and finds the lease for which a device hands an update in."""

from uuid import UUID

from django.db.models import QuerySet

from barnraise.coordination.states import LeaseState
from barnraise.engine.events import GaveBack
from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import Device
from barnraise_web.accounts.tokens import linked_devices
from barnraise_web.infra.prepared import prepared
from barnraise_web.runs.engine.live import apply
from barnraise_web.runs.models import Lease
from barnraise_web.runs.services.locking import locked
from barnraise_web.runs.splitting.leases import step_down


@prepared
def lease_with_its_holder(lease_id: UUID, token_hash: str) -> QuerySet[Lease]:
    """Find a lease along with its device, if that is the linked device that has this token."""
    own = linked_devices().filter(token_hash=token_hash)
    leases = Lease.objects.filter(pk=lease_id, device__in=own).select_related(
        "run", "device__owner"
    )
    return leases.defer("run__recipe", "run__plan_data", "run__shapes", "run__hidden_matrices")


def own_lease(device: Device, lease_id: UUID, known: Lease | None = None) -> Lease:
    lease = known or Lease.objects.select_related("run").filter(pk=lease_id).first()
    if not lease:
        raise RefusedError(Code.NOT_FOUND, "There is no such lease.")
    if lease.device_id != device.pk and not lease.hands.filter(device=device).exists():
        raise RefusedError(Code.NOT_YOUR_LEASE, "That lease belongs to another device.")
    return lease


def release_lease(device: Device) -> None:
    """Take back the device's lease, if it has one."""
    for lease in device.leases.filter(state=LeaseState.ISSUED):
        with locked(lease.run_id) as run:
            if lease.pipeline_data:
                step_down(run.leases.get(pk=lease.pk), device)
            else:
                apply(run, GaveBack(str(device.pk)))

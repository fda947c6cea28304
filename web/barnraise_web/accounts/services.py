"""This module makes, names and revokes tokens and devices."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import MAX_DEVICES, Device, Token, User
from barnraise_web.accounts.tokens import hash_token, new_token
from barnraise_web.infra import events

MAX_TOKENS = 100


def create_token(
    owner: User,
    kind: Token.Kind,
    name: str,
    scope: Token.Scope = Token.Scope.ADMIN,
    days: int | None = None,
) -> str:
    """Make a token and return it. It cannot be shown again, and with no `days` it never expires."""
    token, token_hash = new_token()
    store_token(owner, kind, name, token_hash, scope, days)
    return token


def store_token(
    owner: User,
    kind: Token.Kind,
    name: str,
    token_hash: str,
    scope: Token.Scope = Token.Scope.ADMIN,
    days: int | None = None,
) -> Token:
    _check_room(owner.tokens.count(), MAX_TOKENS, "tokens")
    expires_at = timezone.now() + timedelta(days=days) if days else None
    return owner.tokens.create(
        kind=kind, name=name, token_hash=token_hash, scope=scope, expires_at=expires_at
    )


def store_device(owner: User, name: str, token_hash: str) -> Device:
    _check_room(owner.devices.filter(revoked_at=None).count(), MAX_DEVICES, "devices")
    device = owner.devices.create(name=name, token_hash=token_hash)
    events.changed(events.account_group(owner.pk))
    return device


def linked_device(token: str | None) -> Device | None:
    """Return the agent's device that has this token, or None if there is none or it was revoked."""
    agents = Device.objects.filter(revoked_at=None, browser="")
    return agents.filter(token_hash=hash_token(token)).first() if token else None


@transaction.atomic
def link_device(owner: User, name: str, token_hash: str, held: Device | None) -> Device:
    """Link a machine to the owner, and return its device.

    A machine that is the owner's already stays the device `held`, with the token that it has, since
    agents that share its home folder may be working with that token. If `held` is someone else's or
    unconfirmed, it is revoked and replaced.
    """
    if not held or held.revoked_at:
        return store_device(owner, name, token_hash)
    if held.owner_id != owner.pk or held.unconfirmed:
        revoke_device(held)
        return store_device(owner, name, token_hash)
    # A GPU that was revoked alone is told to link again, and then needs its slot back.
    held.siblings.exclude(revoked_at=None).update(slot="")
    rename_device(held, name)
    return held


def revoke_token(token: Token) -> None:
    """Delete the token. Devices that were linked with it keep their own tokens."""
    token.delete()


def confirm_devices(owner: User) -> None:
    """Record that the owner's unrevoked devices are still theirs, after a restore from a backup."""
    owner.devices.update(unconfirmed=False)
    events.changed(events.account_group(owner.pk))


def rename_device(device: Device, name: str) -> None:
    Device.objects.filter(pk=device.pk).update(name=name)
    events.changed(events.account_group(device.owner_id))


@transaction.atomic
def revoke_device(device: Device) -> None:
    """Revoke the device, together with the devices that share its token."""
    now, ids = timezone.now(), [device.pk, *device.siblings.values_list("pk", flat=True)]
    Device.objects.filter(pk__in=ids, revoked_at=None).update(revoked_at=now, present_until=now)
    for device_id in ids:
        events.expel(device_id)
    events.changed(events.account_group(device.owner_id))


def _check_room(count: int, limit: int, things: str) -> None:
    if count >= limit:
        raise RefusedError(
            Code.TOO_LARGE, f"An account can have {limit:,} {things}. Revoke one first."
        )

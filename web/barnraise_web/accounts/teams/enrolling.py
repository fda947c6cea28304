"""This module links machines by a token, which can also put them in a team."""

from django.db import transaction

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.linking import NewDevice
from barnraise_web.accounts import services as accounts
from barnraise_web.accounts.models import Device, Token, User
from barnraise_web.accounts.teams.models import Enrolment, Team
from barnraise_web.accounts.teams.selectors import linked_by, require_teammate
from barnraise_web.accounts.tokens import new_token


@transaction.atomic
def create_token(user: User, team: Team, name: str, days: int | None) -> str:
    """Make and return a link token that enrols machines in the team. It cannot be shown again."""
    require_teammate(user, team)
    token, token_hash = new_token()
    team.tokens.create(
        token=accounts.store_token(user, Token.Kind.LINK, name, token_hash, days=days)
    )
    return token


@transaction.atomic
def enrol(token: Token, machine: NewDevice) -> str:
    """Link a machine to the token's owner, and return the device's own token."""
    if not _hold(token):
        raise RefusedError(Code.UNAUTHENTICATED, "This token was revoked. Ask for another.")
    device_token, token_hash = new_token()
    held = accounts.linked_device(machine.held)
    device = accounts.link_device(token.owner, machine.name, token_hash, held)
    team = Team.objects.filter(tokens__token=token).first()
    Enrolment.objects.update_or_create(device=device, defaults={"token": token, "team": team})
    return machine.held if machine.held and device == held else device_token


@transaction.atomic
def revoke(token: Token, with_machines: bool) -> list[Device]:
    """Revoke the token, and return the devices that were revoked with it.

    With `with_machines`, those are the machines that it linked, and the devices that share their
    tokens.
    """
    _hold(token)
    devices = list(linked_by(token)) if with_machines else []
    devices += Device.objects.filter(link__in=devices, revoked_at=None)
    for device in devices:
        accounts.revoke_device(device)
    accounts.revoke_token(token)
    return devices


def _hold(token: Token) -> bool:
    """Lock the token's row, and return whether it still exists.

    The lock keeps a new machine from slipping in while the token's machines are being revoked.
    """
    return bool(Token.objects.select_for_update().filter(pk=token.pk))

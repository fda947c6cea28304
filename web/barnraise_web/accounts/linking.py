"""This module links a terminal to an account with a short code.

The terminal gets its token at the start, and confirming the code is what makes the token work. So
the site never stores a token, and no lost answer can lose one.
"""

import secrets
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.linking import LinkStart, LinkStatus
from barnraise_web.accounts import services
from barnraise_web.accounts.models import Device, LinkRequest, Token, User
from barnraise_web.accounts.tokens import bearer_of, hash_token, new_token
from barnraise_web.infra.rates import Rate

LIFETIME = timedelta(minutes=15)
STARTS = Rate("link requests", 4 * settings.CROWD, 600)
GUESSES_BY_ACCOUNT = Rate("wrong codes", 30, 600)
GUESSES_BY_ADDRESS = Rate("wrong codes from this address", settings.CROWD, 600)
_ALPHABET = "BCDFGHJKLMNPQRSTVWXZ"  # No vowels, so no words, and nothing like a digit.


def start_link(start: LinkStart, address: str) -> tuple[LinkRequest, str]:
    STARTS.spend(address)
    LinkRequest.objects.filter(expires_at__lte=timezone.now()).delete()
    token, token_hash = new_token()
    request = LinkRequest.objects.create(
        code=_written("".join(secrets.choice(_ALPHABET) for _ in range(8))),
        purpose=start.purpose,
        name=start.name,
        token_hash=token_hash,
        held=services.linked_device(start.held),
        expires_at=timezone.now() + LIFETIME,
    )
    return request, token


def status_of(token: str) -> LinkStatus:
    if request := _unexpired().filter(token_hash=hash_token(token)).first():
        if request.state == LinkRequest.State.CANCELLED:
            raise RefusedError(
                Code.EXPIRED,
                "The code was cancelled on the site. Run the command again for a new one.",
            )
        kept = request.state == LinkRequest.State.KEPT
        return LinkStatus(confirmed=kept, kept=kept)
    if bearer_of(f"Bearer {token}"):
        return LinkStatus(confirmed=True)
    raise RefusedError(Code.EXPIRED, "The code has expired. Run the command again for a new one.")


def find_link(user: User, code: str, address: str) -> LinkRequest:
    """Return the waiting request that has this code, whatever its case and punctuation.

    Only wrong guesses count against the rate limits.
    """
    GUESSES_BY_ACCOUNT.spend(user.pk)
    GUESSES_BY_ADDRESS.spend(address)
    written = _written("".join(filter(str.isalnum, code.upper())))
    if request := _unexpired().filter(code=written, state=LinkRequest.State.WAITING).first():
        GUESSES_BY_ACCOUNT.refund(user.pk)
        GUESSES_BY_ADDRESS.refund(address)
        return request
    raise RefusedError(
        Code.NOT_FOUND,
        "No terminal is waiting with that code. Check it, or run the command again for a new one.",
    )


@transaction.atomic
def confirm_link(user: User, code: str, address: str) -> Device | Token:
    request = find_link(user, code, address)
    linked: Device | Token
    if request.purpose == LinkRequest.Purpose.DEVICE:
        linked = services.link_device(user, request.name, request.token_hash, request.held)
    else:
        linked = services.store_token(user, Token.Kind.API, request.name, request.token_hash)
    if linked == request.held:
        _end(request, LinkRequest.State.KEPT)
    else:
        request.delete()
    return linked


def cancel_link(user: User, code: str, address: str) -> None:
    _end(find_link(user, code, address), LinkRequest.State.CANCELLED)


def _end(request: LinkRequest, state: LinkRequest.State) -> None:
    """Give the request its final state.

    The row stays until it expires, so that its terminal can be told the outcome.
    """
    LinkRequest.objects.filter(pk=request.pk).update(state=state)


def _unexpired() -> QuerySet[LinkRequest]:
    return LinkRequest.objects.filter(expires_at__gt=timezone.now())


def _written(letters: str) -> str:
    return f"{letters[:4]}-{letters[4:]}"

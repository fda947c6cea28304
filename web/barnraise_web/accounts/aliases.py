"""This module hides a volunteer's name behind an alias.

Code that names a volunteer uses `shown_as`, and never stores that name.
"""

import secrets

from django.utils.crypto import salted_hmac

from barnraise_web.accounts.models import Device, User
from barnraise_web.infra.rates import Rate

_ALPHABET = "BCDFGHJKMNPQRSTVWXZ23456789"
_SWITCHES = Rate("changes of name", 10, 86_400)


def set_hidden(user: User, hidden: bool) -> None:
    """Hide the user's name behind an alias, or show it again.

    Each hiding gets a new alias, since showing the name gave the last one away.
    """
    if hidden != bool(user.alias):
        _SWITCHES.spend(user.pk)
        user.alias = new_label("Volunteer") if hidden else ""
        user.save(update_fields=["alias"])
        user.refresh_from_db(fields=["shown_as"])


def new_label(word: str) -> str:
    """Return an unused label, made of the word, a space and six random characters.

    No username has a space, so nobody can sign up under the label.
    """
    while True:
        label = f"{word} {''.join(secrets.choice(_ALPHABET) for _ in range(6))}"
        if not User.objects.filter(shown_as=label).union(User.objects.filter(username=label)):
            return label


def shown_id(device: Device) -> str:
    """Return the id to show for a device, which is a stand-in while its owner's name is hidden.

    The real id could give the owner away: a referee's is on its project's pages, beside its owner's
    name.
    """
    if not (alias := device.owner.alias):
        return str(device.pk)
    return salted_hmac("devices", f"{alias} {device.pk}", algorithm="sha256").hexdigest()[:32]


def shown_name(device: Device) -> str:
    return f"device-{shown_id(device)[:4]}" if device.owner.alias else device.name

"""This module takes a person's names out of the logs, whose entries are sentences."""

import re

from allauth.account.models import EmailAddress
from django.contrib.admin.models import LogEntry
from django.contrib.contenttypes.models import ContentType
from django.db.models import Q, QuerySet

from barnraise_web.accounts.models import Device, User
from barnraise_web.projects.models import Action

_REFEREE = " as the project's own device."


def scrub_logs(account: User) -> None:
    """Remove the account's username, addresses and device names from the logs.

    A username can be any word, so it is replaced only where a sentence has a place for a name.
    """
    entries = Action.objects.filter(run_number=None)
    confirmed = EmailAddress.objects.filter(user=account, verified=True)
    names = {account.username, *confirmed.values_list("email", flat=True)}
    for text in entries.filter(actor=account).values_list("text", flat=True):
        names.update(re.findall(r"^Joined as \w+, by the invitation of .+, sent to (.+)\.$", text))
    for name in names:
        before, after = "^Invited |^Removed | of |, sent to ", r" as | from | was |, sent to |\.$"
        pattern = f"({before}){re.escape(name)}({after})"
        _rewrite(entries.filter(text__contains=name), pattern, r"\1a deleted account\2")

    devices, naming = account.devices.all(), entries.filter(text__endswith=_REFEREE)
    own = Q(actor=account)
    for name in naming.exclude(own).values_list("text", flat=True).distinct():
        if devices.filter(name=name.removeprefix("Stopped naming ").removesuffix(_REFEREE)):
            own |= Q(text=name)
    _rewrite(naming.filter(own), rf"^(Named|Stopped naming) .+({_REFEREE})$", r"\1 a device\2")

    for model, keys in ((User, [account.pk]), (Device, devices.values_list("pk", flat=True))):
        LogEntry.objects.filter(
            content_type=ContentType.objects.get_for_model(model), object_id__in=[*map(str, keys)]
        ).update(object_repr="deleted")


def _rewrite(entries: QuerySet[Action], pattern: str, replacement: str) -> None:
    for key, text in list(entries.values_list("pk", "text")):
        if (scrubbed := re.sub(pattern, replacement, text)) != text:
            Action.objects.filter(pk=key).update(text=scrubbed)

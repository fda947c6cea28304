from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import transaction

from barnraise.protocol.errors import RefusedError
from barnraise_web.accounts import joining


class Command(BaseCommand):
    help = "Let people sign up. Each one's link is printed, and mailed to them."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("addresses", nargs="+")

    @transaction.atomic
    def handle(self, addresses: list[str], **options: Any) -> str:
        if not settings.PUBLIC_URL:
            raise CommandError("Set BARNRAISE_PUBLIC_URL, with which the links begin.")
        lines = []
        for email in addresses:
            try:
                _, link = joining.invite(email, settings.PUBLIC_URL)
            except RefusedError as refusal:
                raise CommandError(f"{email}: {refusal.reason} Nobody was invited.") from None
            lines.append(f"{email} {link}")
        return "\n".join(lines)

from typing import Any

from django.core.management.base import BaseCommand

from barnraise_web.infra import identity


class Command(BaseCommand):
    help = "Make the secret key that this command runs with the site's, in place of the old one."

    def handle(self, *args: Any, **options: Any) -> None:
        identity.accept_key()
        self.stdout.write("This key is now the site's. Start every process with it.")

"""A browser, with its cookies."""

from django.test import Client

from barnraise_web.accounts.tokens import bearer_of
from tests.factories import PASSWORD


class Browser(Client):
    token = None

    def ask_for_token(self, **options):
        return self.post("/contribute/device/", **options)

    def contribute(self):
        """Presses the button, and returns the tab's device."""
        self.token = self.ask_for_token().json()["token"]
        return self.device

    @property
    def device(self):
        """While its token works."""
        return bearer_of(f"Bearer {self.token}")

    def sign_in(self, name):
        return self.post("/accounts/login/", {"login": name, "password": PASSWORD}, follow=True)

    def sign_up(self, name, password=PASSWORD):
        fields = {"username": name, "email": f"{name}@example.org", "password1": password}
        return self.post("/accounts/signup/", fields)

"""Django's test client, used as a person uses a browser: by what the HTML offers."""

from dataclasses import dataclass, field
from functools import cached_property
from html.parser import HTMLParser
from urllib.parse import urldefrag, urlencode, urljoin, urlsplit

from django.test import Client

ORIGIN = "http://testserver"
_TICKED = ("checkbox", "radio")


@dataclass
class Element:
    tag: str
    attributes: dict
    form: "Element | None" = None
    text: str = ""
    options: list = field(default_factory=list)

    def get(self, name, default=None):
        return self.attributes.get(name, default)

    def has(self, name):
        return name in self.attributes

    @property
    def kind(self):
        return self.get("type", "submit" if self.tag == "button" else self.tag)

    @property
    def values(self):
        """What a browser would send for it, untouched."""
        if self.tag == "select":
            chosen = [option for option in self.options if option.has("selected")]
            usual = [] if self.has("multiple") else self.options[:1]
            return [option.get("value") for option in chosen or usual]
        if self.kind in _TICKED:
            return [self.get("value", "on")] * self.has("checked")
        if self.tag == "textarea":
            return [self.text.removeprefix("\n")]
        return [self.get("value", "")]


class _Reader(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self._open = [], {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        if tag in ("a", "form", "button", "input", "select", "option", "textarea"):
            given = {name: value or "" for name, value in attributes}
            element = self._open[tag] = Element(tag, given, self._open.get("form"))
            (
                self._open["select"].options
                if tag == "option" and "select" in self._open
                else self.elements
            ).append(element)

    def handle_endtag(self, tag):
        self._open.pop(tag, None)

    def handle_data(self, data):
        for tag in self._open.keys() & {"a", "button", "textarea"}:
            self._open[tag].text += data


class Page:
    """The answer at the end of any redirects."""

    def __init__(self, visitor, url, response, was_redirected):
        self.visitor, self.url, self.response = visitor, url, response
        self.status, self.path = response.status_code, urlsplit(url).path
        self.was_redirected = was_redirected
        self.text = response.text if "html" in response.get("Content-Type", "") else ""

    @cached_property
    def _elements(self):
        elements = _Reader(self.text).elements
        forms = {each.get("id"): each for each in elements if each.tag == "form"}
        for each in elements:
            each.form = forms[each.get("form")] if each.has("form") else each.form
        return [each for each in elements if not each.has("disabled")]

    @property
    def links(self):
        """The address of each that stays on the site, with its words."""
        anchors = [each for each in self._elements if each.tag == "a" and each.has("href")]
        found = {self._address(each.get("href")): each.text.strip() for each in anchors}
        return {url: words for url, words in found.items() if url.startswith(ORIGIN)}

    @property
    def buttons(self):
        """Those that post a form."""
        submitting = [each for each in self._elements if each.kind == "submit" and each.form]
        return [each for each in submitting if each.form.get("method", "").lower() == "post"]

    def button(self, words):
        return next(each for each in self.buttons if each.text.strip() == words)

    def action(self, button):
        return self._address(button.get("formaction") or button.form.get("action", ""))

    def controls(self, button):
        own = [each for each in self._elements if each.form is button.form and each.get("name")]
        return [each for each in own if each.kind not in ("submit", "button", "file", "a")]

    def values(self, button):
        values = {}
        for control in self.controls(button):
            values.setdefault(control.get("name"), []).extend(control.values)
        return values

    def press(self, button, /, **typed):
        button = self.button(button) if isinstance(button, str) else button
        own = {button.get("name"): button.get("value", "")} if button.get("name") else {}
        return self.visitor.send(self.action(button), self.values(button) | typed | own, self.url)

    def reload(self):
        assert self.response.request["REQUEST_METHOD"] == "GET", "it would be posted again"
        return self.visitor.open(self.url)

    def _address(self, link):
        return urldefrag(urljoin(self.url, link)).url


class Visitor:
    """It is held to CSRF tokens, and says where it comes from, as a browser does."""

    def __init__(self, account=None, follows=True):
        self.follows = follows
        self.client = Client(enforce_csrf_checks=True)
        if account:
            self.client.force_login(account)

    def open(self, url):
        url = urljoin(ORIGIN, url)
        return self._follow(url, self.client.get(url))

    def send(self, url, values, referer):
        body, headers = urlencode(values, doseq=True), {"Origin": ORIGIN, "Referer": referer}
        kind = "application/x-www-form-urlencoded"
        return self._follow(url, self.client.post(url, body, kind, headers=headers))

    def _follow(self, url, response):
        for hops in range(10):
            if "Location" not in response or not self.follows:
                return Page(self, url, response, hops > 0)
            url = urldefrag(urljoin(url, response["Location"])).url
            response = self.client.get(url)
        raise AssertionError(f"{url} redirects for ever")

"""Walks over all pages. They find links, forms and buttons by themselves, so none is left out."""

import copy
from contextlib import contextmanager
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import pytest
from allauth.account.models import EmailAddress
from django import forms
from django.contrib.sessions.models import Session
from django.core.cache import cache
from django.db import transaction
from django.urls import Resolver404, resolve

from barnraise.protocol.recipe import parse_recipe
from barnraise_web.accounts.models import User
from barnraise_web.credit import spending
from barnraise_web.inference.serving import offering
from barnraise_web.projects.models import Project
from barnraise_web.runs.models import Run
from barnraise_web.runs.services import creating, lifecycle, oversight
from tests import factories
from tests.experts.test_paths import make_mixture
from tests.pages.test_access import ANSWERS, address
from tests.samples import recipe_table
from tests.visiting import Visitor

__all__ = ["address"]

PAGES = [name for name, method in ANSWERS if method == "get" and not name.endswith("_live")]
_PICKED = ("checkbox", "radio", "select")
_UNSHOWN = ("csrfmiddlewaretoken", "next")


@pytest.fixture
def people(address, run, owner, stranger):
    """An account for each role, and a project with something of everything."""
    factories.work_off()
    factories.train_rounds(run, 1)
    project = run.project
    project.members.create(account=(editor := factories.make_user("editor")), role="editor")
    project.probes.create(prompt="The", text="end")
    offering.offer(owner, run.head, compressed=True)
    EmailAddress.objects.create(user=owner, email=owner.email, primary=True)
    project.invitations.update(account=stranger, role="helper")
    spending.put(10_000, account_id=owner.pk)
    return {
        "owner": owner,
        "editor": editor,
        "viewer": User.objects.get(username="helper"),
        "stranger": stranger,
        "staff": factories.make_user("staff", is_staff=True),
    }


@contextmanager
def undone(visitor):
    cookies = copy.deepcopy(visitor.client.cookies)
    with transaction.atomic():
        yield
        transaction.set_rollback(True)
    visitor.client.cookies = cookies
    cache.clear()  # Of what counts towards rate limits.


def kind_of(url):
    """Addresses of one kind are answered alike, so one of them is enough."""
    parts = urlsplit(url)
    try:
        route = resolve(parts.path)
    except Resolver404:
        return parts.path, url
    return route.view_name, repr(
        (route.kwargs, [key for key in parse_qs(parts.query) if key != "version"][-1:])
    )


def is_refusal(page):
    return page.status >= 400


def other_value(control):
    """Something that the control does not hold now."""
    if control.kind == "select":
        return [o.get("value") for o in control.options if not o.has("selected")][-1:]
    if control.kind in _PICKED:
        return [] if control.has("checked") else [control.get("value", "on")]
    usual = {"number": "2", "email": "ada@example.org", "url": "https://example.org/"}
    return [usual.get(control.kind, "Typed")]


def other_values(page, button):
    values = {}
    for control in page.controls(button):
        if control.kind != "hidden":
            values.setdefault(control.get("name"), []).extend(other_value(control))
            if control.kind == "radio":
                del values[control.get("name")][1:]
    return values


def shown_values(page, action):
    """Those of the page's forms that post to an address."""
    buttons = [button for button in page.buttons if page.action(button) == action]
    hidden = {c.get("name") for b in buttons for c in page.controls(b) if c.kind == "password"}
    return [without(page.values(button), *hidden) for button in buttons]


def without(values, *names):
    return {k: v for k, v in values.items() if k not in (*names, *_UNSHOWN) and any(v)}


def crawl(visitor, starts, within=("/",)):
    """Each page that can be reached, with the link that led there if one did."""
    pending, seen = [(url, None) for url in starts], {}
    while pending:
        url, source = pending.pop()
        name, _ = kind = kind_of(url)
        is_near = urlsplit(url).path.startswith(within) or name == "pages:new_run"
        if name.startswith(("/static/", "schema", "api:")) or not is_near:
            continue
        if kind not in seen or (source and seen[kind]):
            page = visitor.open(url)
            seen[kind] = is_refusal(page) and not source
            yield page, source
            if not (is_refusal(page) or name.startswith("admin:")):
                pending += [(link, f"{words} on {page.path}") for link, words in page.links.items()]


def buttons_of(pages):
    seen = set()
    for page in pages:
        for button in page.buttons if not is_refusal(page) else ():
            kind = (kind_of(page.action(button))[0], button.get("name"), button.text.strip())
            if (
                kind not in seen
                and not button.form.has("data-upload")
                and kind[0] != "admin:logout"
            ):
                seen.add(kind)
                yield page, button


def refusals(visitor, starts, within=("/",)):
    found = list(crawl(visitor, starts, within))
    yield from (f"{link}: {page.status}" for page, link in found if link and is_refusal(page))
    for page, button in buttons_of(page for page, _ in found):
        needed = [c for c in page.controls(button) if c.has("required") and not any(c.values)]
        typed = {c.get("name"): other_value(c) for c in needed if c.kind not in _PICKED}
        with undone(visitor):
            answer = page.press(button, **typed)
        is_about_a_field = answer.status in (400, 404) and shown_values(answer, page.action(button))
        if answer.status >= 400 and not (is_about_a_field and other_values(page, button)):
            yield f"{button.text.strip()} on {page.path}: {answer.status}"


def test_no_link_or_button_leads_to_a_refusal_for_whoever_sees_it(people, address):
    accounts = people | {"nobody": None, "guest": None}
    visitors = {role: Visitor(account, follows=False) for role, account in accounts.items()}
    (guest := visitors["guest"]).open("/contribute/")
    token = {"X-CSRFToken": guest.client.cookies["csrftoken"].value}
    assert guest.client.post(address("tab_device"), headers=token).status_code == 200
    starts = [address(name) for name in PAGES]
    found = [f"{role}: {it}" for role, who in visitors.items() for it in refusals(who, starts)]
    assert not found, "\n".join(found)


def test_nor_in_any_other_state_of_a_run(people, run, owner):
    def draft(**options):
        recipe = parse_recipe(recipe_table(**options))
        return creating.create_run(owner, run.project, recipe, start=False)

    def finish():
        lifecycle.command(owner, run.pk, "cancel")
        short = factories.make_run(run.project, steps=2, trust={"audits": False})
        factories.finish(short, [factories.Volunteer()])
        creating.fork_run(owner, short.head, "Heir", 1_000)
        return short

    run.project.webhooks.all().delete()
    changes = {
        "paused": (lambda: lifecycle.command(owner, run.pk, "pause"), "editor"),
        "cancelled": (lambda: lifecycle.command(owner, run.pk, "cancel"), "editor owner stranger"),
        "finished, with a fork": (finish, "owner"),
        "stopped": (lambda: oversight.stop(people["staff"], run, "A report."), "owner staff"),
        "no longer approved": (lambda: Project.objects.update(status="rejected"), "owner"),
        "of paths": (lambda: make_mixture(run.project), "editor"),
        "preparing": (draft, "editor"),
        "ready": (lambda: [draft(), factories.work_off()][0], "editor"),
        "failed": (lambda: lifecycle.fail((new := draft()).pk, "No text.") or new, "editor"),
    }
    found = []
    for state, (change, roles) in changes.items():
        with undone(Visitor()):
            changed = made if isinstance(made := change(), Run) else run
            things = [changed, *list(changed.parts)[:1]] + [run.project] * ("approved" in state)
            within = tuple(each.get_absolute_url() for each in things)
            for role in roles.split():
                visitor = Visitor(people[role], follows=False)
                found += [f"{state}, {role}: {it}" for it in refusals(visitor, within, within)]
    assert not found, "\n".join(found)


@pytest.fixture
def everyone(people, owner):
    """The owner as an operator too, who so sees every form."""
    User.objects.filter(pk=owner.pk).update(is_staff=True, is_superuser=True)
    return Visitor(owner)


def forms_of(visitor, address):
    pages = [page for page, _ in crawl(visitor, [address(name) for name in PAGES])]
    return [(page, button) for page, button in buttons_of(pages) if page.buttons]


def refuse(form):
    form.add_error(None, "Not this time.")


def test_a_refused_form_keeps_every_value(everyone, address):
    checked = set()
    for page, button in forms_of(everyone, address):
        if all(control.kind in ("hidden", *_PICKED) for control in page.controls(button)):
            continue
        typed, action = other_values(page, button), page.action(button)
        with undone(everyone), mock.patch.object(forms.BaseForm, "_post_clean", refuse):
            answer = page.press(button, **typed)
        if not answer.was_redirected:
            secrets = [c.get("name") for c in page.controls(button) if c.kind == "password"]
            sent = without(page.values(button) | typed, *secrets)
            assert sent in shown_values(answer, action), action
            checked.add(kind_of(action)[0])
    assert {"pages:device", "pages:new_run", "pages:begin_import", "account_email"} <= checked


def test_a_stale_form_overwrites_nothing_that_it_did_not_change(everyone, address):
    checked = set()
    for stale, button in forms_of(everyone, address):
        action, other = stale.action(button), {}
        for name, value in list(other_values(stale, button).items())[-3:]:
            with undone(everyone):
                if not stale.press(button, **{name: value}).was_redirected:
                    continue
                saved = [each.get(name) for each in shown_values(stale.reload(), action)]
                if saved != [value if any(value) else None]:
                    continue
                stale.press(button, **other)
                now = [each.get(name) for each in shown_values(stale.reload(), action)]
                assert now == saved, (action, name)
            other = {name: value}
            checked.add(kind_of(action)[0].removeprefix("pages:"))
    assert {"device", "rename_device", "edit_project", "file", "access", "set_role"} <= checked


def test_an_expired_sign_in_returns_to_the_page_with_what_was_typed(everyone, address):
    checked = set()
    for page, button in forms_of(everyone, address):
        typed, action = other_values(page, button), page.action(button)
        if kind_of(action)[0] == "pages:tab_device":  # Only its script posts it.
            continue
        with undone(everyone):
            Session.objects.all().delete()
            answer = page.press(button, **typed)
            if answer.path != "/accounts/login/":
                assert answer.status in (200, 400), action  # It needs no account.
                continue
            back = answer.press("Sign in", login="owner", password=factories.PASSWORD)
        assert (back.status, back.path) == (200, page.path), action
        if (name := kind_of(action)[0]).startswith("pages:") and typed:
            secrets = [c.get("name") for c in page.controls(button) if c.kind == "password"]
            assert without(page.values(button) | typed, *secrets) in shown_values(back, action)
        checked.add(name)
    assert {"pages:hide_name", "pages:pause", "pages:new_run"} <= checked

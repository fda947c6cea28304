"""The admin, the settings, and the routes that belong to no app."""

import io
import stat
import zipfile

import pytest
from django.contrib import admin
from django.urls import reverse

from barnraise.protocol.errors import BarnraiseError
from barnraise_web.config import environment
from barnraise_web.config.variables import read_variables
from tests.factories import Volunteer, make_user


@pytest.fixture
def operator(client, db):
    client.force_login(make_user(is_staff=True, is_superuser=True))
    return client


def test_the_admin_is_for_staff_alone(client, owner, project):
    rows = [owner, project, Volunteer(owner).device]
    assert {type(row) for row in rows} <= set(admin.site._registry)
    names = [f"admin:{row._meta.app_label}_{row._meta.model_name}" for row in rows]
    urls = [reverse(f"{name}_changelist") for name in names]
    urls += [reverse(f"{n}_change", args=[row.pk]) for n, row in zip(names, rows, strict=True)]
    for visitor, status in [
        (None, 302),
        (owner, 302),
        (make_user(is_staff=True, is_superuser=True), 200),
    ]:
        if visitor:
            client.force_login(visitor)
        assert {client.get(url).status_code for url in urls} == {status}


def test_the_admin_approves_rejects_and_revokes(operator, project):
    for action, status in [("reject", "rejected"), ("approve", "approved")]:
        operator.post(
            "/admin/projects/project/", {"action": action, "_selected_action": project.pk}
        )
        project.refresh_from_db()
        assert project.status == status
    device = Volunteer()
    operator.post(
        "/admin/accounts/device/", {"action": "revoke", "_selected_action": device.device.pk}
    )
    assert device.api.get("/api/v1/me/").status_code == 401


def test_health_and_the_installer_are_for_everyone(client, owner, stranger):
    for visitor in (None, stranger, owner):
        if visitor:
            client.force_login(visitor)
        assert client.get("/healthz").json() == {"status": "ok"}
        assert b"site='http://testserver'" in client.get("/install.sh").content
        wheel = client.get(client.get("/api/v1/").json()["agent"]).content
        packages = {name.split("/")[0] for name in zipfile.ZipFile(io.BytesIO(wheel)).namelist()}
        assert {name for name in packages if not name.endswith(".dist-info")} == {"barnraise"}


def test_the_secret_key_is_made_once_and_kept_private(tmp_path):
    assert environment.secret_key(tmp_path) == environment.secret_key(tmp_path)
    assert len(environment.secret_key(tmp_path)) > 50
    assert stat.S_IMODE((tmp_path / "secret-key").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("PROJECTS", "all", "'approval', 'open' or 'staff'"),
        ("SIGNUP", "all", "'open', 'invitation' or 'domain'"),
        ("THREADS", "nan", "from 1 to 1024"),
        ("SMTP_PORT", "two", "from 1 to 65535"),
        ("PUBLIC_URL", "ftp://example.org", "such as https://"),
        ("PUBLIC_URL", "example.org", "such as https://"),
        ("TRUSTED_PROXIES", "10.0.0.0/8, near", "such as 10.1.0.0/16"),
    ],
)
def test_a_bad_setting_says_what_is_allowed(monkeypatch, name, value, remedy):
    monkeypatch.setenv(f"BARNRAISE_{name}", value)
    with pytest.raises(BarnraiseError, match=f"BARNRAISE_{name} .*{remedy}"):
        read_variables()

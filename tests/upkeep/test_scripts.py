"""The install scripts on a machine with no Python, against stand-ins for uv and its Python."""

import hashlib
import io
import os
import shutil
import subprocess
import zipfile

import pytest

from barnraise_web.ops.installer import scripts
from barnraise_web.ops.installer.wheel import WHEEL_NAME

TOOLS = "sh curl uname mkdir mktemp rm cut sha256sum tail gzip chmod dirname"
UV = """#!/bin/sh
echo "uv $*"
folder="$UV_PYTHON_INSTALL_DIR/cpython-3.13.0"
mkdir -p "$folder/bin"
for python in "$folder/bin/python3" "$folder/python.exe"; do
  echo '#!/bin/sh
echo "python $3 $4"' >"$python"
  chmod +x "$python"
done
"""
PWSH = shutil.which("pwsh")
SHELLS = [
    "install.sh",
    pytest.param("install.ps1", marks=pytest.mark.skipif(not PWSH, reason="No PowerShell here.")),
]


@pytest.fixture
def install(server, stand_ins, user, monkeypatch):
    for tool in TOOLS.split():
        (stand_ins.folder / tool).symlink_to(shutil.which(tool))
    stand_ins.add("python3", "exit 1")
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("uv", "uv.exe"):
            entry = zipfile.ZipInfo(f"uv-{scripts.PINS['UV_VERSION']}.data/scripts/{name}")
            entry.external_attr = 0o100755 << 16
            archive.writestr(entry, UV, zipfile.ZIP_DEFLATED)
    pins = {"UV_HOST": f"{server.url}/pypi", "UV_ENTRY": "1"}
    for name in scripts.PINS:
        if name.endswith("_HASH"):
            pins[name] = hashlib.sha256(content.getvalue()).hexdigest()
        elif name.endswith("_PATH"):
            pins[name] = "packages/uv.whl"
    monkeypatch.setattr(scripts, "PINS", scripts.PINS | pins)
    server.answers["/pypi/packages/uv.whl"] = (200, {}, content.getvalue())
    server.answers[f"/install/{WHEEL_NAME}"] = (200, {}, b"the wheel")

    def run(name, cut=None, **variables):
        text = scripts.install_script(name, server.url)[:cut]
        server.answers[f"/{name}"] = (200, {"Content-Type": "text/plain"}, text.encode())
        if name.endswith(".sh"):
            line = ["sh", "-c", f"curl -fsSL {server.url}/{name} | sh"]
        else:
            line = [PWSH, "-NoProfile", "-Command", f"irm {server.url}/{name} | iex"]
        variables |= {
            "PATH": str(stand_ins.folder),
            "LOCALAPPDATA": str(user / ".local/share"),
            "POWERSHELL_TELEMETRY_OPTOUT": "1",
            "POWERSHELL_UPDATECHECK": "Off",
        }
        done = subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


@pytest.mark.parametrize("name", SHELLS)
def test_it_brings_a_python_once_and_keeps_nothing_else(name, install, server, user):
    program = user / ".local/share/barnraise/program"
    status, output = install(name, PIP_INDEX_URL=f"{server.url}/mirror/simple/")
    assert (status, "uv python install" in output) == (0, True), output
    assert f"python install {program}\n" in output
    assert f"link {server.url}" in output
    asked = [path for path, _ in server.requests if path.endswith("uv.whl")]
    assert asked == ["/mirror/packages/uv.whl", "/pypi/packages/uv.whl"]
    assert [path.name for path in program.iterdir()] == ["python"]

    status, output = install(name)
    assert (status, "uv python" in output) == (0, False)


@pytest.mark.parametrize("name", SHELLS)
def test_a_uv_with_another_hash_is_not_run_and_the_users_own_is(name, install, server, stand_ins):
    server.answers["/pypi/packages/uv.whl"] = (200, {}, b"something else")
    status, output = install(name)
    assert (status, "hash" in output, "uv python" in output) == (1, True, False)

    stand_ins.add("uv", UV)
    assert install(name)[0] == 0


def test_a_script_that_is_cut_off_does_nothing(install, user):
    for cut in [*range(-22, -1, 2), *range(200, 4_000, 450)]:
        install("install.sh", cut)
        assert not list(user.iterdir()), cut


def test_a_machine_with_no_torch_is_told_so(install, stand_ins):
    (stand_ins.folder / "uname").unlink()
    stand_ins.add("uname", '[ "$1" = -s ] && echo Linux || echo armv7l')
    status, output = install("install.sh")
    assert (status, "no build for Linux armv7l" in output) == (1, True)

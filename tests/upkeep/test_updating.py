"""The real installer and pip, with small stand-ins for torch and for the rest of the agent."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

import barnraise
from barnraise.client.credentials import Credentials, save_credentials
from barnraise.protocol.errors import BarnraiseError
from barnraise.upkeep.installer.program import Program

PACKAGE = Path(barnraise.__file__).parent


def write_wheel(folder, name, version, files, requires=""):
    info, path = f"{name}-{version}.dist-info", folder / f"{name}-{version}-py3-none-any.whl"
    files |= {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in (*files, f"{info}/RECORD"))
    with zipfile.ZipFile(path, "w") as archive:
        for file, content in files.items():
            archive.writestr(file, content)
    return path


def write_agent(folder, version, requires="torch"):
    sources = [PACKAGE / "protocol" / f"{name}.py" for name in ("__init__", "errors", "wording")]
    sources += [PACKAGE / "__init__.py", *PACKAGE.glob("upkeep/*.py")]
    sources += PACKAGE.glob("upkeep/installer/*.py")
    files = {str(path.relative_to(PACKAGE.parent)): path.read_text() for path in sources}
    files["barnraise/__main__.py"] = f"print('agent {version}')"
    files["barnraise/cli/main.py"] = "def build_app(): pass"
    return write_wheel(folder, "barnraise", version, files, f"Requires-Dist: {requires}\n")


def test_an_update_keeps_torch_and_a_failed_one_changes_nothing(
    server, user, stand_ins, command, tmp_path, monkeypatch
):
    def offer(wheel):
        index = {"protocol": 99, "agent": f"https://elsewhere.example/install/{wheel.name}"}
        server.answers["/api/v1/"] = (200, {}, json.dumps(index).encode())
        server.answers[f"/install/{wheel.name}"] = (200, {}, wheel.read_bytes())

    def version():
        return subprocess.check_output([user / ".local/bin/barnraise"], text=True).strip()

    (index := tmp_path / "index").mkdir()
    (borrowed := tmp_path / "borrowed").mkdir()
    (borrowed / "psutil").symlink_to(Path(psutil.__file__).parent)
    torch = write_wheel(index, "torch", "2.13.0+cpu", {"torch.py": "", "psutil.pth": str(borrowed)})
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    program = Program(user / "program")
    (cut_off := program.environments / "cut-off").mkdir(parents=True)
    installer = write_agent(tmp_path, "1") / "barnraise/upkeep/installer"
    with monkeypatch.context() as once:
        once.setenv("BARNRAISE_TORCH", "cpu")
        subprocess.run([sys.executable, "-I", installer, "install", program.folder], check=True)
    assert (version(), cut_off.exists()) == ("agent 1", False)

    torch.unlink()
    stand_ins.add("nvidia-smi", "echo '580.65, 8.9, A card that its owner does not lend'")
    save_credentials("device", Credentials(url=server.url, token="brn_token"))
    monkeypatch.setattr("barnraise.upkeep.updating.running_program", lambda: program)
    command("service")
    restarts = stand_ins.calls.count(restart := "systemctl --user restart barnraise.service")
    offer(write_agent(tmp_path, "2"))
    assert command("update")[0] == 0
    assert version() == "agent 2"
    assert "up to date" in command("update")[1]
    files = list(program.environments.glob("*/lib/*/site-packages/torch.py"))
    assert [file.stat().st_nlink for file in files] == [2, 2]

    before = sorted(program.folder.glob("*/*"))
    offer(write_agent(tmp_path, "3", requires="a-package-that-no-index-has"))
    with pytest.raises(BarnraiseError, match="the agent is as it was"):
        command("update")
    assert (version(), sorted(program.folder.glob("*/*"))) == ("agent 2", before)
    assert stand_ins.calls.count(restart) == restarts + 1
    assert not any("Authorization" in headers for _, headers in server.requests)

    server.answers["/api/v1/"] = (200, {}, b'{"protocol": 1, "agent": "file:///x/../.bashrc"}')
    with pytest.raises(BarnraiseError, match="offers no agent"):
        command("update")


def test_a_clone_is_told_how_to_update(command):
    with pytest.raises(BarnraiseError, match="git pull"):
        command("update")

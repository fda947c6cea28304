"""Installing torch with the real pip, from an index on loopback that is laid out as PyTorch's."""

import ensurepip
import hashlib
import subprocess
import sys
import zipfile
from importlib.metadata import distributions
from pathlib import Path, PureWindowsPath

import pytest

from barnraise.upkeep.installer.builds import Build
from barnraise.upkeep.installer.packages import Pip
from barnraise.upkeep.installer.program import Program, python_in
from tests.upkeep.test_updating import write_wheel

BUILD = Build("cu130", "Windows")
VERSION = "2.13.0+cu130"
DEBIANS_PIP = Path("/usr/share/python-wheels/pip-23.0.1-py3-none-any.whl")
LONGEST_USER_NAME, MAX_PATH, MAX_FOLDER_PATH = 20, 259, 247


@pytest.fixture
def publish(server, monkeypatch):
    """Puts a wheel on the index, with its metadata beside it. The user's own index has only pip."""
    monkeypatch.setenv("BARNRAISE_TORCH_INDEX", server.url)
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/own")

    def publish(project, wheel, index=BUILD.name):
        with zipfile.ZipFile(wheel) as archive:
            [metadata] = [archive.read(n) for n in archive.namelist() if n.endswith("/METADATA")]
        digest = hashlib.sha256(metadata).hexdigest()
        link = f'<a href="/{wheel.name}" data-dist-info-metadata="sha256={digest}">{wheel.name}</a>'
        server.answers[f"/{index}/{project}/"] = 200, {"Content-Type": "text/html"}, link.encode()
        server.answers[f"/{wheel.name}"] = 200, {}, wheel.read_bytes()
        server.answers[f"/{wheel.name}.metadata"] = 200, {}, metadata

    return publish


def environment(folder, pip_wheel):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [packages] = folder.glob("lib/*/site-packages")
    with zipfile.ZipFile(pip_wheel) as archive:
        archive.extractall(packages)
    return packages


def bundled_pip():
    return next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"), DEBIANS_PIP)


def test_torch_fits_the_paths_that_windows_allows_and_keeps_its_licences(publish, tmp_path):
    # As in torch 2.13, whose longest path has 171 characters.
    folders = ["licenses/" + "third_party/library/" * depth for depth in range(8)]
    texts = {f"{folder}LICENSE": f"Licence {n}.".encode() for n, folder in enumerate(folders)}
    files = {f"torch-{VERSION}.dist-info/{name}": text for name, text in texts.items()}
    home = PureWindowsPath("C:/Users", "u" * LONGEST_USER_NAME)
    program = Program(home / "AppData/Local/barnraise/program")
    on_windows = program.environments / ("0" * 12) / "Lib" / "site-packages"
    assert max(len(str(on_windows / name)) for name in files) > MAX_PATH

    publish("torch", write_wheel(tmp_path, "torch", VERSION, files | {"torch.py": ""}))
    packages = environment(tmp_path / "env", bundled_pip())
    Pip(python_in(tmp_path / "env"), tmp_path).install_torch(BUILD)

    [torch] = distributions(name="torch", path=[str(packages)])
    assert (torch.version, all(file.locate().is_file() for file in torch.files)) == (VERSION, True)
    for path in packages.glob("torch*/**/*"):
        limit = MAX_FOLDER_PATH if path.is_dir() else MAX_PATH
        assert len(str(on_windows / path.relative_to(packages))) <= limit
    kept = b"".join(file.read_binary() for file in torch.files if "licenses" in file.parts)
    assert all(text in kept for text in texts.values())


@pytest.mark.long
@pytest.mark.skipif(not DEBIANS_PIP.exists(), reason="It needs Debian 12's python3-venv.")
def test_debians_pip_gets_what_torch_needs_from_pytorchs_index(publish, tmp_path):
    requires = "Requires-Dist: typing-extensions\n"
    publish("torch", write_wheel(tmp_path, "torch", VERSION, {"torch.py": ""}, requires))
    publish("typing-extensions", write_wheel(tmp_path, "typing_extensions", "4.15.0", {}))
    publish("pip", bundled_pip(), index="own")
    environment(tmp_path / "env", DEBIANS_PIP)
    (pip := Pip(python_in(tmp_path / "env"), tmp_path)).install_torch(BUILD)
    assert pip.has("typing_extensions")

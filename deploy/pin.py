"""Prints constraints.txt: what the site needs, at the versions that this Python has installed."""

import tomllib
from importlib.metadata import distribution, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version


def follow(requirements: list[str], extra: str, seen: set[tuple[str, str]]) -> None:
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
            name = canonicalize_name(requirement.name)
            for its_extra in ("", *requirement.extras):
                if (name, its_extra) not in seen:
                    seen.add((name, its_extra))
                    follow(distribution(name).requires or [], its_extra, seen)


if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    found: set[tuple[str, str]] = set()
    follow(project["dependencies"] + project["optional-dependencies"]["server"], "", found)
    print("# The versions that passed the tests. Written by deploy/pin.py.")
    for package in sorted({name for name, _ in found}):
        # With no local part, torch's pin suits every build of it.
        print(f"{package}=={Version(version(package)).public}")

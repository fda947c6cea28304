"""This module fills in the install scripts, and writes the commands that fetch and run them."""

import re
from pathlib import Path

from django.http import HttpRequest

from barnraise.client.addresses import site_url
from barnraise_web.infra.links import absolute_url
from barnraise_web.ops.installer.wheel import WHEEL_NAME

_UV = "uv-0.13.15-py3-none"
# Paths and hashes are those of https://pypi.org/simple/uv/.
PINS = {
    "PYTHON": "3.13",
    "UV_VERSION": _UV.split("-")[1],
    "UV_HOST": "https://files.pythonhosted.org",
    "UV_LINUX_X86_PATH": "packages/3c/02/3b4eb5ec9e7fa1dc7d195a09e46dbc828ba671f728d7fe257ae6ec77c7"
    f"b5/{_UV}-manylinux2014_x86_64.manylinux_2_17_x86_64.whl",
    "UV_LINUX_X86_HASH": "58264a947daa2a6da71cd7d63542c0cb3369e70aec905fa13d936d7c67c93b28",
    "UV_LINUX_ARM_PATH": "packages/1f/c5/10ce0dbd6da22cd6863ecdb9447377e14309719fd802fd7a9b042278ff"
    f"46/{_UV}-manylinux_2_28_aarch64.whl",
    "UV_LINUX_ARM_HASH": "7f8d136d62775710dbcf4b00b784ffbee59151d6f6a68e5dc832505290fb4086",
    "UV_MAC_PATH": "packages/11/e6/4aa347863e6dfd61e834e529ea8b0d16e357cc798ced8af406cc13cb1f35/"
    f"{_UV}-macosx_11_0_arm64.whl",
    "UV_MAC_HASH": "ad07db18d9b73584fdd080232756121175c8444f09a1c2198c5652f5ff28a796",
    "UV_WINDOWS_PATH": "packages/c6/3b/0c1e2fe29bb0d87f6ba80b278c70f1d6b773646b548c56e8c99c5e48ac4c"
    f"/{_UV}-win_amd64.whl",
    "UV_WINDOWS_HASH": "6183584b554ee33119f58fde4fb7b30bbabc31515a8b4f6bcc7933dc9810c97b",
    # The byte, counted from one, at which the entry of `scripts/uv` starts in both Linux wheels.
    "UV_ENTRY": "2282",
}


def install_script(name: str, site: str) -> str:
    """Return the named script, filled in.

    The address is safe there, as `site_url` refuses quotes.
    """
    values = PINS | {"SITE": site_url(site), "WHEEL": WHEEL_NAME}
    template = Path(__file__).with_name(name).read_text("ascii")
    return re.sub(r"@([A-Z0-9_]+)@", lambda found: values[found[1]], template)


def install_lines(request: HttpRequest) -> dict[str, str]:
    site = absolute_url(request)
    return {
        "Linux and macOS": f"curl -fsSL {site}/install.sh | sh",
        "Windows, in PowerShell": f"irm {site}/install.ps1 | iex",
    }

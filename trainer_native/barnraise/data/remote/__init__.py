"""This package fetches a source from an HTTPS address or a Hugging Face dataset."""

import ipaddress
import re
import socket
from collections.abc import Sequence
from email.message import Message
from pathlib import Path

import httpx

from barnraise.data.refusals import refuse
from barnraise.data.remote import hub_datasets
from barnraise.data.remote.fetching import UNCOMPRESSED, Allowance, Fetched, file_name
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.files import MAX_ADDRESS_LENGTH

__all__ = ["Fetched", "check_address", "fetch", "is_remote", "pin"]

Networks = Sequence[ipaddress.IPv4Network | ipaddress.IPv6Network]

MAX_REDIRECTS = 10
_FORMS = "Give https://... or hf://datasets/OWNER/NAME."
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE)


def is_remote(address: str) -> bool:
    return address.lower().startswith(("https://", "http://", "hf://"))


def check_address(address: str) -> None:
    """Refuse what is plainly no address, without contacting anyone."""
    if len(address) > MAX_ADDRESS_LENGTH or not address.isprintable():
        refuse(f"An address is one line of up to {MAX_ADDRESS_LENGTH:,} characters.")
    if not hub_datasets.parse(address):
        _url(address)


def pin(address: str, hub_token: str | None = None) -> str | None:
    """Return the `origin` that fetching would give, if that origin fixes the content, or else None.

    Only a hub dataset's origin does so, because it names a commit.
    """
    check_address(address)
    dataset = hub_datasets.parse(address)
    return hub_datasets.pin(dataset, hub_token) if dataset else None


def fetch(
    address: str,
    folder: Path,
    client: httpx.Client,
    limit_bytes: int,
    hub_token: str | None = None,
    plain_networks: Networks = (),
) -> Fetched:
    """Download a source into `folder`, as one file.

    `client` makes every request but those to the hub. If `hub_token` is None, this machine's own
    token is used, and if it is "", no token is. Plain http is allowed only for loopback and
    `plain_networks`.
    """
    check_address(address)
    target = folder / "fetched"
    try:
        if dataset := hub_datasets.parse(address):
            return hub_datasets.download(dataset, target, limit_bytes, hub_token)
        return _download(_url(address), target, client, limit_bytes, plain_networks)
    except BaseException:
        target.unlink(missing_ok=True)
        raise


def _download(
    first: httpx.URL, target: Path, client: httpx.Client, limit_bytes: int, plain: Networks
) -> Fetched:
    # A signed address keeps its secret in the query, and origins are shown on model cards.
    origin, url = str(first.copy_with(userinfo=b"", query=None, fragment=None)), first
    try:
        for _ in range(MAX_REDIRECTS + 1):
            if url.scheme == "http" and not _may_be_plain(url.host, plain):
                refuse(f"{url.host} would be reached by plain http. Give an https:// address.")
            with client.stream("GET", url, headers=UNCOMPRESSED, follow_redirects=False) as answer:
                if not answer.has_redirect_location:
                    _save(answer, target, origin, limit_bytes)
                    return Fetched(_name_of(answer, first), target, origin, "")
                url = _url(str(url.join(answer.headers["Location"])))
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        cause = str(error) or type(error).__name__
        refuse(f"Cannot fetch {origin}: {cause}. Check the address, and try again.")
    raise RefusedError(
        Code.BAD_DATA,
        f"{origin} redirects more than {MAX_REDIRECTS} times. Give the file's own address.",
    )


def _save(answer: httpx.Response, target: Path, origin: str, limit_bytes: int) -> None:
    if answer.status_code != httpx.codes.OK:
        refuse(
            f"{origin} answers with status {answer.status_code}. "
            "Check that the address gives the file without signing in."
        )
    # Stacked or stronger encodings could fill the memory within one chunk, before it is counted.
    if answer.headers.get("Content-Encoding", "").lower() not in ("", "identity", "gzip"):
        refuse(f"{origin} comes in an encoding that was not asked for. Download it, and upload it.")
    allowance = Allowance(origin, limit_bytes)
    allowance.require(int(answer.headers.get("Content-Length", "0").partition(",")[0]))
    with target.open("w+b") as file:
        file.writelines(allowance.spend(answer.iter_bytes()))
        file.seek(0)
        if _WEB_PAGE.match(file.read(1_024)):
            refuse(f"{origin} is a web page. Give the address of the raw file.")


def _name_of(answer: httpx.Response, first: httpx.URL) -> str:
    header = Message()
    header["Content-Disposition"] = answer.headers.get("Content-Disposition", "")
    names = [file_name(url.path) for url in (first, answer.url)]
    return file_name(header.get_filename() or next((n for n in names if "." in n), names[0]))


def _url(address: str) -> httpx.URL:
    try:
        url = httpx.URL(address)
        sound = re.fullmatch(rb"[\w.:-]+", url.raw_host) and 0 <= (url.port or 0) < 2**16
        if sound and url.scheme in ("http", "https"):
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise RefusedError(
        Code.BAD_DATA, f"{address[:100]!r} is not an address that can be imported. {_FORMS}"
    )


def _may_be_plain(host: str, networks: Networks) -> bool:
    try:
        addresses = [ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)]
    except ValueError:
        try:
            found = socket.getaddrinfo(host, None) if networks else []
        except OSError:
            return False
        addresses = [ipaddress.ip_address(entry[4][0]) for entry in found]
    return bool(addresses) and all(
        address.is_loopback or any(address in network for network in networks)
        for address in addresses
    )

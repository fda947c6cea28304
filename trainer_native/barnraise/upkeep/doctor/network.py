"""This module checks the proxy, the site, the clock, WebSockets and the token."""

import socket
import time
from collections.abc import Iterator
from contextlib import closing
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx
from pydantic import ValidationError
from websockets.exceptions import InvalidProxy, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from barnraise.client.addresses import is_loopback, reaching
from barnraise.client.transport import Transport
from barnraise.protocol.errors import RefusedError, UnreachableError
from barnraise.protocol.limits import PROTOCOL_VERSION
from barnraise.protocol.linking import Identity
from barnraise.protocol.sockets import DEVICE_SOCKET_PATH
from barnraise.protocol.wording import short_duration
from barnraise.upkeep.doctor.findings import Finding, failed, ok, skipped, warning
from barnraise.upkeep.updating import SiteIndex

_TIMEOUT_SECONDS = 15
_MAX_SKEW_SECONDS = 120
_PROXY_FORM = (
    "Set https_proxy and http_proxy as http://USER:PASSWORD@HOST:PORT, with signs in the "
    "password percent-encoded, or unset them."
)
_NEED_THE_SITE = ("clock", "websocket", "token")


def check_network(url: str | None, token: str | None, agent_runs: bool) -> Iterator[Finding]:
    yield (proxy := _check_proxy(url))
    if not url:
        yield skipped("site", "No site is linked.", "Give its address: `barnraise doctor URL`.")
    elif proxy.status == "failed":
        yield skipped("site", "It needs the proxy.")
    elif isinstance(answer := _ask_site(url), Finding):
        yield answer
    else:
        index, date = answer
        yield _check_protocol(url, index)
        yield check_clock(date, time.time())
        # When a device's socket closes, the site stops waiting for that device.
        yield _check_socket(url, None if agent_runs else token)
        yield _check_token(url, token)
        return
    yield from (skipped(check, "It needs the site.") for check in _NEED_THE_SITE)


def check_clock(date: str, now: float) -> Finding:
    try:
        ahead = now - parsedate_to_datetime(date).timestamp()
    except ValueError:
        return skipped("clock", "The site's answer does not tell the time.")
    if abs(ahead) <= _MAX_SKEW_SECONDS:
        return ok("clock", "It agrees with the site's.")
    return warning(
        "clock",
        f"It is {short_duration(abs(ahead))} {'ahead of' if ahead > 0 else 'behind'} the site's.",
        "Let the system set the time by itself. Your hours of the week follow this clock.",
    )


def _check_proxy(url: str | None) -> Finding:
    """Check that the proxy, if one is used, takes connections.

    The proxy's full address may hold a password, so it is never shown, nor is an error that might
    quote it.
    """
    site, proxies = urlsplit(url or "https:"), getproxies()
    proxy = proxies.get(site.scheme) or proxies.get("all")
    if not proxy or (url and (is_loopback(url) or proxy_bypass(site.netloc))):
        return ok("proxy", "None is used.")
    try:
        parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if not parts.hostname or "@" in parts.path + parts.query + parts.fragment:
            raise ValueError
        host, port = parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return failed("proxy", "Its address cannot be read.", _PROXY_FORM)
    if parts.scheme not in ("http", "https"):
        return failed("proxy", "The agent can use only an HTTP proxy.", _PROXY_FORM)
    try:
        socket.create_connection((host, port), _TIMEOUT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        remedy = "Start it, or correct https_proxy and http_proxy."
        return failed("proxy", f"Cannot reach {host}:{port}: {error}.", remedy)
    return ok("proxy", f"{host}:{port} takes connections.")


def _ask_site(url: str) -> tuple[SiteIndex, str] | Finding:
    try:
        response = httpx.get(f"{url}/api/v1/", timeout=_TIMEOUT_SECONDS, **reaching(url))
        if response.status_code == httpx.codes.PROXY_AUTHENTICATION_REQUIRED:
            raise httpx.ProxyError("407 Proxy Authentication Required")
    except httpx.ProxyError as error:
        remedy = _PROXY_FORM if "407" in str(error) else "Ask its keeper to allow this site."
        return failed("site", f"The proxy refuses {url}: {error}.", remedy)
    except httpx.HTTPError as error:
        cause = str(error).rstrip(".") or type(error).__name__
        return failed("site", f"Cannot reach {url}: {cause}.", _remedy_for(cause))
    except (ValueError, ImportError, httpx.InvalidURL):
        return failed("site", "One of the proxy variables cannot be used.", _PROXY_FORM)
    except OSError as error:
        remedy = "Correct SSL_CERT_FILE and SSL_CERT_DIR."
        return failed("site", f"Cannot read the trusted certificates: {error}.", remedy)
    try:
        return SiteIndex.model_validate_json(response.content), response.headers.get("Date", "")
    except ValidationError:
        moved = f", pointing to {to}" if (to := response.headers.get("Location")) else ""
        return failed(
            "site",
            f"{url} does not answer as a Barnraise site does (status {response.status_code}"
            f"{moved}).",
            "Open it in a browser: the address may be wrong, the site down, or the network may "
            "want you to sign in.",
        )


def _remedy_for(cause: str) -> str:
    if "not yet valid" in cause or "has expired" in cause:
        return f"This machine says that it is {time.asctime()}. If so, tell the site's operator."
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return (
            "If your network inspects TLS, set SSL_CERT_FILE to a file with its certificate. "
            "Otherwise tell the site's operator."
        )
    return "Check the address and the network. If the site is down, the agent waits for it."


def _check_protocol(url: str, index: SiteIndex) -> Finding:
    if index.protocol != PROTOCOL_VERSION:
        detail = f"{url} speaks protocol {index.protocol}, and this agent {PROTOCOL_VERSION}."
        severity = failed if index.protocol > PROTOCOL_VERSION else warning
        return severity("site", detail, "Run `barnraise update`.")
    if url.startswith("http:") and not is_loopback(url):
        return warning(
            "site",
            f"{url} answers, but without TLS, so the network can read and alter what passes.",
            "Use its https address, if it has one.",
        )
    secured = ", with a trusted certificate" if url.startswith("https:") else ""
    return ok("site", f"{url} answers in protocol {index.protocol}{secured}.")


def _check_socket(url: str, token: str | None) -> Finding:
    try:
        with connect(
            url.replace("http", "ws", 1) + DEVICE_SOCKET_PATH,
            additional_headers={"Authorization": f"Bearer {token}"} if token else {},
            open_timeout=_TIMEOUT_SECONDS,
            close_timeout=2,
            proxy=None if is_loopback(url) else True,
        ):
            pass
    except InvalidStatus as error:
        # The site turns a stranger away with a bare 403. A proxy that blocks says why, or
        # drops the upgrade, which ends in a 404.
        if error.response.status_code != httpx.codes.FORBIDDEN or error.response.body:
            return _blocked(f"status {error.response.status_code}")
    except (InvalidProxy, ImportError):
        return _blocked("they cannot use this proxy")
    except (WebSocketException, OSError) as error:
        return _blocked(str(error) or type(error).__name__)
    return ok("websocket", "WebSockets reach the site.")


def _blocked(cause: str) -> Finding:
    return warning(
        "websocket",
        f"WebSockets do not pass ({cause}), so the agent polls, and hears of work later.",
        f"To have them, ask the keeper of your proxy or of the site to allow {DEVICE_SOCKET_PATH}.",
    )


def _check_token(url: str, token: str | None) -> Finding:
    linking = f"Run `barnraise link {url}`."
    if not token:
        return skipped("token", "This machine is not linked to that site.", linking)
    try:
        with closing(Transport(url, token)) as site:
            identity = site.get("me/", Identity)
    except RefusedError as refusal:
        return failed("token", f"The site refuses it: {refusal.reason}", linking)
    except UnreachableError as error:
        return failed("token", str(error), "Run `barnraise doctor` again.")
    return ok("token", f"This is {identity.name}, and it earns for {identity.account}.")

"""This module stores the tokens of `link` and `login` in the user's folder."""

import hashlib
from pathlib import Path

from pydantic import ValidationError

from barnraise.home import home_folder
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.linking import Purpose
from barnraise.protocol.messages import Message

_COMMANDS: dict[Purpose, str] = {"device": "link", "login": "login"}


class Credentials(Message):
    format: int = 1
    url: str
    token: str

    @property
    def fingerprint(self) -> str:
        """Return a short hash of the token, which tells one link from another and is no secret."""
        return hashlib.sha256(self.token.encode()).hexdigest()[:16]


def save_credentials(purpose: Purpose, credentials: Credentials, home: Path | None = None) -> None:
    path = _path(purpose, home)
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    draft = path.with_suffix(".part")
    draft.touch(mode=0o600)
    draft.write_text(credentials.model_dump_json())
    draft.replace(path)


def find_credentials(purpose: Purpose, home: Path | None = None) -> Credentials | None:
    path = _path(purpose, home)
    try:
        return Credentials.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise BarnraiseError(f"{path} is damaged. {_remedy(purpose)}") from None


def forget_credentials(purpose: Purpose) -> None:
    _path(purpose, None).unlink(missing_ok=True)


def require_credentials(purpose: Purpose) -> Credentials:
    if credentials := find_credentials(purpose):
        return credentials
    raise BarnraiseError(f"No site is known on this machine yet. {_remedy(purpose)}")


def _path(purpose: Purpose, home: Path | None) -> Path:
    return (home or home_folder()) / f"{purpose}.json"


def _remedy(purpose: Purpose) -> str:
    return f"Run `barnraise {_COMMANDS[purpose]} URL` with the site's address."

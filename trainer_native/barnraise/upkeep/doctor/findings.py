"""A finding is the result of one check, with a remedy if it needs one."""

from typing import Literal

from barnraise.protocol.messages import Message


class Finding(Message):
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    remedy: str = ""


def ok(check: str, detail: str) -> Finding:
    return Finding(check=check, status="ok", detail=detail)


def warning(check: str, detail: str, remedy: str) -> Finding:
    """Return a finding which says that the agent works, but less well than it could."""
    return Finding(check=check, status="warning", detail=detail, remedy=remedy)


def failed(check: str, detail: str, remedy: str) -> Finding:
    return Finding(check=check, status="failed", detail=detail, remedy=remedy)


def skipped(check: str, detail: str, remedy: str = "") -> Finding:
    return Finding(check=check, status="skipped", detail=detail, remedy=remedy)

"""A site's API for scripts. The names here are public, and stay: see docs/python.md."""

from barnraise.client.scientist import Client
from barnraise.protocol.errors import BarnraiseError, RefusedError, UnreachableError
from barnraise.protocol.manifest import Manifest
from barnraise.protocol.preview import Preview
from barnraise.protocol.resources import (
    Evaluation,
    ModelFiles,
    ProjectInfo,
    RunInfo,
    RunState,
    ServiceInfo,
    VersionInfo,
)

__all__ = [
    "BarnraiseError",
    "Client",
    "Evaluation",
    "Manifest",
    "ModelFiles",
    "Preview",
    "ProjectInfo",
    "RefusedError",
    "RunInfo",
    "RunState",
    "ServiceInfo",
    "UnreachableError",
    "VersionInfo",
]

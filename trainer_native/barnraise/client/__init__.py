"""This package gives scripts a site's API. Its names are public and stable: see docs/python.md."""

from barnraise.client.scientist import Client
from barnraise.client.trees import Tree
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
from barnraise.protocol.trees import ExpertInfo, Fitness, TreeInfo

__all__ = [
    "BarnraiseError",
    "Client",
    "Evaluation",
    "ExpertInfo",
    "Fitness",
    "Manifest",
    "ModelFiles",
    "Preview",
    "ProjectInfo",
    "RefusedError",
    "RunInfo",
    "RunState",
    "ServiceInfo",
    "Tree",
    "TreeInfo",
    "UnreachableError",
    "VersionInfo",
]

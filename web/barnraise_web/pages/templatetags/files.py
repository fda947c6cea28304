"""This module supplies what a project's list of files shows beside the files themselves."""

from typing import Any

from django import template

from barnraise.protocol.files import FileState
from barnraise_web.projects.datasets.models import DataFile
from barnraise_web.projects.models import Project

register = template.Library()


@register.inclusion_tag("pages/file/list.html", takes_context=True)
def file_list(context: template.Context, project: Project, files: list[DataFile]) -> dict[str, Any]:
    imports = list(project.imports.filter(file=None))
    return {
        "project": project,
        "files": files,
        "imports": imports,
        "uploads": list(project.uploads.filter(file=None)),
        "changing": any(file.state == FileState.READING for file in files)
        or any(not begun.problem for begun in imports),
    }


@register.filter
def pairs(counts: dict[str, int]) -> list[tuple[str, int]]:
    """Return a dictionary's items. In a template, `.items` would find a class named "items"."""
    return list(counts.items())

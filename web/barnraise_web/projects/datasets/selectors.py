"""This module describes files, uploads and imports for the API and the pages' scripts."""

from barnraise.protocol.files import FileDetail, FileState, ImportInfo, UploadInfo
from barnraise.protocol.resources import FileInfo
from barnraise_web.projects.datasets.models import DataFile, Import, Upload


def file_info(file: DataFile) -> FileInfo:
    return FileInfo(name=file.name, hash=file.hash, size=file.size)


def file_detail(file: DataFile) -> FileDetail:
    return FileDetail(
        **dict(file_info(file)),
        state=FileState(file.state),
        origin=file.origin,
        licence=file.licence,
        layout=file.layout,
        columns=file.columns,
        survey=file.survey,
        problem=file.problem,
    )


def upload_info(upload: Upload) -> UploadInfo:
    file = file_info(upload.file) if upload.file else None
    return UploadInfo(id=upload.pk, received=upload.received, file=file)


def import_info(begun: Import) -> ImportInfo:
    file = file_info(begun.file) if begun.file else None
    return ImportInfo(id=begun.pk, address=begun.address, file=file, problem=begun.problem)

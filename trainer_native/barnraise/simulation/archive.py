"""An archive keeps a simulated run's versions on disk: a few whole, and the rest as patches."""

from pathlib import Path

from barnraise.codecs.frame import Frame, shapes_of
from barnraise.coordination.divergence import RECENT_VERSIONS
from barnraise.coordination.versions import MAX_PATCHES_BETWEEN_CHECKPOINTS
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import Tensors, Weights, save_weights
from barnraise.training.merging import VersionFiles
from barnraise.training.restoring import Summed


class Archive:
    def __init__(self, folder: Path, first: Weights) -> None:
        self._folder, self.shapes = folder, shapes_of(first)
        self.add_whole(0, first)

    def files(self, number: int) -> VersionFiles:
        """Return the files to which a merge writes that version."""
        return VersionFiles(self._path("weights", number), self._path("state", number))

    def start(self, number: int) -> VersionFiles:
        """Return the files of a recent version, for the merge that follows it."""
        files = self.files(number)
        return files if self._path("state", number).exists() else VersionFiles(files.weights)

    def weights(self, number: int) -> Tensors:
        if number == self._newest_number:
            return self.newest
        whole = next(n for n in range(number, -1, -1) if self._path("weights", n).exists())
        later = (self._path("patch", n) for n in range(whole + 1, number + 1))
        patches = [Frame(path, self.shapes) for path in later]
        return Summed(TensorFile(self._path("weights", whole)), patches)

    def add_merged(self, number: int, patch: bytes) -> None:
        self._path("patch", number).write_bytes(patch)
        self._newest_number, self.newest = number, dict(TensorFile(self._path("weights", number)))
        self._path("state", number - 1).unlink(missing_ok=True)
        stale = number - RECENT_VERSIONS
        if stale % MAX_PATCHES_BETWEEN_CHECKPOINTS and self._path("patch", stale).exists():
            self._path("weights", stale).unlink()

    def add_whole(self, number: int, weights: Tensors) -> None:
        """Store a version whole, with no patch and no merge state."""
        self._newest_number, self.newest = number, dict(weights)
        for kind in ("patch", "state"):
            self._path(kind, number).unlink(missing_ok=True)
        save_weights(self.newest, self._path("weights", number))

    def _path(self, kind: str, number: int) -> Path:
        return self._folder / f"{kind}-{number}"

"""Replay of samples that lie in a file one frame after another."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from qmon.model.errors import BadInput
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.model.source import Replay, SourceInfo
from qmon.sources.describe import describe
from qmon.sources.files.positional import PositionalFile
from qmon.sources.files.sample_format import FileSampleFormat

# Read as raw samples, these would play as noise with no sign that anything is wrong.
_NOT_RAW = {
    ".7z", ".aif", ".aiff", ".bz2", ".cl", ".csv", ".flac", ".gz", ".jpg", ".json", ".m4a", ".mat", ".md", ".mp3",
    ".npz", ".ogg", ".pdf", ".png", ".py", ".qmon", ".tar", ".tdms", ".toml", ".tsv", ".txt", ".xlsx", ".xz", ".zip",
    ".zst",
}  # fmt: skip


class RawFile(Replay):
    parallel = PositionalFile.parallel

    def __init__(self, path: Path, info: SourceInfo, offset: int = 0, stored: FileSampleFormat | None = None) -> None:
        self.info, self._offset, played = info, offset, info.format.component
        self._stored = stored if stored and stored.component != played else None
        self.stored_frame_bytes = (
            info.format.frame_bytes // played.itemsize * (stored.component if stored else played).itemsize
        )
        self._file = PositionalFile(path)
        self.files = (path,)

    def read(self, frame: int, into: Bytes) -> None:
        self.read_at(self._offset + frame * self.stored_frame_bytes, into)

    def read_at(self, position: int, into: Bytes) -> None:
        data = into
        if self._stored:
            data = np.empty(len(into) * self.stored_frame_bytes // self.info.format.frame_bytes, np.uint8)
        self._file.read(position, data)
        if self._stored:
            self._stored.convert(data, into)

    def close(self) -> None:
        self._file.close()


def open_source(settings: Settings) -> RawFile:
    path = Path(settings.source).expanduser()
    info = describe(settings, "REPLAY", path.name)
    frames, rest = divmod(path.stat().st_size, info.format.frame_bytes)
    if path.suffix.lower() in _NOT_RAW:
        raise BadInput(f"qmon cannot play a {path.suffix} file. Convert {path.name} to WAV, .npy or raw samples.")
    if settings.dtype is None:
        info = replace(
            info, notices=(*info.notices, f"{path.name} is read as raw i16. Set dtype if it holds another type.")
        )
    if rest:
        info = replace(
            info, notices=(*info.notices, f"{path.name} ends inside a frame. Its last {rest} B are left out.")
        )
    return RawFile(path, replace(info, frames=frames))

"""Replay of a NumPy array of frames, or of frames by channels."""

import tokenize
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from qmon.model.errors import BadInput
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.model.source import Replay
from qmon.sources.describe import cut_short, describe
from qmon.sources.files.raw import RawFile
from qmon.sources.files.sample_format import FileSampleFormat, orient


class _ByChannel(Replay):
    """An array that holds one channel after another."""

    def __init__(self, file: RawFile, offset: int, stored: FileSampleFormat, channels: int, stored_frames: int) -> None:
        self.info, self._file, self._offset, self._stored_frames = file.info, file, offset, stored_frames
        self.parallel, self.files = file.parallel, file.files
        self._channels, self._sample_bytes = channels, stored.sample_bytes

    def read(self, frame: int, into: Bytes) -> None:
        frames = into.view(f"V{self.info.format.frame_bytes // self._channels}").reshape(-1, self._channels)
        column = np.empty(len(frames), frames.dtype)
        for channel in range(self._channels):
            position = self._offset + (channel * self._stored_frames + frame) * self._sample_bytes
            self._file.read_at(position, column.view(np.uint8))
            frames[:, channel] = column

    def close(self) -> None:
        self._file.close()


def open_source(settings: Settings) -> Replay:
    path = Path(settings.source).expanduser()
    with path.open("rb") as file:
        try:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            shape, fortran, dtype = read_header(file)
        except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
            raise BadInput(f"{path.name} is not a NumPy file ({str(error)[:100]}). Save it with numpy.save.") from None
        offset = file.tell()
    stored = FileSampleFormat.of(path.name, dtype)
    promised, channels, turned, notices = orient(path.name, shape, settings.channels)
    by_channel = fortran != turned and channels > 1
    samples = (path.stat().st_size - offset) // dtype.itemsize
    frames = max(0, min(promised, samples - (channels - 1) * promised if by_channel else samples // channels))
    notices += stored.notices(path.name) + cut_short(path.name, frames, promised)
    info = describe(settings, "REPLAY", path.name, stored.format(channels), None, frames, notices)
    raw = RawFile(path, info, offset, stored)
    return _ByChannel(raw, offset, stored, channels, promised) if by_channel else raw

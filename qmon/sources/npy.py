"""Replay of a NumPy array of frames, or of frames by channels."""

import tokenize
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from qmon.model.errors import BadInput
from qmon.model.samples import Bytes, SampleFormat, dtype_name
from qmon.model.settings import Settings
from qmon.model.source import Replay
from qmon.sources.describe import cut_short, describe
from qmon.sources.raw import RawFile


class _ByChannel(Replay):
    """An array that holds one channel after another."""

    def __init__(self, file: RawFile, offset: int, stored: SampleFormat, stored_frames: int) -> None:
        self.info, self._file, self._offset, self._stored_frames = file.info, file, offset, stored_frames
        self._channels, self._sample_bytes = stored.channels, stored.frame_bytes // stored.channels

    def read(self, frame: int, into: Bytes) -> None:
        frames = into.view(f"V{self._sample_bytes}").reshape(-1, self._channels)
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
    if (name := dtype_name(dtype)) is None:
        raise BadInput(f"{path.name} holds {dtype}, which is no sample type. Save it as int16, int32 or float32.")
    sizes = [size for size in shape if size != 1] or [1]
    if len(sizes) > 2 or min(sizes) < 0:
        raise BadInput(f"{path.name} has the shape {shape}. Save it as frames, or as frames by channels.")
    notices: tuple[str, ...] = ()
    if len(sizes) == 2 and 0 < sizes[0] < sizes[1]:
        sizes, fortran = sizes[::-1], not fortran
        notices = (f"{path.name} has the shape {shape}, which is read as channels by frames.",)
    promised, channels = (*sizes, 1)[:2] if min(sizes) else (0, 1)
    stored, by_channel = SampleFormat(name, channels), fortran and channels > 1
    samples = (path.stat().st_size - offset) // dtype.itemsize
    frames = max(0, min(promised, samples - (channels - 1) * promised if by_channel else samples // channels))
    info = describe(
        settings, "REPLAY", path.name, stored, None, frames, notices + cut_short(path.name, frames, promised)
    )
    raw = RawFile(path, info, offset, swapped=dtype.byteorder == ">")
    return _ByChannel(raw, offset, stored, promised) if by_channel else raw

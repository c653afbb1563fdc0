"""Replay of a WAV file."""

import io
import re
import struct
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from qmon.model.errors import BadInput, Failure
from qmon.model.samples import Bytes, SampleFormat
from qmon.model.settings import Settings
from qmon.model.source import Replay
from qmon.sources.describe import describe

# Every other encoding is read as i16. The library puts 24 bits into the top of 32.
_DTYPES = {"PCM_U8": "u8", "PCM_24": "i32", "PCM_32": "i32", "FLOAT": "f32", "DOUBLE": "f64"}
_HEADER_BYTES = 1 << 16
_LONGEST = 0xFFFFFFFF
_CUT_SHORT = re.compile(r"(?m)^(data|riff|  Riff size) *: (\d+) \(should be (\d+)")


class _Unsized(io.FileIO):
    """A WAV file whose writer could not go back to fill in its length. This shows the longest in its place."""

    length_at = 0

    def readinto(self, into: Any, /) -> int:
        start, view = self.tell(), memoryview(into)
        count = super().readinto(view) or 0
        for at in (4, self.length_at):
            for index in range(max(0, at - start), min(count, at + 4 - start)):
                view[index] = 0xFF
        return count


def _missing_length_at(path: Path) -> int | None:
    with path.open("rb") as file:
        head, at = file.read(_HEADER_BYTES), 12
    if head[:4] != b"RIFF" or int.from_bytes(head[4:8], "little") + 8 == path.stat().st_size:
        return None
    while at + 8 <= len(head):
        name, length = struct.unpack_from("<4sI", head, at)
        if name == b"data":  # sox and arecord write about 2 GiB
            return at + 4 if length in (0, _LONGEST) or 0x7FFF0000 <= length <= 0x80000000 else None
        at += 8 + length + length % 2
    return None


class WavFile(Replay):
    def __init__(self, settings: Settings) -> None:
        path = Path(settings.source).expanduser()
        with ExitStack() as stack:
            unsized = None
            if length_at := _missing_length_at(path):
                unsized = stack.enter_context(_Unsized(path))
                unsized.length_at = length_at
            try:
                file = self._file = stack.enter_context(soundfile.SoundFile(unsized or path))
            except soundfile.LibsndfileError as error:
                raise BadInput(
                    f"{path.name} is not a WAV file: {error.error_string} Check that it is the right file."
                ) from None
            if not file.seekable():
                raise BadInput(f"qmon cannot play the encoding of {path.name}, {file.subtype}. Convert it to PCM.")
            self._stored = SampleFormat(_DTYPES.get(file.subtype, "i16"), file.channels)
            notices: tuple[str, ...] = ()
            if unsized:
                notices = (f"The header of {path.name} has no length. {file.frames:,} frames are played.",)
            elif any(int(said) > int(held) for _, said, held in _CUT_SHORT.findall(file.extra_info)):
                notices = (f"{path.name} is cut short. The {file.frames:,} frames that it holds are played.",)
            self.info = describe(settings, "REPLAY", path.name, self._stored, file.samplerate, file.frames, notices)
            self.files = (path,)
            self._opened = stack.pop_all()

    def read(self, frame: int, into: Bytes) -> None:
        stored = self._stored
        frames = into.view(stored.component).reshape(-1, stored.channels)
        decoded = np.empty(frames.shape, np.int16) if stored.dtype == "u8" else frames
        try:
            self._file.seek(frame)
            if len(self._file.read(out=decoded)) < len(frames):
                raise Failure(f"{self.info.name} became shorter while it was played. Start again.")
        except soundfile.LibsndfileError as error:
            raise Failure(f"Cannot read {self.info.name}: {error.error_string} Check the file.") from None
        if decoded is not frames:
            frames[:] = (decoded >> 8) + 128

    def close(self) -> None:
        self._opened.close()


def open_source(settings: Settings) -> WavFile:
    return WavFile(settings)

"""Replay of a WAV file: PCM and floats straight from the file, and other encodings through libsndfile."""

import io
import os
from contextlib import ExitStack
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from qmon.model.errors import BadInput, Failure
from qmon.model.samples import Bytes, SampleFormat
from qmon.model.settings import Settings
from qmon.model.source_kinds import SourceInfo
from qmon.model.text import is_valid
from qmon.sources.describe import describe
from qmon.sources.files.names import Named, read_name, wav_is_iq
from qmon.sources.files.positional import PositionalFile
from qmon.sources.files.raw import RawFile
from qmon.sources.files.riff import WavLayout, read_layout
from qmon.sources.files.sample_format import FileSampleFormat
from qmon.sources.interface.source import Replay

# The type that each is played as, and the bytes that a sample takes in the file. Other encodings are decoded to i16.
_PLAIN = {
    "PCM_U8": ("u8", 1), "PCM_16": ("i16", 2), "PCM_24": ("i32", 3), "PCM_32": ("i32", 4), "FLOAT": ("f32", 4),
    "DOUBLE": ("f64", 8),
}  # fmt: skip
_HEADER_BYTES = 1 << 20
_STATES = {
    "cut short": "{name} is cut short. The {frames:,} frames that it holds are played.",
    "no length": "The header of {name} has no length. {frames:,} frames are played.",
    "out of date": "The length in the header of {name} is out of date. All its {frames:,} frames are played.",
}


class _Pcm24(RawFile):
    """Each sample goes into the top of 32 bits."""

    big_endian = False

    def _read_at(self, position: int, into: Bytes) -> None:
        packed = np.empty((len(into) // 4, 3), np.uint8)
        self._file.read(position, packed.reshape(-1))
        samples = into.reshape(-1, 4)
        samples[:, 0] = 0
        samples[:, 1:] = packed[:, ::-1] if self.big_endian else packed


class _Unsized(io.FileIO):
    """A WAV file whose header has wrong lengths. They read as 0xFFFFFFFF, so that libsndfile reads to the end."""

    length_at = 0

    def readinto(self, into: Any, /) -> int:
        start, view = self.tell(), memoryview(into)
        count = super().readinto(view) or 0
        for at in (4, self.length_at):
            for index in range(max(0, at - start), min(count, at + 4 - start)):
                view[index] = 0xFF
        return count


class _Encoded(Replay):
    def __init__(self, path: Path, info: SourceInfo, file: soundfile.SoundFile, opened: ExitStack) -> None:
        self.info, self.files, self._file, self._opened = info, (path,), file, opened

    def read(self, frame: int, into: Bytes) -> None:
        frames = into.view(np.int16).reshape(-1, self._file.channels)
        try:
            self._file.seek(frame)
            if len(self._file.read(out=frames)) < len(frames):
                raise Failure(f"{self.info.name} was truncated while it was being played. Start again.")
        except soundfile.LibsndfileError as error:
            raise Failure(f"Cannot read {self.info.name}: {error.error_string} Check the file.") from None

    def close(self) -> None:
        self._opened.close()


def _describe(
    path: Path, settings: Settings, layout: WavLayout, form: SampleFormat, sample_rate: int, frames: int
) -> SourceInfo:
    notices: tuple[str, ...] = ()
    if layout.state != "whole":
        notices = (_STATES[layout.state].format(name=path.name, frames=frames),)
    centre, asked_iq = None, f"c{form.dtype}" == settings.dtype
    may_be_iq = settings.dtype is None and settings.channels in (None, 1)
    if form.channels == 2 and (asked_iq or (may_be_iq and wav_is_iq(path.name, layout.is_tuned))):
        if not asked_iq:
            notices += (f"{path.name} is read as I/Q. Set channels to 2 if it holds two real channels.",)
        form = SampleFormat(f"c{form.dtype}")
        if (centre := layout.centre_frequency) is None:
            centre = read_name(path.name, replace(settings, dtype=form.dtype)).centre_frequency
            notices += Named(centre_frequency=centre).notices(path.name)
    return describe(settings, "REPLAY", path.name, form, sample_rate, frames, notices, centre)


def _plain(path: Path, settings: Settings, layout: WavLayout, file: soundfile.SoundFile) -> RawFile:
    dtype, sample_bytes = _PLAIN[file.subtype]
    form = SampleFormat(dtype, file.channels)
    if not layout.data or layout.block_bytes > sample_bytes * file.channels:
        raise BadInput(f"The header of {path.name} contradicts itself. Write the file again with sox.")
    *firsts, frames = accumulate((length // (sample_bytes * file.channels) for _, length in layout.data), initial=0)
    segments = [(first, start) for first, (start, _) in zip(firsts, layout.data, strict=True)]
    info = _describe(path, settings, layout, form, file.samplerate, frames)
    if sample_bytes == 3:
        source = _Pcm24(PositionalFile(path), info, segments)
        source.big_endian = layout.order == "big"
        source.stored_group_bytes = 3 * file.channels
        return source
    stored = FileSampleFormat(form.component.newbyteorder(layout.order))
    return RawFile(PositionalFile(path), info, segments, stored)


def open_replay(path: Path, settings: Settings) -> Replay:
    layout = read_layout(path)
    with ExitStack() as stack:
        unsized = stack.enter_context(_Unsized(path))
        is_stale = layout.state in ("no length", "out of date") and unsized.read(4) in (b"RIFF", b"RIFX")
        if is_stale:
            unsized.length_at = layout.data[0][0] - 4
            unsized.seek(0)
        name = str(path) if is_valid(str(path)) else os.fsencode(path)
        shown: str | bytes | io.IOBase = unsized if is_stale else name
        if len(layout.data) > 1:  # the library refuses a second chunk of samples
            unsized.seek(0)
            shown = io.BytesIO(unsized.read(min(sum(layout.data[0]), _HEADER_BYTES)))
        try:
            file = stack.enter_context(soundfile.SoundFile(shown))
        except soundfile.LibsndfileError as error:
            raise BadInput(
                f"{path.name} cannot be read as a WAV file: {error.error_string} Check that it is the right file."
            ) from None
        if file.subtype in _PLAIN:
            return _plain(path, settings, layout, file)
        is_out_of_reach = layout.state == "out of date" and (not is_stale or layout.data[0][1] >> 32)
        if not file.seekable() or is_out_of_reach or len(layout.data) > 1:
            raise BadInput(f"qmon cannot play all of {path.name}, which is {file.subtype}. Convert it to PCM.")
        info = _describe(path, settings, layout, SampleFormat("i16", file.channels), file.samplerate, file.frames)
        return _Encoded(path, info, file, stack.pop_all())

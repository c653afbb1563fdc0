"""Replay of uncompressed, interleaved samples, either in a raw file or inside another format."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from qmon.model.samples import Bytes
from qmon.model.settings import Settings, parse_as, size
from qmon.model.source_kinds import SourceInfo
from qmon.sources.describe import cut_short, describe
from qmon.sources.files.names import read_name
from qmon.sources.files.positional import PositionalFile, UnpackedFile
from qmon.sources.files.sample_format import FileSampleFormat
from qmon.sources.files.sidecar import read_sidecar
from qmon.sources.interface.byte_order import is_big_endian, swap
from qmon.sources.interface.source import Replay


class RawFile(Replay):
    """Samples stored in segments, each given as (first frame, file offset). Headers may lie between segments."""

    def __init__(
        self, file: PositionalFile | UnpackedFile, info: SourceInfo, segments: Sequence[tuple[int, int]],
        stored: FileSampleFormat | None = None,
    ) -> None:  # fmt: skip
        self.info, self.files, self.parallel = info, (file.path,), file.parallel
        self._file, self._segments = file, segments
        self._stored = None if stored is None or stored.is_played_as_stored else stored
        played = info.format.component
        self.stored_group_bytes = (
            info.format.group_bytes * (stored.component if stored else played).itemsize // played.itemsize
        )

    def read(self, frame: int, into: Bytes) -> None:
        form = self.info.format
        segments = self._segments
        while len(into):
            index = bisect_right(segments, frame, key=lambda segment: segment[0])
            first, position = segments[index - 1]
            part = into[: form.nbytes(segments[index][0] - frame)] if index < len(segments) else into
            self._read_at(position + (frame - first) // form.group_frames * self.stored_group_bytes, part)
            frame, into = frame + form.frames_in(len(part)), into[len(part) :]

    def _read_at(self, position: int, into: Bytes) -> None:
        if self._stored is None:
            self._file.read(position, into)
            return
        if self._stored.component.newbyteorder() == self.info.format.component:
            self._file.read(position, into)
            swap(into, self._stored.component.itemsize)
            return
        data = np.empty(len(into) // self.info.format.group_bytes * self.stored_group_bytes, np.uint8)
        self._file.read(position, data)
        self._stored.convert(data, into)

    def close(self) -> None:
        self._file.close()


def open_replay(path: Path, settings: Settings) -> RawFile:
    """Options come before the text beside the file, and that comes before the file's name."""
    offset = parse_as(size(0, 1 << 50), "offset", dict(settings.source_options).get("offset", "0"))
    beside = read_sidecar(path)
    known = beside.completing(settings)
    named = read_name(path.name, known)
    notices = beside.notices() + named.notices(path.name)
    settings = replace(settings, dtype=known.dtype or named.dtype, channels=known.channels)
    if not settings.dtype:
        notices += (f"{path.name} is read as raw i16. Set dtype if it holds another type.",)
    rate = beside.sample_rate or named.sample_rate
    centre = beside.centre_frequency or named.centre_frequency
    info = describe(settings, "REPLAY", path.name, None, rate, None, notices, centre, rate_is_inferred=True)
    form = info.format
    nbytes = max(0, path.stat().st_size - offset)
    frames = form.frames_in(nbytes)
    notices = info.notices + cut_short(path.name, frames, form.frames_in(beside.nbytes - offset))
    if rest := nbytes % form.group_bytes:
        notices += (f"{path.name} ends inside a frame. Its last {rest} B are left out.",)
    stored = FileSampleFormat(form.component.newbyteorder(">")) if is_big_endian(settings) else None
    source = RawFile(PositionalFile(path), replace(info, frames=frames, notices=notices), [(0, offset)], stored)
    source.files += beside.files
    return source

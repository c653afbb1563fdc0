"""Replay of uncompressed, interleaved samples, either in a raw file or inside another format."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from qmon.model.samples import Bytes
from qmon.model.settings import Settings, parse_as, size
from qmon.model.source_kinds import SourceInfo
from qmon.sources.describe import describe
from qmon.sources.files.names import read_name
from qmon.sources.files.positional import PositionalFile, UnpackedFile
from qmon.sources.files.sample_format import FileSampleFormat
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
        data = np.empty(len(into) // self.info.format.group_bytes * self.stored_group_bytes, np.uint8)
        self._file.read(position, data)
        self._stored.convert(data, into)

    def close(self) -> None:
        self._file.close()


def open_replay(path: Path, settings: Settings) -> RawFile:
    offset = parse_as(size(0, 1 << 50), "offset", dict(settings.source_options).get("offset", "0"))
    named = read_name(path.name, settings)
    notices = named.notices(path.name)
    if not (dtype := settings.dtype or named.dtype):
        notices += (f"{path.name} is read as raw i16. Set dtype if it holds another type.",)
    info = describe(
        replace(settings, dtype=dtype), "REPLAY", path.name, None, named.sample_rate, None, notices,
        named.centre_frequency, rate_is_inferred=True,
    )  # fmt: skip
    groups, rest = divmod(max(0, path.stat().st_size - offset), info.format.group_bytes)
    if rest:
        info = replace(
            info, notices=(*info.notices, f"{path.name} ends inside a frame. Its last {rest} B are left out.")
        )
    return RawFile(PositionalFile(path), replace(info, frames=groups * info.format.group_frames), [(0, offset)])

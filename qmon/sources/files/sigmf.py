"""Replay of a SigMF recording: a metadata file beside a data file, or both in an archive."""

import re
import tarfile
from bisect import bisect_right
from pathlib import Path, PurePosixPath
from typing import IO, Annotated

import msgspec
import numpy as np

from qmon.model.errors import BadInput
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.model.source import SourceInfo
from qmon.sources.describe import cut_short, describe
from qmon.sources.files.raw import RawFile
from qmon.sources.files.sample_format import FileSampleFormat

_MAX_META_BYTES = 64 << 20
_META, _DATA = ".sigmf-meta", ".sigmf-data"
_DATATYPE = re.compile(r"([rc])(f16|f32|f64|[iu](?:8|16|32))(?:_([lb]e))?")
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]


class _Core(msgspec.Struct, rename=lambda name: f"core:{name}"):
    pass


class _Global(_Core):
    datatype: str
    sample_rate: Annotated[float, msgspec.Meta(ge=0.001, le=1e12)] | None = None
    num_channels: Annotated[int, msgspec.Meta(ge=1)] = 1
    dataset: Annotated[str, msgspec.Meta(pattern=r"^[^/\\\x00]+$")] | None = None
    offset: _Count = 0
    trailing_bytes: _Count = 0
    metadata_only: bool = False


class _Capture(_Core):
    sample_start: _Count = 0
    header_bytes: _Count = 0
    frequency: Annotated[float, msgspec.Meta(ge=-1e15, le=1e15)] | None = None


class _Annotation(_Core):
    sample_start: _Count = 0
    sample_count: _Count = 0


class _Meta(msgspec.Struct):
    about: _Global = msgspec.field(name="global")
    captures: list[_Capture] = []
    annotations: list[_Annotation] = []


class _Segments(RawFile):
    """Each segment is its first frame, and the position of that in the file. Headers may lie between them."""

    def __init__(self, path: Path, info: SourceInfo, stored: FileSampleFormat, segments: list[tuple[int, int]]) -> None:
        super().__init__(path, info, stored=stored)
        self._segments = segments

    def read(self, frame: int, into: Bytes) -> None:
        frame_bytes, segments = self.info.format.frame_bytes, self._segments
        while len(into):
            index = bisect_right(segments, frame, key=lambda segment: segment[0])
            first, position = segments[index - 1]
            part = into[: (segments[index][0] - frame) * frame_bytes] if index < len(segments) else into
            self.read_at(position + (frame - first) * self.stored_frame_bytes, part)
            frame, into = frame + len(part) // frame_bytes, into[len(part) :]


def _read_meta(name: str, file: IO[bytes]) -> _Meta:
    if len(data := file.read(_MAX_META_BYTES + 1)) > _MAX_META_BYTES:
        raise BadInput(f"The metadata of {name} is larger than the limit of 64 MiB. Remove some annotations.")
    try:
        meta = msgspec.json.decode(data.decode("utf-8-sig"), type=_Meta, strict=False)
    except UnicodeDecodeError:
        raise BadInput(f"The metadata of {name} is not UTF-8 text. Save it as UTF-8.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{name} is not valid SigMF: {str(error)[:200]}. Correct its metadata.") from None
    if meta.about.metadata_only:
        raise BadInput(f"{name} is metadata only. Name a recording that has samples.")
    return meta


def _open_pair(path: Path) -> tuple[_Meta, Path, int, int]:
    """The metadata, the file with the samples, and where in it they start and how many bytes they should take."""
    path.stat()
    meta_path = path if path.suffix.lower() == _META else path.with_suffix(_META)
    if not meta_path.is_file():
        raise BadInput(f"{path.name} has no {meta_path.name} beside it. Put that there.")
    with meta_path.open("rb") as file:
        meta = _read_meta(meta_path.name, file)
    data_path = path.parent / meta.about.dataset if meta.about.dataset else path.with_suffix(_DATA)
    if not data_path.is_file():
        raise BadInput(f"{path.name} has no {data_path.name[:200]} beside it. Put that there.")
    return meta, data_path, 0, data_path.stat().st_size


def _open_archive(path: Path) -> tuple[_Meta, Path, int, int]:
    members: dict[PurePosixPath, tarfile.TarInfo] = {}
    try:
        with tarfile.open(path, "r:") as archive:
            try:
                for member in archive:
                    name = PurePosixPath(member.name)
                    if member.isfile() and not member.issparse() and not name.name.startswith("._"):  # from macOS
                        members[name] = member
            except tarfile.ReadError:
                pass  # cut short: what came before the cut can be played
            names = [name for name in members if name.suffix == _META]
            if len(names) != 1 or (file := archive.extractfile(members[names[0]])) is None:
                raise BadInput(f"{path.name} holds {len(names)} recordings. Unpack it with tar, and name a {_META}.")
            meta = _read_meta(path.name, file)
    except (tarfile.TarError, ValueError, OverflowError) as error:
        raise BadInput(f"{path.name} is not a SigMF archive ({error}). Unpack it, and name its {_META}.") from None
    data = members.get(names[0].parent / meta.about.dataset if meta.about.dataset else names[0].with_suffix(_DATA))
    if data is None:
        raise BadInput(f"{path.name} holds metadata but no samples. Check that it is whole.")
    return meta, path, data.offset_data, data.size


def _stored(name: str, datatype: str) -> FileSampleFormat:
    match = _DATATYPE.fullmatch(datatype.strip().lower())
    if match is None or not (match[3] or match[2][1:] == "8"):
        raise BadInput(f"{name} has the datatype {datatype[:40]!r}. Give one like cf32_le, ri16_be or cu8.")
    order = ">" if match[3] == "be" else "<"
    return FileSampleFormat(np.dtype(f"{order}{match[2][0]}{int(match[2][1:]) // 8}"), 1 + (match[1] == "c"))


def open_source(settings: Settings) -> RawFile:
    path = Path(settings.source).expanduser()
    meta, data_path, start, nbytes = (_open_archive if path.suffix.lower() == ".sigmf" else _open_pair)(path)
    about, stored = meta.about, _stored(path.name, meta.about.datatype)
    frame_bytes = stored.sample_bytes * about.num_channels
    captures = sorted(meta.captures, key=lambda capture: capture.sample_start)
    segments = [(0, start)]
    for capture in captures:
        if capture.header_bytes:
            first, (before, position) = max(0, capture.sample_start - about.offset), segments[-1]
            segments.append((first, position + (first - before) * frame_bytes + capture.header_bytes))

    def frames_before(end: int) -> int:
        firsts = [first for first, _ in segments[1:]] + [end]
        counts = ((first, (end - position) // frame_bytes) for first, position in segments)
        return max((min(first + n, stop) for (first, n), stop in zip(counts, firsts, strict=True) if n > 0), default=0)

    end = start + nbytes - about.trailing_bytes
    frames = frames_before(min(end, data_path.stat().st_size))
    marked = max((one.sample_start + one.sample_count for one in meta.annotations), default=0) - about.offset
    promised = max(frames_before(end + frame_bytes - 1), marked)
    notices = stored.notices(path.name) + cut_short(path.name, frames, promised)
    frequencies = [capture.frequency for capture in captures if capture.frequency is not None]
    if len(set(frequencies)) > 1:
        notices += (f"{path.name} was retuned while it was recorded. Spectra are labelled with its first frequency.",)
    form, centre = stored.format(about.num_channels), next(iter(frequencies), None)
    info = describe(settings, "REPLAY", path.name, form, about.sample_rate, frames, notices, centre)
    source = _Segments(data_path, info, stored, segments)
    source.files = (path,) if data_path == path and start else (path.with_suffix(_META), data_path)
    return source

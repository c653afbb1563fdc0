"""Replay of a SigMF recording: a metadata file beside a data file, or both in an archive."""

import contextlib
import json
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import IO, Annotated, Any

import msgspec
import numpy as np

from qmon.model.errors import BadInput
from qmon.model.settings import Settings
from qmon.sources.describe import cut_short, describe
from qmon.sources.files.clock import clock_seconds
from qmon.sources.files.positional import PositionalFile, UnpackedFile
from qmon.sources.files.raw import RawFile
from qmon.sources.files.sample_format import FileSampleFormat
from qmon.sources.interface.gaps import Gaps

_MAX_META_BYTES = 64 << 20
_CLOCK_ERROR_S = 0.001
_CLOCK_DRIFT = 1e-4
_META, _DATA = ".sigmf-meta", ".sigmf-data"
_DATATYPE = re.compile(r"([rc]?)(f16|f32|f64|[iu](?:8|16|32|64))(?:_([lb])e?)?")
_ARCHIVE_ERRORS = (
    tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OverflowError, RuntimeError,
)  # fmt: skip
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]


class _Core(msgspec.Struct, rename=lambda name: f"core:{name}"):
    """Only fields that locate the samples are validated. Like the reference library, qmon accepts other errors."""


class _Global(_Core):
    datatype: str
    sample_rate: Any = None
    num_channels: Annotated[int, msgspec.Meta(ge=1)] = 1
    dataset: Annotated[str, msgspec.Meta(pattern=r"^(?![/\\]|[A-Za-z]:|.*\.\.[/\\])[^\x00]+$")] | None = None
    offset: _Count = 0
    trailing_bytes: _Count = 0
    metadata_only: bool = False


class _Capture(_Core):
    sample_start: Any = 0
    header_bytes: _Count = 0
    frequency: Any = None
    global_index: Any = None
    datetime: Any = None


class _Meta(msgspec.Struct):
    about: _Global = msgspec.field(name="global")
    captures: list[_Capture] | None = None
    annotations: Any = None


@dataclass(frozen=True, slots=True)
class _Recording:
    meta: _Meta
    meta_path: Path
    file: PositionalFile | UnpackedFile
    start: int  # of the samples in the file
    nbytes: int  # their expected size


def _number(value: Any, low: float, high: float) -> float | None:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if low <= (number := float(value)) <= high:
            return number
    return None


def _count(value: Any) -> int:
    return int(_number(value, 0, 1 << 62) or 0)


def _read_meta(name: str, file: IO[bytes]) -> _Meta:
    if len(data := file.read(_MAX_META_BYTES + 1)) > _MAX_META_BYTES:
        raise BadInput(f"The metadata of {name} is larger than the limit of 64 MiB. Remove some annotations.")
    try:
        meta = msgspec.convert(json.loads(data), _Meta, strict=False)
    except UnicodeDecodeError:
        raise BadInput(f"The metadata of {name} is not UTF-8 text. Save it as UTF-8.") from None
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise BadInput(f"{name} is not valid SigMF: {str(error)[:200]}. Correct its metadata.") from None
    if meta.about.metadata_only:
        raise BadInput(f"{name} is metadata only. Choose a recording that has samples.")
    return meta


def _open_pair(meta_path: Path) -> _Recording:
    with meta_path.open("rb") as text:
        meta = _read_meta(meta_path.name, text)
    data_path = meta_path.parent / meta.about.dataset if meta.about.dataset else meta_path.with_suffix(_DATA)
    if not data_path.is_file():
        raise BadInput(f"{meta_path.name} has no {data_path.name[:200]} beside it. Put both in one folder.")
    file = PositionalFile(data_path)
    return _Recording(meta, meta_path, file, 0, file.size)


def _meta_member(path: Path, members: Iterable[str]) -> str:
    names = [name for name in members if name.endswith(_META) and not PurePosixPath(name).name.startswith("._")]
    if len(names) != 1:
        raise BadInput(f"{path.name} holds {len(names)} recordings. Unpack it, and open one {_META} file.")
    return names[0]


def _data_member(path: Path, members: Iterable[str], meta_name: str, meta: _Meta) -> str:
    beside = PurePosixPath(meta_name)
    wanted = beside.parent / meta.about.dataset if meta.about.dataset else beside.with_suffix(_DATA)
    for name in members:
        if PurePosixPath(name) == wanted:
            return name
    raise BadInput(f"{path.name} holds metadata but no samples. Check that it is complete.")


def _open_zip(path: Path) -> _Recording:
    with zipfile.ZipFile(path) as archive:
        with archive.open(meta_name := _meta_member(path, archive.namelist())) as text:
            meta = _read_meta(path.name, text)
        data = archive.getinfo(_data_member(path, archive.namelist(), meta_name, meta))
        with archive.open(data) as member:
            return _Recording(meta, path, UnpackedFile(path, member, data.file_size), 0, data.file_size)


def _open_tar(path: Path, is_compressed: bool) -> _Recording:
    members: dict[str, tarfile.TarInfo] = {}
    with tarfile.open(path, "r:*" if is_compressed else "r:") as archive:
        with contextlib.suppress(tarfile.ReadError):  # cut short: what came before the cut can be played
            for member in archive:
                if member.isfile() and not member.issparse():
                    members[member.name] = member
        meta_name = _meta_member(path, members)
        meta = _read_meta(path.name, tarfile.ExFileObject(archive, members[meta_name]))
        data = members[_data_member(path, members, meta_name, meta)]
        if is_compressed:
            file = UnpackedFile(path, tarfile.ExFileObject(archive, data), data.size)
            return _Recording(meta, path, file, 0, data.size)
        return _Recording(meta, path, PositionalFile(path), data.offset_data, data.size)


def _open(path: Path) -> _Recording:
    if not path.exists() and (meta_path := Path(f"{path}{_META}")).is_file():
        return _open_pair(meta_path)
    with path.open("rb") as file:
        head = file.read(512)
    if path.suffix.lower() != _DATA:
        try:
            if head.startswith(b"PK"):
                return _open_zip(path)
            if (is_compressed := head.startswith((b"\x1f\x8b", b"\xfd7zXZ", b"BZh"))) or head[257:262] == b"ustar":
                return _open_tar(path, is_compressed)
        except _ARCHIVE_ERRORS as error:
            raise BadInput(f"{path.name} is a damaged SigMF archive ({error}). Copy it again.") from None
        if path.suffix.lower() == _META or not path.with_suffix(_META).is_file():
            return _open_pair(path)
    if not (meta_path := path.with_suffix(_META)).is_file():
        raise BadInput(f"{path.name} has no {meta_path.name} beside it. Put both in one folder.")
    return _open_pair(meta_path)


def _stored(name: str, datatype: str) -> FileSampleFormat:
    if (match := _DATATYPE.fullmatch(datatype.strip().lower())) is None:
        raise BadInput(f"{name} has the datatype {datatype[:40]!r}. Give one like cf32_le, ri16_be or cu8.")
    order = ">" if match[3] == "b" else "<"
    return FileSampleFormat(np.dtype(f"{order}{match[2][0]}{int(match[2][1:]) // 8}"), 1 + (match[1] == "c"))


def _annotated_frames(meta: _Meta) -> int:
    marks = [one for one in meta.annotations if isinstance(one, dict)] if isinstance(meta.annotations, list) else []
    ends = (_count(one.get("core:sample_start")) + _count(one.get("core:sample_count")) for one in marks)
    return max(ends, default=0) - meta.about.offset


def _samples_between(before: _Capture, after: _Capture, rate: float | None) -> int | None:
    """That were lost, by the captures' places in the original stream or else by their times. None for no gap."""
    stored = _count(after.sample_start) - _count(before.sample_start)
    if before.global_index is not None and after.global_index is not None:
        lost = _count(after.global_index) - _count(before.global_index) - stored
        return max(0, lost) if lost else None
    times = [str(before.datetime), str(after.datetime)]
    elapsed_s = clock_seconds(times[1]) - clock_seconds(times[0])
    if rate is None or not elapsed_s > 0:
        return None
    error_s = _CLOCK_ERROR_S if any("." in time for time in times) else 1
    is_late = elapsed_s * (1 - _CLOCK_DRIFT) > (stored + 1) / rate + error_s
    return round(elapsed_s * rate) - stored if is_late else None


def _tuning(capture: _Capture) -> float | None:
    return _number(capture.frequency, -1e15, 1e15)


def _gaps(captures: list[_Capture], offset: int, rate: float | None) -> Gaps:
    """A change of tuning is a break in the signal too."""
    frames = []
    missing = 0
    placed = captures[0] if captures else _Capture()  # the latest that says where it lies
    for before, after in pairwise(captures):
        lost = None
        if after.global_index is not None or placed.global_index is None:
            lost = _samples_between(placed, after, rate)
            placed = after
        if lost is not None or len({_tuning(before), _tuning(after)} - {None}) > 1:
            frames.append(max(0, _count(after.sample_start) - offset))
            missing += lost or 0
    return Gaps(tuple(frames), missing, unit="sample")


def _play(name: str, recording: _Recording, settings: Settings) -> RawFile:
    about, stored = recording.meta.about, _stored(name, recording.meta.about.datatype)
    frame_bytes = stored.sample_bytes * about.num_channels
    captures = sorted(recording.meta.captures or (), key=lambda capture: _count(capture.sample_start))
    segments = [(0, recording.start)]
    for capture in captures:
        if capture.header_bytes:
            first, (before, position) = max(0, _count(capture.sample_start) - about.offset), segments[-1]
            segments.append((first, position + (first - before) * frame_bytes + capture.header_bytes))

    def frames_before(end: int) -> int:
        firsts = [first for first, _ in segments[1:]] + [end]
        counts = ((first, (end - position) // frame_bytes) for first, position in segments)
        return max((min(first + n, stop) for (first, n), stop in zip(counts, firsts, strict=True) if n > 0), default=0)

    end = recording.start + recording.nbytes - about.trailing_bytes
    frames = frames_before(min(end, recording.file.size))
    promised = max(frames_before(end + frame_bytes - 1), _annotated_frames(recording.meta))
    notices = stored.notices(name) + cut_short(name, frames, promised)
    rate = _number(about.sample_rate, 0.001, 1e12)
    if rate is None and about.sample_rate is not None and settings.sample_rate is None:
        notices += (f"{name} has the sample rate {str(about.sample_rate)[:40]}, which is ignored. Set sample-rate.",)
    frequencies = {hertz for one in captures if (hertz := _tuning(one)) is not None}
    unread = [one.frequency for one in captures if one.frequency is not None and _tuning(one) is None]
    if unread and settings.centre_frequency is None:
        notices += (f"{name} has the frequency {str(unread[0])[:40]}, which is ignored. Set centre-frequency.",)
    if len(frequencies) > 1:
        notices += (
            f"{name} was retuned while it was recorded, between {min(frequencies):,.12g} and {max(frequencies):,.12g} "
            "Hz. Spectra show offsets from the tuning, and each change is played as a gap.",
        )
    centre = frequencies.pop() if len(frequencies) == 1 else None
    form = stored.format(about.num_channels)
    info = describe(settings, "REPLAY", name, form, rate, frames, notices, centre)
    source = RawFile(recording.file, info, segments, stored)
    source.gaps = _gaps(captures, about.offset, rate)
    return source


def open_replay(path: Path, settings: Settings) -> RawFile:
    recording = _open(path)
    with ExitStack() as stack:
        stack.callback(recording.file.close)
        source = _play(path.name, recording, settings)
        stack.pop_all()
    source.files = tuple(dict.fromkeys((recording.meta_path, recording.file.path)))
    return source

"""Identifies a file's format, by its content and then by its name, and opens it."""

import contextlib
import os
import re
import struct
import zipfile
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from qmon.model.errors import BadInput, suggest
from qmon.model.results.file_names import about_path, series_of
from qmon.model.settings import Settings
from qmon.sources.describe import shape_text, source_options
from qmon.sources.files.arrays.stored import NoSamples, StoredArray
from qmon.sources.files.folder import FolderReplay, folder_hint
from qmon.sources.files.foreign import foreign_by_content, foreign_by_suffix
from qmon.sources.files.series import SeriesReplay, series_hint
from qmon.sources.interface.source import Replay

if TYPE_CHECKING:
    from qmon.sources.files.saved import Saved

_HEAD_BYTES = 16384
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_NUMBERS = re.compile(rb'(?m)^(?:[,;\t" ]*+[-+.]*+\d[-+\d.,;eE\t" ]*+\r?\n){4}')


@dataclass(frozen=True, slots=True)
class FileFormat:
    name: str  # as `format=` gives it
    title: str
    module: str  # has `open_replay(path, settings)`, or in arrays `open_array(path, settings)`
    suffixes: tuple[str, ...] = ()
    start: bytes | None = None  # a regular expression for the file's first bytes
    options: tuple[str, ...] = ("dataset", "transpose")

    @property
    def holds_arrays(self) -> bool:
        return self.module.startswith("arrays.")

    def reader(self) -> ModuleType:
        return import_module(f"qmon.sources.files.{self.module}")


_TABLE_OPTIONS = ("dataset", "transpose", "field")
_SCALED_OPTIONS = ("dataset", "transpose", "scale")
_HDF5_OPTIONS = (*_SCALED_OPTIONS, "field")
RAW = FileFormat("raw", "Raw samples", "raw", options=("offset", "byte-order"))
SIGMF = FileFormat("sigmf", "SigMF recording", "sigmf", (".sigmf", ".sigmf-meta", ".sigmf-data"), options=())
NPZ = FileFormat("npz", "NumPy archive", "arrays.npz", (".npz",), options=_TABLE_OPTIONS)
HDF5 = FileFormat("hdf5", "HDF5 or NeXus file", "arrays.hdf5", (".h5", ".hdf5", ".hdf", ".nxs"), options=_HDF5_OPTIONS)
CSV = FileFormat("csv", "Table in text", "arrays.text", (".csv", ".tsv", ".txt"))
_WAV_START = rb"(RIF[FX]|RF64)....WAVE|riff\x2e\x91"
_MATLAB_START = rb"MATLAB \d|.{124}(\x00\x01IM|\x01\x00MI)[\x00\x0e\x0f]\0\0"
_MATLAB_4_TYPES = {0: 8, 1: 4, 2: 4, 3: 2, 4: 2, 5: 1}  # with the bytes of a value
_TIFF_START = rb"II\*\0|MM\0\*|II\+\0\x08\0|MM\0\+\0\x08"
MATLAB = FileFormat("mat", "MATLAB file", "arrays.matlab", (".mat",), _MATLAB_START, _SCALED_OPTIONS)
NPY = FileFormat("npy", "NumPy file", "arrays.npy", (".npy",), rb"\x93NUMPY", ("transpose", "field"))
TIFF = FileFormat(
    "tiff",
    "TIFF stack",
    "arrays.tiff",
    (".tif", ".tiff", ".btf", ".stk", ".lsm"),
    _TIFF_START,
    (*_SCALED_OPTIONS, "channel"),
)
_PICTURE_START = (
    rb"\x89PNG\r\n|BM....\x00{4}..\x00\x00[\x28\x6c\x7c]\x00{3}|P[56](\s|#[^\n]*\n)+\d+(\s|#[^\n]*\n)+\d+\s"
    rb"|\xff\xd8\xff[\xe0-\xef]..(JFIF|Exif|Adobe)|\xff\xd8\xff\xdb\x00"
)
_PICTURE_SUFFIXES = (".png", ".bmp", ".jpg", ".jpeg", ".pgm", ".ppm")
FOLDER = FileFormat("folder", "Folder of images", "folder")
FORMATS = (
    FileFormat("wav", "WAV file", "wav", (".wav", ".wave", ".w64", ".rf64"), _WAV_START, ()),
    NPY,
    NPZ,
    SIGMF,
    MATLAB,
    HDF5,
    TIFF,
    FileFormat("picture", "Picture", "arrays.picture", _PICTURE_SUFFIXES, _PICTURE_START, ("transpose",)),
    FileFormat("tdms", "TDMS file", "arrays.tdms", (".tdms",), rb"TDSm.\0\0\0", _SCALED_OPTIONS),
    CSV,
    RAW,
)


def _is_hdf5(path: Path) -> bool:
    with path.open("rb") as file:
        for position in (0, *(512 << doublings for doublings in range(12))):  # a user block may come first
            file.seek(position)
            if file.read(8) == _HDF5_SIGNATURE:
                return True
    return False


def _is_matlab_4(path: Path, head: bytes) -> bool:
    """Version 4, which PicoScope writes, has no signature. Its first matrix starts with five numbers and a name."""
    is_big = head[:3] in (b"\0\0\3", b"\0\0\4")
    code, rows, columns, is_complex, name_bytes = struct.unpack(">5I" if is_big else "<5I", head[:20].ljust(20, b"\0"))
    kind, storage = divmod(code - 1000 * is_big, 10)
    return (
        kind in _MATLAB_4_TYPES
        and storage <= 2  # numbers, text or a sparse matrix
        and is_complex <= 1
        and bool(re.fullmatch(rb"[A-Za-z]\w{0,62}\0", head[20 : 20 + name_bytes]))
        and 0 < rows * columns * _MATLAB_4_TYPES[kind] < path.stat().st_size
    )


def _archived(path: Path, head: bytes) -> FileFormat | None:
    names: list[str] = []
    if head.startswith(b"PK\3\4"):
        # An archive that is cut short has lost its list of names, but starts with its first.
        names = [head[30 : 30 + int.from_bytes(head[26:28], "little")].decode(errors="replace")]
        with contextlib.suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    if any(name.endswith(".sigmf-meta") for name in names) or (head[257:262] == b"ustar" and b".sigmf-" in head):
        return SIGMF
    return NPZ if any(name.endswith(".npy") for name in names) else None


def _belongs_to_sigmf(path: Path) -> bool:
    """A recording's samples may look like anything, so check for SigMF metadata before checking content."""
    if re.search(r"\.sigmf(-data|-meta|\.gz|\.xz)$", path.name.lower()):
        return True
    if not path.exists():
        return Path(f"{path}.sigmf-meta").is_file()
    if not path.is_file() or not (meta := path.with_suffix(".sigmf-meta")).is_file():
        return False
    with meta.open("rb") as file:
        return bool(re.search(rb'"core:dataset"\s*:\s*"%b"' % re.escape(os.fsencode(path.name)), file.read(1 << 20)))


def _by_content(path: Path, head: bytes) -> FileFormat | None:
    if found := next((one for one in FORMATS if one.start and re.match(one.start, head, re.DOTALL)), None):
        return found
    if _is_hdf5(path):
        return HDF5
    if _is_matlab_4(path, head):
        return MATLAB
    if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', head) and b'"core:datatype"' in head:
        return SIGMF
    return _archived(path, head)


def identify(path: Path, settings: Settings) -> FileFormat:
    """Raises BadInput for a format that qmon knows and does not play."""
    if path.is_dir():
        return FOLDER
    if (name := dict(settings.source_options).get("format")) is not None:
        if asked := next((one for one in FORMATS if one.name == name.lower()), None):
            return asked
        raise BadInput(f"There is no format {name[:40]!r}. {suggest(name, (one.name for one in FORMATS))}")
    if _belongs_to_sigmf(path):
        return SIGMF
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if found := _by_content(path, head):
        return found
    by_suffix = next((one for one in FORMATS if path.suffix.lower() in one.suffixes), None)
    if foreign := foreign_by_content(path, head):
        raise BadInput(foreign.refusal(path))
    is_text = not re.search(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]", head)
    if is_text and (by_suffix is CSV or _NUMBERS.search(head)):
        return CSV
    if settings.dtype and (by_suffix is None or not is_text) and not (is_text and foreign_by_suffix(path)):
        return RAW
    if foreign := foreign_by_suffix(path):
        raise BadInput(f"By its name, {foreign.refusal(path)}")
    if by_suffix and not is_text and (by_suffix.start or by_suffix is HDF5):
        raise BadInput(
            f"{path.name} cannot be read, because its content is not what the suffix {path.suffix} suggests. "
            "If it holds raw samples, give their dtype."
        )
    # Unsigned 8-bit samples may well have no control characters, but then they have no line ends either.
    return by_suffix or (CSV if is_text and len(re.findall(rb"[!-~]\r?\n", head)) > 1 else RAW)


def _unused_options(settings: Settings, form: FileFormat) -> tuple[str, ...]:
    known = (*form.options, "format")
    unused = [name for name, _ in settings.source_options if name not in known]
    is_misspelt = any(all(name not in other.options for other in FORMATS) for name in unused)
    if is_misspelt or "dataset" in known:  # or else other samples would play than those asked for
        source_options(settings, *known)
    return (f"This format has no option {', '.join(unused)[:200]}, so that is ignored.",) if unused else ()


def _saved_array(path: Path, form: FileFormat, saved: "Saved", settings: Settings) -> StoredArray | None:
    """The array of a file that qmon wrote in a format which does not describe it."""
    from qmon.sources.files import saved as own

    if not saved.rows and saved.is_closed and path.stat().st_size <= _HEAD_BYTES and form in (CSV, TIFF):
        raise NoSamples(f"{path.name} holds no samples. Check that it is the right file.")
    if form is RAW:
        return own.open_raw(path, saved, settings)
    if form is CSV:
        return own.open_scalars(path, saved, settings)
    if form in (NPY, TIFF) and len(saved.columns) == 1:
        array: StoredArray = form.reader().open_array(path, settings)
        if saved.holds(array.shape[0]):
            return own.describe_array(array, saved.columns[0])
        array.close()
    return None


def _open_format(path: Path, form: FileFormat, settings: Settings, in_folder: bool) -> tuple[Replay, bool]:
    """Also returns whether qmon's own description says how to read it. The libraries load only when needed."""
    saved = None
    if form is HDF5 or about_path(path).is_file():
        from qmon.sources.files.saved import read_saved

        saved = read_saved(path, form is HDF5)
    array = _saved_array(path, form, saved, settings) if saved else None
    source: Replay
    if array or form.holds_arrays:
        from qmon.sources.files.arrays.replay import play

        opened = array or form.reader().open_array(path, settings)
        if in_folder and form in (NPY, HDF5, MATLAB) and len(opened.shape) == 2 and not opened.record_axes:
            opened.image_channels = 1
        source = play(opened, settings)
    else:
        source = form.reader().open_replay(path, settings)
    if saved and (array or form in (HDF5, SIGMF) or saved.holds(path.stat().st_size / saved.row_bytes)):
        source.files = tuple(dict.fromkeys((*source.files, saved.path)))
        source.gaps = saved.gaps(source.info.frames or 0)
        source.info = replace(source.info, notices=source.info.notices + saved.notices(path.name))
    return source, array is not None


def open_source(settings: Settings) -> Replay:
    path = Path(settings.source).expanduser()
    source: Replay
    if path.is_dir():
        source = _open_folder(path, settings)
        notices = source.info.notices
    elif not path.exists() and path.name and (members := series_of(path)):
        source = SeriesReplay(path, members, lambda member: _open_file(member, settings))
        notices = source.info.notices
    else:
        source = _open_file(path, settings)
        notices = source.info.notices + (series_hint(path) or folder_hint(path, source.info))
    source.info = replace(source.info, notices=source.gaps.notices(source.info.name) + notices)
    return source


def _open_folder(path: Path, settings: Settings) -> Replay:
    options = dict(settings.source_options)
    wanted = options.pop("files", None)
    for_each = replace(settings, source_options=tuple(options.items()))
    return FolderReplay(path, wanted, lambda member: _open_file(member, for_each, in_folder=True))


def _open_file(path: Path, settings: Settings, in_folder: bool = False) -> Replay:
    form = identify(path, settings)
    notices = _unused_options(settings, form)
    source, is_described = _open_format(path, form, settings, in_folder)
    if is_described and form is RAW:
        notices = ()
    info = source.info
    if form is RAW and (foreign_by_suffix(path) or any(path.suffix.lower() in one.suffixes for one in FORMATS)):
        notices += (f"{path.name} is played as raw samples, whatever its suffix says.",)
    if info.shape and info.frames and info.record_frames and (rest := info.frames % info.record_frames):
        notices += (f"{path.name} ends {rest:,} pixels into an image of {shape_text(info.shape)}. Check the shape.",)
    source.info = replace(info, notices=info.notices + notices)
    return source

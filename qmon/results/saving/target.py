"""The names that a save may write, and opening one file of it in its format."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from qmon.model.errors import BadInput
from qmon.model.messages import Setup
from qmon.model.results.columns import Columns, input_goes_beside, row_bytes
from qmon.model.results.file_names import Format, about_path, files_of, format_of, is_about, numbered
from qmon.model.results.saving import SaveOptions
from qmon.model.results.spans import Span
from qmon.model.settings import Settings
from qmon.model.units import format_bytes
from qmon.results.formats.accompanied import Accompanied
from qmon.results.formats.arrays import NpyData, RawData, TiffData
from qmon.results.formats.file import ResultFile
from qmon.results.formats.hdf5 import H5File
from qmon.results.formats.hdf5_layout import EmptyFile
from qmon.results.formats.scalars import CsvData
from qmon.results.formats.sigmf import SigmfData
from qmon.results.origin import Origin
from qmon.storage.files import claim, is_device
from qmon.storage.inputs import files_read, refuse_inputs
from qmon.storage.locks import FileLock
from qmon.storage.old_series import old_series

_DATA = {Format.RAW: RawData, Format.NPY: NpyData, Format.TIFF: TiffData, Format.CSV: CsvData}
_HEADER_BYTES = 5 << 10  # a TIFF stack has the largest


def is_stream(path: Path) -> bool:
    return is_device(path) or path.is_fifo()


def paths_for(path: Path, with_sigmf: bool = False) -> list[Path]:
    return [path] if not path.name or is_device(path) else files_of(path, with_sigmf)


def earlier_series(path: Path, is_split: bool, with_sigmf: bool = False) -> list[Path]:
    """What a new save of this name deletes, so that the name plays all of the new data and nothing else."""
    if is_stream(path):
        return []
    members = old_series(path, is_split)
    if is_split:
        members.insert(0, path)
    return [one for member in members for one in paths_for(member, with_sigmf) if one.is_file()]


def claim_all(paths: Sequence[Path], force: bool, own_lock: bool = False) -> None:
    """Raises BadInput unless all may be written. The HDF5 file beside another format goes with that file."""
    for path in paths:
        claim(str(path), force or is_about(path), own_lock)


@contextmanager
def reserved(paths: Sequence[Path], force: bool) -> Iterator[None]:
    """Locks the files against other runs. Devices such as /dev/null are not locked, and can be shared."""
    with ExitStack() as stack:
        for path in paths:
            claim_all([path], force)
            if not is_device(path):
                stack.callback(FileLock(path).release)
        yield


def check_kind(path: Path, is_split: bool) -> None:
    if is_stream(path) and (is_split or format_of(path.absolute()) is not Format.RAW):
        raise BadInput(f"{path} is a pipe or a device, which can take only raw bytes, unsplit. Name an ordinary file.")


@contextmanager
def reserve_outputs(settings: Settings) -> Iterator[None]:
    """Call this before opening the source, since a run may wait a long time for its source."""
    if not settings.output:
        yield
        return
    format_of(settings.output)
    path = Path(settings.output).expanduser()
    is_split = bool(Span.parse(settings.split or "0"))
    check_kind(path, is_split)
    paths = paths_for(path)
    others = paths_for(numbered(path, 1)) if is_split and path.name else []
    others += earlier_series(path, is_split)
    refuse_inputs([*paths, *others], files_read(settings))
    with reserved(paths, settings.force):
        claim_all([one for one in others if one not in paths], settings.force)
        yield


def open_data(path: Path, columns: Columns, setup: Setup, wall_time_s: float, is_new: bool = True) -> RawData:
    form = format_of(path.absolute())
    if form in _DATA:
        return _DATA[form](path, columns, is_new)
    return SigmfData(path, columns[-1], setup, wall_time_s, is_new)


class Blank:
    """What every file with these columns and this origin begins with. Making it takes milliseconds."""

    def __init__(
        self, form: Format, origin: Origin, columns: Columns, options: SaveOptions, wall_time_s: float
    ) -> None:
        self.origin = origin
        self.columns = columns
        self.with_sigmf = input_goes_beside(columns, form)
        self._form = form
        self._wall_time_s = wall_time_s
        self._inside = len(columns) - self.with_sigmf if form is Format.HDF5 else 0
        self._empty = EmptyFile(origin, columns[: self._inside], options, wall_time_s, columns[self._inside :])

    def _least_bytes(self) -> int:
        beside = row_bytes(self.columns[self._inside :])
        if self._inside:
            return max(beside, self._empty.layout.size_with_one_row(self._empty.row_datasets))
        return beside if self._form in (Format.RAW, Format.SIGMF) else beside + _HEADER_BYTES

    def check_split(self, split: Span) -> None:
        """Raises BadInput for a size that even a file of one record would exceed."""
        if split and split.unit == "B" and split.amount < (least := self._least_bytes()):
            raise BadInput(
                f"A file with one of these records needs more than {format_bytes(int(split.amount))}. "
                f"Set split to {math.ceil(least / 1024)}KiB or more, or to a number of records."
            )

    def create(self, path: Path, first_record: int | None, rows_before: int) -> ResultFile:
        if is_device(path):
            return Accompanied(path, RawData(path, self.columns), None)
        hdf5 = H5File(path if self._form is Format.HDF5 else about_path(path), self._empty, first_record, rows_before)
        if self._inside == len(self.columns):
            return hdf5
        with ExitStack() as on_failure:
            on_failure.callback(hdf5.disk_files[0].close)
            data = open_data(path, self.columns, self.origin.setup, self._wall_time_s)
            on_failure.callback(data.disk.close)
            file = Accompanied(path, data, hdf5, self._inside)
            on_failure.pop_all()
        return file

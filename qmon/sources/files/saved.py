"""Playing what qmon saved: the gaps of a results file, and the formats that have their description beside them."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.results.file_names import about_path
from qmon.model.settings import Settings
from qmon.model.units import counted
from qmon.sources.files.arrays.hdf5_results import is_results_file
from qmon.sources.files.arrays.stored import Box, LoadedArray, PlainArray, StoredArray, choose, opening
from qmon.sources.files.arrays.text_table import read_table
from qmon.sources.files.positional import PositionalFile
from qmon.sources.interface.gaps import Gaps, true_ranges

_OWN_COLUMNS = 2  # of a CSV file: the record's number and its time


@dataclass(frozen=True, slots=True)
class Column:
    array: ArrayInfo
    sample_rate: float | None
    centre_frequency: float | None
    bit_depth: int | None


@dataclass(frozen=True, slots=True)
class Saved:
    """What an HDF5 file of results says about its rows, or about those of the file that it lies beside."""

    path: Path
    rows: int
    is_closed: bool
    gap_rows: NDArray[np.int64]  # the row that follows each gap
    marked_rows: tuple[range, ...]  # those that are holed or padded
    missing: int  # records
    left_out: int
    columns: tuple[Column, ...]  # those in the other file

    @property
    def row_bytes(self) -> int:
        return max(1, sum(column.array.nbytes for column in self.columns))

    def holds(self, rows: float) -> bool:
        """Whether a file of this many rows can be the one described, and has not been replaced since."""
        return rows == self.rows or not self.is_closed

    def gaps(self, frames: int) -> Gaps:
        """For a replay that has this many frames. Only one that plays whole rows can say where they lie."""
        each, rest = divmod(frames, max(1, self.rows))
        if rest:
            return Gaps((), self.missing, self.left_out)
        return Gaps(tuple(self.gap_rows.tolist()), self.missing, self.left_out, filled=self.marked_rows).scaled(each)

    def notices(self, name: str) -> tuple[str, ...]:
        if not self.marked_rows:
            return ()
        records = counted(sum(map(len, self.marked_rows)), "record")
        return (f"{name} lists {records} with a gap or with padding. Saved results list the same samples as holed.",)


def _column(about: dict[str, Any]) -> Column:
    axes = tuple(Axis(**axis) for axis in about["axes"])
    is_raw = [axis.name for axis in axes] == ["byte"]
    array = ArrayInfo(about["name"], np.dtype(about["dtype"]).name, axes, is_raw=is_raw)
    return Column(array, about.get("sample_rate"), about.get("centre_frequency"), about.get("bit_depth"))


def _marked_rows(file: h5py.File) -> tuple[range, ...]:
    holed = file["holed"][:] if "holed" in file else []
    padded = file["padded"][:, 0] if "padded" in file else []
    marked = np.union1d(holed, padded)
    return true_ranges(np.isin(file["record"][:], marked)) if len(marked) else ()


def _read(path: Path) -> Saved | None:
    with h5py.File(path, locking=False) as file:
        if not (is_results_file(file) and "record" in file and "gaps" in file):
            return None
        gaps = file["gaps"][:].reshape(-1, 2)
        rows = len(file["record"])
        first = int(min([*file["record"][:1], *gaps[:1, 0]], default=0))
        gap_rows = gaps[:, 0] - first - (gaps[:, 1].cumsum() - gaps[:, 1])
        left_out = int(file["left_out"][:, 1].sum()) if "left_out" in file else 0
        columns = tuple(map(_column, json.loads(file.attrs.get("beside", "[]"))))
        is_closed = bool(file.attrs.get("produced", -1) != -1)
        missing = int(gaps[:, 1].sum())
        return Saved(path, rows, is_closed, gap_rows.clip(0, rows), _marked_rows(file), missing, left_out, columns)


def read_saved(path: Path, is_hdf5: bool) -> Saved | None:
    """None for a file that qmon did not write. Raises BadInput if the description beside it is damaged."""
    if is_hdf5:
        try:
            return _read(path)
        except OSError:  # another program's unclosed file, which only the replay's own reader can open
            return None
    about = about_path(path)
    if about.is_file():
        with opening(about.name, "the description of a results file"):
            return _read(about)
    return None


def describe_array(array: StoredArray, column: Column) -> StoredArray:
    """Gives the array the axes that it was saved with, if it still has that shape."""
    if array.shape[1:] == column.array.shape:
        array.record_axes = column.array.axes
        array.sample_rate = column.sample_rate
        array.centre_frequency = column.centre_frequency
        array.bit_depth = column.bit_depth
        array.rate_is_inferred = False
    return array


class _Interleaved(StoredArray):
    """One of several results that lie side by side in each row of a raw file."""

    parallel = True

    def __init__(self, rows: PlainArray, offset: int, array: ArrayInfo) -> None:
        super().__init__(rows.name, rows.files[0], (rows.shape[0], *array.shape), np.dtype(array.dtype))
        self._rows = rows
        self._bytes = slice(offset, offset + array.nbytes)

    def read(self, box: Box) -> NDArray[Any]:
        return self._rows.read((box[0], self._bytes)).view(self.dtype).reshape(-1, *self.shape[1:])[:, *box[1:]]

    def close(self) -> None:
        self._rows.close()


def open_raw(path: Path, saved: Saved, settings: Settings) -> StoredArray | None:
    """None if the bytes have no stated type, or the user says how to read them."""
    sizes = [column.array.nbytes for column in saved.columns]
    options = dict(settings.source_options)
    is_given = settings.dtype or settings.channels or settings.shape or options.keys() & {"format", "offset"}
    if is_given or not sizes or saved.columns[0].array.is_raw or not saved.holds(path.stat().st_size / saved.row_bytes):
        return None
    names = [column.array.name for column in saved.columns]
    at = names.index(choose(path.name, dict.fromkeys(names, 2), options.get("dataset", names[0]), "result")[0])
    array = saved.columns[at].array
    rows = path.stat().st_size // sum(sizes)
    if len(sizes) == 1:
        whole = PlainArray(path.name, PositionalFile(path), 0, (rows, *array.shape), np.dtype(array.dtype))
        return describe_array(whole, saved.columns[at])
    side_by_side = PlainArray(path.name, PositionalFile(path), 0, (rows, sum(sizes)), np.dtype(np.uint8))
    return describe_array(_Interleaved(side_by_side, sum(sizes[:at]), array), saved.columns[at])


def open_scalars(path: Path, saved: Saved, settings: Settings) -> StoredArray | None:
    """The results in a CSV file are its channels."""
    with opening(path.name, "a table"):
        values = read_table(path).values
    sizes = [math.prod(column.array.shape) for column in saved.columns]
    if values.shape[1] != _OWN_COLUMNS + sum(sizes) or not saved.holds(len(values)):
        return None
    values = values[:, _OWN_COLUMNS:]
    if wanted := dict(settings.source_options).get("dataset"):
        names = [column.array.name for column in saved.columns]
        at = names.index(choose(path.name, dict.fromkeys(names, 2), wanted, "result")[0])
        values = values[:, sum(sizes[:at]) : sum(sizes[: at + 1])]
    array = LoadedArray(path.name, path, values)
    array.record_axes = (Axis("channel", values.shape[1]),)
    return array

"""What an HDF5 file of results holds before its first record: attributes, axes, tables and empty datasets."""

import io
import json
import math
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

import h5py
import numpy as np

import qmon
from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.errors import BadInput
from qmon.model.losses import LOSS_KINDS
from qmon.model.results.columns import Column, Columns
from qmon.model.results.saving import SaveOptions
from qmon.model.stamps import STAMP
from qmon.results.formats.growing import Dataset, Layout
from qmon.results.formats.sampling import sampling_of
from qmon.results.origin import Origin

VERSION = 1
CHANGE = np.dtype([("record", "<i8"), ("reason", h5py.string_dtype("utf-8", 248))])

_Lists = dict[str, tuple[Any, tuple[int, ...]]]  # the type and the shape of a row, by the dataset's name
_PER_RECORD: _Lists = {"record": ("<i8", ()), "time_s": ("<f8", ()), "instrument": (STAMP, ())}
_LISTS: _Lists = {  # these grow in the same write as the rows
    "gaps": ("<i8", (2,)),
    "unwritten": ("<i8", (2,)),
    "left_out": ("<i8", (2,)),
    "events": ("<i8", (3,)),
    "holed": ("<i8", ()),
}
_NOTES: _Lists = {
    "nonfinite": ("<i8", ()),
    "out_of_range": ("<i8", (2,)),
    "padded": ("<i8", (2,)),
    "restarted": ("<i8", ()),
    "changes": (CHANGE, ()),
    "change_details": ("u1", ()),
}
_ARRAY_CHUNK_BYTES = 256 << 10
_COLUMN_CHUNK_BYTES = 32 << 10
_LIST_CHUNK_BYTES = 4 << 10
_MAX_ROW_BYTES = (1 << 32) - 1
_AXIS_KEYS = ("name", "size", "unit", "start", "step", "wraps")
_MAX_AXIS_VALUES = 1 << 20
_PLACEHOLDER = -0x0123456789ABCDEF  # searched for in the file's bytes, to locate an attribute that is set later


def _stated_axes(array: ArrayInfo) -> list[dict[str, Any]]:
    """Earlier releases cannot replay a file whose axes have other keys."""
    return [{key: getattr(axis, key) for key in _AXIS_KEYS} for axis in array.axes]


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _attributes(origin: Origin, options: SaveOptions, wall_time_s: float) -> dict[str, Any]:
    setup = origin.setup
    source = setup.source
    about = {
        "format": "qmon results",
        "version": VERSION,
        "qmon": qmon.__version__,
        "settings": json.dumps(setup.resolved.shareable().as_options()),
        "saving": json.dumps(_known({name.replace("_", "-"): value for name, value in asdict(options).items()})),
        "tables": json.dumps(origin.table_origins) if origin.table_origins else None,
        "start_time": datetime.fromtimestamp(wall_time_s, UTC).isoformat(),
        "device": setup.device.name,
        "dtype": source.format.dtype,
        "channels": source.format.channels,
        "record_bytes": setup.record_bytes,
        "sample_rate": source.sample_rate,
        "centre_frequency": source.centre_frequency,
        "frame_interval_s": source.frame_interval_s,
    }
    return _known(about)


class EmptyFile:
    """A results file with no records, which the HDF5 library builds in memory. The files of a series can share one.

    `beside` are the columns that go into a file of another format. They are only described.
    """

    def __init__(
        self, origin: Origin, columns: Columns, options: SaveOptions, wall_time_s: float, beside: Columns = ()
    ) -> None:
        self.origin = origin
        self.datasets: dict[str, Dataset] = {}  # the bookkeeping datasets, by name
        self.arrays: list[Dataset] = []  # one for each column
        self._scales: dict[Axis, Any] = {}
        later = ["produced", "first_record", "rows_before", *(f"lost_{kind.name}" for kind in LOSS_KINDS)]
        placeholders = {name: np.int64(_PLACEHOLDER + at) for at, name in enumerate(later)}
        with h5py.File(memory := io.BytesIO(), "w", libver="earliest") as file:
            self._file = file
            file.attrs.update(_attributes(origin, options, wall_time_s) | placeholders)
            if beside:
                file.attrs["beside"] = json.dumps([self._description(column) for column in beside])
            together = self._add_lists(_PER_RECORD, _COLUMN_CHUNK_BYTES) + self._add_lists(_LISTS, _LIST_CHUNK_BYTES)
            others = self._add_lists(_NOTES | self._add_provenance(), _LIST_CHUNK_BYTES)
            self._add_arrays(columns)
        self.layout = Layout(memory.getvalue(), together + self.arrays, others)
        self.attributes_at = {name: self.layout.image.index(value.tobytes()) for name, value in placeholders.items()}
        per_record = [name for name in _PER_RECORD if name != "instrument" or origin.setup.source.kind == "LIVE"]
        self.row_datasets = [*self.arrays, *(self.datasets[name] for name in per_record)]

    def image_with(self, **attributes: int) -> bytearray:
        """The file's bytes. The attributes that are set later are -1 unless they are given."""
        image = self.layout.image.copy()
        for name, at in self.attributes_at.items():
            image[at : at + 8] = np.int64(attributes.get(name, -1)).tobytes()
        return image

    def _dataset(self, name: str, dtype: Any, row: tuple[int, ...], chunk_bytes: int) -> Dataset:
        row_bytes = np.dtype(dtype).itemsize * math.prod(row)
        if row_bytes > _MAX_ROW_BYTES:
            raise BadInput("An HDF5 file takes results of less than 4 GiB. Use smaller records, or write raw bytes.")
        rows = max(1, chunk_bytes // row_bytes)
        made = self._file.create_dataset(name, (0, *row), dtype, maxshape=(None, *row), chunks=(rows, *row))
        return Dataset(h5py.h5o.get_info(made.id).addr, 1 + len(row), row_bytes, rows)

    def _add_lists(self, lists: _Lists, chunk_bytes: int) -> list[Dataset]:
        for name, (dtype, row) in lists.items():
            self.datasets[name] = self._dataset(name, dtype, row, chunk_bytes)
        return [self.datasets[name] for name in lists]

    def _add_provenance(self) -> _Lists:
        """Stores the workload and the tables that have been given. Returns the lists that later tables need."""
        origin = self.origin
        for name, text in (("toml", origin.provenance.workload), ("code", origin.code)):
            self._file[f"workload/{name}"] = text.replace("\0", "").encode(errors="replace").decode()
        lists: _Lists = {}
        for table in origin.setup.plan.tables:
            array = table.array
            if array.name in origin.provenance.tables:
                self._file[f"tables/{array.name}"] = origin.table_values(table)
            lists[f"later_tables/{array.name}/record"] = ("<i8", ())
            lists[f"later_tables/{array.name}/values"] = (array.dtype, array.shape)
        return lists

    def _description(self, column: Column) -> dict[str, Any]:
        array = column.array
        about = {"name": array.name, "dtype": array.dtype, "axes": _stated_axes(array)}
        return about | _known({"unit": array.unit or None}) | self._sampling(column)

    def _sampling(self, column: Column) -> dict[str, Any]:
        setup = self.origin.setup
        rate, centre = sampling_of(setup, column)
        bit_depth = (setup.settings.bit_depth or setup.source.bit_depth) if column.is_input else None
        return _known({"sample_rate": rate, "centre_frequency": centre, "bit_depth": bit_depth})

    def _add_arrays(self, columns: Columns) -> None:
        """The first array is also `results`. With several results, each is in `arrays` under its name."""
        paths: list[str] = []
        for at, column in enumerate(columns):
            path = "input" if column.is_input else f"arrays/{column.array.name}"
            paths.append(f"{path}_{at}" if path in paths else path)  # a workload may download an array twice
        if sum(not column.is_input for column in columns) == 1:
            paths[0] = "results"
        for path, column in zip(paths, columns, strict=True):
            chunk_bytes = _COLUMN_CHUNK_BYTES if column.array.nbytes <= 8 else _ARRAY_CHUNK_BYTES
            self.arrays.append(self._dataset(path, column.array.dtype, column.array.shape, chunk_bytes))
        if paths and paths[0] != "results":
            self._file["results"] = self._file[paths[0]]
        for path, column in zip(paths, columns, strict=True):
            self._file[path].attrs.update(self._sampling(column))
            self._describe(self._file[path], column.array)

    def _describe(self, dataset: Any, array: ArrayInfo) -> None:
        dataset.attrs["axes"] = json.dumps(_stated_axes(array), ensure_ascii=False)
        if array.unit:
            dataset.attrs["unit"] = array.unit
        for dimension, label in zip(dataset.dims, ("record", *(axis.name for axis in array.axes)), strict=True):
            dimension.label = label
        for at, axis in enumerate(() if array.is_raw else array.axes, 1):
            if axis.size <= _MAX_AXIS_VALUES:
                dataset.dims[at].attach_scale(self._scale(axis, array))

    def _scale(self, axis: Axis, array: ArrayInfo) -> Any:
        """The dimension scale for an axis. Arrays with identical axes share one."""
        axis = replace(axis, bins_of="")
        if axis not in self._scales:
            name = axis.name.replace("/", "_").strip(".") or "axis"
            while name in self._file:
                name = f"{array.name}_{name}"
            scale = self._scales[axis] = self._file.create_dataset(name, data=axis.values())
            scale.make_scale(axis.name)
            if axis.unit:
                scale.attrs["unit"] = axis.unit
        return self._scales[axis]

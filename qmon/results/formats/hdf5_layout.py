"""What an HDF5 file of results holds before its first record: attributes, axes and empty datasets."""

import io
import json
import math
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any

import h5py
import numpy as np

import qmon
from qmon.model.arrays import ArrayInfo, Axis, raw_bytes
from qmon.model.errors import BadInput
from qmon.model.messages import Setup
from qmon.results.formats.growing import Dataset, Layout
from qmon.results.formats.sampling import sampling_of

VERSION = 1
CHANGE = np.dtype([("record", "<i8"), ("reason", h5py.string_dtype("utf-8", 248))])
_LISTS: dict[str, tuple[Any, tuple[int, ...]]] = {
    "gaps": ("<i8", (2,)), "unwritten": ("<i8", (2,)), "holed": ("<i8", ()), "restarted": ("<i8", ()),
    "changes": (CHANGE, ()),
}  # fmt: skip
_ARRAY_CHUNK_BYTES, _COLUMN_CHUNK_BYTES, _LIST_CHUNK_BYTES = 256 << 10, 32 << 10, 4 << 10
_MAX_ROW_BYTES = (1 << 32) - 1
_MAX_AXIS_VALUES = 1 << 20
_PLACEHOLDER = -0x0123456789ABCDEF  # searched for in the file's bytes, to locate the attribute `produced`


def stored_arrays(setup: Setup) -> list[tuple[ArrayInfo, range]]:
    """Each dataset of results, with the downloads that fill it. If none has a type, they share one dataset."""
    results = setup.plan.results
    if results and all(result.is_raw for result in results):
        return [(raw_bytes("results", setup.result_bytes), range(len(results)))]
    return [(result, range(at, at + 1)) for at, result in enumerate(results)]


def input_array(setup: Setup) -> ArrayInfo:
    """The type and shape of one input record."""
    source, form = setup.source, setup.source.format
    frames = setup.record_bytes // form.frame_bytes
    if len(source.shape) == 2 and math.prod(source.shape) == frames:
        axes = [Axis("row", source.shape[0]), Axis("column", source.shape[1])]
    else:
        axes = [Axis("time", frames, "s", step=1 / source.sample_rate) if source.sample_rate else Axis("frame", frames)]
    if form.channels > 1:
        axes.append(Axis("channel", form.channels))
    if form.components == 2:
        axes.append(Axis("component", 2))
    return ArrayInfo("input", form.component.name, tuple(axes))


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _attributes(setup: Setup, wall_time_s: float, tables: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    source = setup.source
    origins = {name: PurePath(file).name for name, file in setup.settings.table} | dict(tables)
    about = {
        "format": "qmon results", "version": VERSION, "qmon": qmon.__version__,
        "settings": json.dumps(setup.resolved.as_options()), "tables": json.dumps(origins) if origins else None,
        "start_time": datetime.fromtimestamp(wall_time_s, UTC).isoformat(), "device": setup.device.name,
        "dtype": source.format.dtype, "channels": source.format.channels, "record_bytes": setup.record_bytes,
        "sample_rate": source.sample_rate, "centre_frequency": source.centre_frequency,
        "produced": np.int64(_PLACEHOLDER),
    }  # fmt: skip
    return _known(about)


class EmptyFile:
    """A results file with no records, which the HDF5 library builds in memory."""

    def __init__(
        self, setup: Setup, wall_time_s: float, with_input: bool = False, tables: tuple[tuple[str, str], ...] = ()
    ) -> None:
        self.datasets: dict[str, Dataset] = {}  # the bookkeeping datasets, by name
        self.arrays: list[tuple[Dataset, range]] = []  # each with the parts of a result block that fill it
        self._scales: dict[Axis, Any] = {}
        with h5py.File(memory := io.BytesIO(), "w", libver="earliest") as file:
            self._file = file
            file.attrs.update(_attributes(setup, wall_time_s, tables))
            for name, (dtype, row) in _LISTS.items():
                self.datasets[name] = self._dataset(name, dtype, row, _LIST_CHUNK_BYTES)
            for name, dtype in (("record", "<i8"), ("time_s", "<f8")):
                self.datasets[name] = self._dataset(name, dtype, (), _COLUMN_CHUNK_BYTES)
            self._add_arrays(setup, with_input)
        self.layout = Layout(memory.getvalue(), [*self.datasets.values(), *(dataset for dataset, _ in self.arrays)])
        image = self.layout.image
        self.produced_at = image.index(np.int64(_PLACEHOLDER).tobytes())
        image[self.produced_at : self.produced_at + 8] = np.int64(-1).tobytes()

    def _dataset(self, name: str, dtype: Any, row: tuple[int, ...], chunk_bytes: int) -> Dataset:
        row_bytes = np.dtype(dtype).itemsize * math.prod(row)
        if row_bytes > _MAX_ROW_BYTES:
            raise BadInput("An HDF5 file takes results of less than 4 GiB. Use smaller records, or write raw bytes.")
        rows = max(1, chunk_bytes // row_bytes)
        made = self._file.create_dataset(name, (0, *row), dtype, maxshape=(None, *row), chunks=(rows, *row))
        return Dataset(h5py.h5o.get_info(made.id).addr, 1 + len(row), row_bytes, rows)

    def _add_arrays(self, setup: Setup, with_input: bool) -> None:
        stored = stored_arrays(setup)
        paths = [f"arrays/{self._unique_name(stored, at)}" if at else "results" for at in range(len(stored))]
        if len(stored) > 1:
            self._file.create_group("arrays")
        named = list(zip(paths, stored, strict=True))
        if with_input:
            after = len(setup.plan.results)
            named.append(("input", (input_array(setup), range(after, after + 1))))
        for path, (array, parts) in named:
            self.arrays.append((self._dataset(path, array.dtype, array.shape, _ARRAY_CHUNK_BYTES), parts))
        if len(stored) > 1:
            self._file[f"arrays/{stored[0][0].name}"] = self._file["results"]
        of_input = setup.source.sample_rate, setup.source.centre_frequency
        for path, (array, parts) in named:
            rate, centre = of_input if path == "input" else sampling_of(setup.plan, parts.start)
            self._file[path].attrs.update(_known({"sample_rate": rate, "centre_frequency": centre}))
            self._describe(self._file[path], array)

    @staticmethod
    def _unique_name(stored: list[tuple[ArrayInfo, range]], at: int) -> str:
        """Adds a suffix if the workload downloads an array twice."""
        name = stored[at][0].name
        return f"{name}_{at}" if any(array.name == name for array, _ in stored[:at]) else name

    def _describe(self, dataset: Any, array: ArrayInfo) -> None:
        dataset.attrs["axes"] = json.dumps([asdict(axis) for axis in array.axes], ensure_ascii=False)
        if array.unit:
            dataset.attrs["unit"] = array.unit
        for dimension, label in zip(dataset.dims, ("record", *(axis.name for axis in array.axes)), strict=True):
            dimension.label = label
        for at, axis in enumerate(() if array.is_raw else array.axes, 1):
            if axis.size <= _MAX_AXIS_VALUES:
                dataset.dims[at].attach_scale(self._scale(axis, array))

    def _scale(self, axis: Axis, array: ArrayInfo) -> Any:
        """The dimension scale for an axis. Arrays with identical axes share one."""
        if axis not in self._scales:
            name = axis.name.replace("/", "_").strip(".") or "axis"
            while name in self._file:
                name = f"{array.name}_{name}"
            scale = self._scales[axis] = self._file.create_dataset(name, data=axis.values())
            scale.make_scale(axis.name)
            if axis.unit:
                scale.attrs["unit"] = axis.unit
        return self._scales[axis]

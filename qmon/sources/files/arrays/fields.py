"""A table of records with named fields, such as HDF5's compound types and NumPy's structured arrays."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.sources.files.arrays.axes import note_channels, note_times, time_axis
from qmon.sources.files.arrays.derived import DerivedArray
from qmon.sources.files.arrays.stored import Box, StoredArray, listing
from qmon.sources.files.sample_format import is_sample_type
from qmon.sources.files.units import names_time

_READ_BYTES = 16 << 20


def numeric_fields(shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, int]:
    """How many values each numeric field of a table holds. An I/Q pair counts as a sample type, not as a table."""
    if len(shape) != 1 or not dtype.names or is_sample_type(dtype):
        return {}
    return {name: shape[0] * math.prod(dtype[name].shape) for name in dtype.names if is_sample_type(dtype[name].base)}


class _Fields(DerivedArray):
    """One field in its own shape, or several fields of single values as channels."""

    def __init__(self, table: StoredArray, names: list[str]) -> None:
        self._whole_rows = table.whole_along(0)
        super().__init__(table)
        self._names = names
        types = [table.dtype[name] for name in names]
        self.dtype = np.result_type(*types) if len(names) > 1 else types[0].base
        self.shape = (*table.shape, len(names)) if len(names) > 1 else (*table.shape, *types[0].shape)
        self.order = tuple(range(len(self.shape)))

    def read(self, box: Box) -> NDArray[Any]:
        rows = self._stored.read(box[:1])
        columns = [rows[name] for name in self._names]
        values = columns[0] if len(columns) == 1 else np.stack(columns, axis=1, dtype=self.dtype)
        return values[(slice(None), *box[1:])]

    def whole_along(self, axis: int) -> int:
        if axis == 0:
            return self._whole_rows
        return self.shape[axis] if self._whole_rows == self.shape[0] else 0


def _note_times(selected: _Fields, table: StoredArray, name: str) -> None:
    rows = selected.whole_along(0)
    if time_axis(selected, table.shape[0]) is None or not rows:
        return
    step = max(1, _READ_BYTES // table.dtype.itemsize)
    parts = (table.read((slice(first, min(rows, first + step)),))[name].copy() for first in range(0, rows, step))
    note_times(selected, 0, name, np.concatenate(list(parts)))


def _signals(table: StoredArray, fields: list[str], wanted: str | None) -> list[str]:
    if wanted in fields:
        return [wanted]
    signals = [name for name in fields if not names_time(name)] or fields
    waveforms = [name for name in signals if table.dtype[name].shape]
    if wanted or len(waveforms) > 1:
        cause = f"has no numeric field {wanted[:80]!r}" if wanted else f"has {len(waveforms)} fields that hold arrays"
        raise BadInput(f"{table.name} {cause}. Choose with --source-options field=NAME from: {listing(fields)}.")
    return waveforms or signals


def select_fields(array: StoredArray, wanted: str | None) -> StoredArray:
    """Select the fields of a table to replay. An array that is not a table is returned unchanged."""
    if not (fields := list(numeric_fields(array.shape, array.dtype))):
        if wanted:
            raise BadInput(f"{array.name} is not a table with fields. Remove field from --source-options.")
        return array
    names = _signals(array, fields, wanted)
    selected = _Fields(array, names)
    if len(names) > 1:
        note_channels(selected)
    times = [name for name in array.dtype.names or () if names_time(name) and array.dtype[name].kind in "iufM"]
    if times and times[0] not in names and not array.dtype[names[0]].shape:  # events come when they will
        _note_times(selected, array, times[0])
    if not wanted:
        others = [name for name in array.dtype.names or () if name not in names]
        left_out = f", and leaves out {listing(others)}" if others else ""
        selected.notices += (
            f"{array.name} is a table. qmon plays {listing(names)}{left_out}. "
            "To choose a field, use --source-options field=NAME.",
        )
    return selected

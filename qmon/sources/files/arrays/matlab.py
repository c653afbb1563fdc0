"""One variable of a MATLAB file. Version 7.3 is HDF5; SciPy reads the earlier versions."""

import contextlib
import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.settings import Settings
from qmon.model.units import counted
from qmon.sources.extras import import_extra
from qmon.sources.files.arrays.axes import note_stated, note_times, time_axis
from qmon.sources.files.arrays.derived import scaled, wants_scale
from qmon.sources.files.arrays.stored import LoadedArray, StoredArray, choose, opening
from qmon.sources.files.positional import check_fits_in_memory
from qmon.sources.files.sample_format import is_sample_type
from qmon.sources.files.stated import Stated
from qmon.sources.files.units import names_time

_Variable = tuple[str, tuple[int, ...], str]  # its name, shape and class

_TOO_LARGE = "Save it with -v7.3"
_CLASSES = {"double": "f8", "single": "f4"} | {
    f"{sign}int{bits}": f"{sign or 'i'}{bits // 8}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def _arrays(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """The arrays in a variable, and in its fields and cells, under the names that MATLAB would use."""
    if type(value) is not np.ndarray:
        return
    if value.dtype.names:
        for index, item in enumerate(value.flat, 1):
            for field in value.dtype.names:
                yield from _arrays(f"{name}.{field}" if value.size == 1 else f"{name}({index}).{field}", item[field])
    elif value.dtype.hasobject:
        for index, item in enumerate(value.flat, 1):
            yield from _arrays(f"{name}{{{index}}}", item)
    else:
        yield name, value


def _listed(reader: ModuleType, path: Path) -> tuple[list[_Variable], int]:
    """Also counts the objects. SciPy cannot list a file that has one, so its variables are then listed one by one."""
    with contextlib.suppress(TypeError):
        return reader.whosmat(path), 0
    check_fits_in_memory(path.name, path.stat().st_size, _TOO_LARGE)
    with path.open("rb") as file:
        parts = reader.matlab.varmats_from_mat(file)
    listed = []
    for _, part in parts:
        with contextlib.suppress(TypeError):
            listed += reader.whosmat(part)
    return listed, len(parts) - len(listed)


def _variables(reader: ModuleType, path: Path, listed: list[_Variable]) -> dict[str, NDArray[Any]]:
    nbytes = sum(math.prod(shape) * np.dtype(_CLASSES.get(kind, "u1")).itemsize for _, shape, kind in listed)
    check_fits_in_memory(path.name, max(nbytes, path.stat().st_size), _TOO_LARGE)
    names = [name for name, _, _ in listed if not name.startswith("__")]
    loaded = reader.loadmat(path, variable_names=names)
    return {name: loaded[name] for name in names}


def _in_its_class(
    reader: ModuleType, path: Path, listed: list[_Variable], key: str, values: NDArray[Any]
) -> NDArray[Any]:
    """MATLAB stores whole numbers in the smallest type that holds them."""
    if values.dtype.kind in "fc":
        return values
    variable = re.split(r"[.({]", key)[0]
    if variable == key:
        kind = next(kind for name, _, kind in listed if name == key)
        return values.astype(_CLASSES.get(kind) or values.dtype, copy=False)
    # SciPy's option to restore classes discards imaginary parts, and warns of that. No complex field is taken here.
    with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
        typed = reader.loadmat(path, mat_dtype=True, variable_names=[variable])
    return dict(_arrays(variable, typed[variable])).get(key, values)


def _load(path: Path, settings: Settings) -> StoredArray:
    reader = import_extra("scipy.io", "matlab", f"{path.name} is a MATLAB file, and reading it")
    with opening(path.name, "a MATLAB file"):
        listed, objects = _listed(reader, path)
        variables = _variables(reader, path, listed)
        arrays = dict(pair for name, value in variables.items() for pair in _arrays(name, value))
        sizes = {name: values.size for name, values in arrays.items() if is_sample_type(values.dtype)}
        unread = f"{path.name} holds {counted(objects, 'object')}, such as a table or a string, which qmon cannot read."
        if objects and max(sizes.values(), default=0) < 2:
            raise BadInput(f"{unread} Save the samples as a numeric array.")
        key, notices = choose(path.name, sizes, dict(settings.source_options).get("dataset"), "variable")
        values = _in_its_class(reader, path, listed, key, arrays[key])
        array: StoredArray = LoadedArray(f"{path.name}:{key}", path, values)
    array.notices += notices
    if objects:
        array.notices += (unread,)
    parent, _, field = key.rpartition(".")
    beside = {name.rpartition(".")[2]: values for name, values in arrays.items() if name.rpartition(".")[0] == parent}
    stated = Stated(array.name, beside, arrays)
    note_stated(array, stated)
    for name in filter(names_time, beside):
        times = beside[name]
        is_vector = name != field and times.dtype.kind in "iuf" and times.size in times.shape
        if is_vector and (axis := time_axis(array, times.size)) is not None:
            note_times(array, axis, name, times.reshape(-1), stated.unit_of_times(name))
    return scaled(array, Stated(array.name), Stated(array.name, beside), field) if wants_scale(settings) else array


def open_array(path: Path, settings: Settings) -> StoredArray:
    with path.open("rb") as file:
        is_hdf5 = file.read(516)[512:] == b"\x89HDF"
    if is_hdf5:
        from qmon.sources.files.arrays import hdf5

        array = hdf5.open_array(path, settings)
        array.order = array.order[::-1]
        array.rate_is_inferred = True
    else:
        array = _load(path, settings)
    if len(array.order) > 2:  # MATLAB counts images along the last axes
        array.order = array.order[:1:-1] + array.order[:2]
    return array

"""What another program's HDF5 file states about a dataset, in attributes and in the datasets beside it."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

import h5py

from qmon.model.arrays import Axis
from qmon.sources.files.arrays import digital_rf
from qmon.sources.files.arrays.axes import note_stated, note_times, time_axis
from qmon.sources.files.arrays.derived import scaled
from qmon.sources.files.arrays.stored import StoredArray, as_text
from qmon.sources.files.stated import Stated
from qmon.sources.files.units import names_time

_LARGEST_NOTE = 4096  # values
_UNITS = "_units"


def _unit(dataset: h5py.Dataset) -> str:
    return Stated("", dataset.attrs).text("units", "unit")


class _Neighbours(Mapping[str, Any]):
    """The small datasets of a group, each read when it is asked for. `NAME_units` is the attribute `units` of one."""

    def __init__(self, group: h5py.Group) -> None:
        self._group = group
        self._names = [name for name in group if isinstance(name, str)]

    def dataset(self, name: str) -> h5py.Dataset | None:
        is_local = isinstance(self._group.get(name, getlink=True), h5py.HardLink | h5py.SoftLink)
        found = self._group.get(name) if is_local else None
        return found if isinstance(found, h5py.Dataset) and found.shape is not None else None

    def __getitem__(self, name: str) -> Any:
        if name not in self._group and (quantity := self.dataset(name.removesuffix(_UNITS))) is not None:
            return _unit(quantity)
        dataset = self.dataset(name)
        if dataset is None or dataset.size > _LARGEST_NOTE:
            raise KeyError(name)
        if as_text(dataset.attrs.get("MATLAB_class")) == "char":
            return dataset[()].astype("<u2").tobytes().decode("utf-16-le")
        return dataset[()]

    def __iter__(self) -> Iterator[str]:
        yield from self._names
        yield from (name + _UNITS for name in self._names)

    def __len__(self) -> int:
        return 2 * len(self._names)


def _note_times(array: StoredArray, dataset: h5py.Dataset, neighbours: _Neighbours, unit: str) -> None:
    for name in filter(names_time, neighbours):
        times = neighbours.dataset(name)
        if times is None or times == dataset or times.dtype.kind not in "iuf" or times.size not in times.shape:
            continue
        if times.is_scale:  # netCDF attaches it to its axis, and other arrays may have that length by chance
            attached = [axis for axis, scales in enumerate(dataset.dims) if times in scales.values()]
            axis = attached[0] if attached and time_axis(array, times.size) is not None else None
        else:
            axis = time_axis(array, times.size)
        if axis is not None:
            own = Stated(array.name, times.attrs)
            values = times[()].reshape(-1)
            if factor := own.number("scale_factor") or own.number("scaling_factor"):
                values = values * factor
            note_times(array, axis, name, values, _unit(times) or unit)
            return


def _note_layout(array: StoredArray, own: Stated) -> None:
    """NeXus can say that the last axes are an image or a spectrum. areaDetector gives its sensor's size."""
    interpretation = own.text("interpretation").lower()
    is_sensor = array.shape[-2:] == (own.number("maxSizeY"), own.number("maxSizeX"))
    if len(array.shape) > 1 and (interpretation == "image" or is_sensor):
        array.image_channels = 1
    elif len(array.shape) == 2 and interpretation == "spectrum":
        array.record_axes = (Axis("bin", array.shape[1]),)


def described(array: StoredArray, dataset: h5py.Dataset, applies_scale: bool) -> StoredArray:
    field = posixpath.basename(dataset.name)
    if field == digital_rf.SAMPLES and digital_rf.is_digital_rf(dataset.file):
        return digital_rf.described(array, dataset)
    group = dataset.parent
    neighbours = _Neighbours(group)
    own = Stated(array.name, dataset.attrs)
    attributes = (dataset.attrs, group.attrs, dataset.file.attrs)
    start = neighbours.dataset("starting_time")  # NWB
    rate_of_start = {} if start is None else {"sample_rate": start.attrs.get("rate")}
    stated = Stated(array.name, *attributes, neighbours, rate_of_start)
    note_stated(array, stated)
    array.rate_is_inferred = not any(name in place for place in attributes for name in ("sample_rate", "fs"))
    _note_times(array, dataset, neighbours, stated.time_unit)
    _note_layout(array, own)
    if not applies_scale:
        return array
    return scaled(array, own, Stated(array.name, group.attrs, neighbours), field)

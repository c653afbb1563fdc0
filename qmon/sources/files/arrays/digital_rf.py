"""One file of a Digital RF recording: its rate, the gaps in its index, and the filler where nothing was received."""

from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.units import counted
from qmon.sources.files.arrays.axes import note_channels
from qmon.sources.files.arrays.derived import Stretches
from qmon.sources.files.arrays.stored import StoredArray
from qmon.sources.files.timeline import Timeline
from qmon.sources.interface.gaps import Gaps, true_ranges

SAMPLES, INDEX = "rf_data", "rf_data_index"
_SHORTEST_FILLER = 16  # fewer rows of the lowest value, inside the file, are a clipped signal
_SCANNED_ROWS = 1 << 18


def is_digital_rf(file: h5py.File) -> bool:
    return SAMPLES in file and INDEX in file


def refuse_channel(name: str, file: h5py.File) -> None:
    if "digital_rf_version" in file.attrs and SAMPLES not in file:
        raise BadInput(f"{name} describes a Digital RF channel, which qmon does not play whole. Give one rf@….h5 file.")


def _is_filler(rows: NDArray[Any]) -> NDArray[np.bool_]:
    """The filler of unsigned types is 0, which cannot be told from a signal."""
    component = rows.dtype[0] if rows.dtype.names else rows.real.dtype
    values = rows.view(component).reshape(len(rows), -1)
    if component.kind == "u":
        return np.zeros(len(rows), bool)
    marks = np.isnan(values) if component.kind == "f" else values == np.iinfo(component).min
    return np.asarray(marks.all(axis=1)) if marks.any() else marks[:, 0]


def _received(array: StoredArray) -> list[range]:
    rows = array.whole_along(0)
    is_kept = np.ones(rows, bool)
    whole = tuple(slice(0, size) for size in array.shape[1:])
    for first in range(0, rows, _SCANNED_ROWS):
        part = slice(first, min(rows, first + _SCANNED_ROWS))
        is_kept[part] = ~_is_filler(array.read((part, *whole)))
    for run in true_ranges(~is_kept):
        if len(run) < _SHORTEST_FILLER and run.start and run.stop < rows:
            is_kept[run.start : run.stop] = True
    return list(true_ranges(is_kept))


def _gaps(index: NDArray[np.int64], stretches: list[range]) -> Gaps:
    """Each row of the index has a sample's number since 1970, and the row at which that sample is stored."""
    numbers, starts = index.T
    places = []
    missing = played = 0
    due = None
    for stretch in stretches:
        cuts = [stretch.start, *starts[(starts > stretch.start) & (starts < stretch.stop)].tolist()]
        for first, end in zip(cuts, [*cuts[1:], stretch.stop], strict=True):
            block = max(0, int(np.searchsorted(starts, first, "right")) - 1)
            number = int(numbers[block] + first - starts[block])
            if due is not None and number != due:
                places.append(played)
                missing += max(0, number - due)
            due = number + end - first
            played += end - first
    return Gaps(tuple(places), missing, unit="sample")


def described(array: StoredArray, dataset: h5py.Dataset) -> StoredArray:
    stated = dataset.attrs
    if "sample_rate_numerator" in stated:
        array.sample_rate = stated["sample_rate_numerator"].item() / stated["sample_rate_denominator"].item()
    elif "samples_per_second" in stated:  # before version 2.5
        array.sample_rate = float(stated["samples_per_second"].item())
    note_channels(array)
    has_filler = stated.get("is_continuous", 1)
    stretches = _received(array) if has_filler else [range(array.whole_along(0))]
    gaps = _gaps(dataset.parent[INDEX][:].astype(np.int64), stretches)
    if filler := array.whole_along(0) - sum(map(len, stretches)):
        array = Stretches(array, stretches)
        array.notices += (f"{array.name} has filler for {counted(filler, 'sample')} that never came. It is left out.",)
    array.timeline = Timeline(array.sample_rate, gaps)
    return array

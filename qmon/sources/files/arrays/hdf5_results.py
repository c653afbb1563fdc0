"""What a results file that qmon wrote says about one of its arrays."""

import json

import h5py

from qmon.model.arrays import ArrayInfo, Axis
from qmon.sources.files.arrays.stored import StoredArray, as_text
from qmon.sources.files.stated import Stated, usable_rate


def is_results_file(file: h5py.File) -> bool:
    return as_text(file.attrs.get("format")) == "qmon results"


def default_dataset(file: h5py.File) -> str | None:
    """The input if it was saved, since that is what a workload takes, and otherwise the first result."""
    return next((name for name in ("input", "results") if name in file), None) if is_results_file(file) else None


def note_saved_array(array: StoredArray, dataset: h5py.Dataset) -> None:
    """The file's own attributes describe the run's input, so they apply to no other dataset."""
    file, stated = dataset.file, dict(dataset.attrs)
    is_input = dataset == file.get("input")
    if is_input:
        stated = dict(file.attrs) | stated
    axes = tuple(Axis(**axis) for axis in json.loads(stated.get("axes", "[]")))
    info = ArrayInfo(array.name, dataset.dtype.name, axes)
    array.bit_depth = int(stated.get("bit_depth", 0)) or None
    numbers = Stated(array.name, stated)
    array.sample_rate = usable_rate(numbers.number("sample_rate")) or info.sample_rate
    array.centre_frequency = numbers.number("centre_frequency")
    array.rate_is_inferred = False
    if "axes" not in stated or info.shape != dataset.shape[1:]:
        return
    array.record_axes = axes
    if not is_input and "changes" in file and len(changes := file["changes"]):
        record, reason = changes[0]
        array.notices += (
            f"The processing of {array.name} changed at record {record:,}: {as_text(reason)}. "
            "The axes describe the records before that.",
        )

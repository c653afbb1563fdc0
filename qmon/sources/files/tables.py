"""Reading a whole file into one array, as for a workload's table."""

import math
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import BadInput, Failure
from qmon.model.settings import Settings
from qmon.sources.files.arrays.stored import StoredArray
from qmon.sources.files.formats import CSV, RAW, identify
from qmon.sources.files.names import read_name
from qmon.sources.files.positional import check_fits_in_memory
from qmon.sources.files.sample_format import is_sample_type
from qmon.sources.interface.source import Replay

_TOO_LARGE = "Save the part that is needed"


def _whole_array(array: StoredArray) -> NDArray[Any]:
    if not (array.dtype.kind == "b" or is_sample_type(array.dtype)):
        raise BadInput(f"{array.name} holds {str(array.dtype)[:80]}, which are not numbers. Save it as float32.")
    check_fits_in_memory(array.name, math.prod(array.shape) * array.dtype.itemsize, _TOO_LARGE)
    if array.is_damaged or (array.shape and array.whole_along(0) < array.shape[0]):
        raise BadInput(f"{array.name} is cut short or damaged. Save it again.")
    values = array.read(tuple(slice(0, size) for size in array.shape)).transpose(array.order)
    if names := values.dtype.names:
        return np.asarray(values[names[0]] + 1j * values[names[1]])
    if array.image_channels and values.shape[0] == 1:
        values = values[0]
    return values.astype(values.dtype.newbyteorder("="), order="C")


def _all_samples(source: Replay) -> NDArray[Any]:
    form, frames = source.info.format, source.info.frames or 0
    check_fits_in_memory(source.info.name, form.unpacked.nbytes(frames), _TOO_LARGE)
    data = np.empty(form.nbytes(frames), np.uint8)
    source.read(0, data)
    values = form.unpack(data).view(form.component)
    if form.components == 2:
        values = values[0::2] + 1j * values[1::2]
    return values.reshape(frames, form.channels) if form.channels > 1 else values


def read_array(name: str | Path) -> NDArray[Any]:
    """The values as they are stored, in the file's own shape. `FILE#DATASET` chooses one of several arrays."""
    path, settings = Path(name).expanduser(), Settings()
    try:
        if not path.exists() and "#" in str(name):
            file, _, dataset = str(name).rpartition("#")
            path, settings = Path(file).expanduser(), Settings(source_options=(("dataset", dataset),))
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is not a regular file. Choose an array file.")
        form = identify(path, settings)
        if form is RAW and not read_name(path.name, settings).dtype:
            raise BadInput(f"{path.name} does not say its type. Save it as .npy, or give it a suffix such as .f32.")
        if form.holds_arrays:
            opener = form.reader().open_table if form is CSV else form.reader().open_array
            with closing(opener(path, settings)) as array:
                values = _whole_array(array)
        else:
            with closing(form.reader().open_replay(path, settings)) as source:
                values = _all_samples(source)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror or error}. Check its name.") from None
    except (BadInput, Failure) as error:
        raise BadInput(str(error).replace("--source-options dataset=", f"{path.name}#")) from None
    if not values.size:
        raise BadInput(f"{path.name} holds no values. Check that it is the right file.")
    return values

"""Which arrays a save holds, and whether its format can take them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from qmon.model.arrays import ArrayInfo, Axis, raw_bytes, shape_text
from qmon.model.errors import BadInput, suggest
from qmon.model.messages import Setup
from qmon.model.results.condition import Condition
from qmon.model.results.file_names import Format

INPUT = "input"
INPUT_PART = -1  # the input follows the results among a record's parts
MAX_SCALARS = 64  # an array of up to this many values counts as scalars, as one value for each channel does

_TIFF_TYPES = ("uint8", "uint16", "int16", "uint32", "int32", "float32", "float64")
_SIGMF_TYPES = (*_TIFF_TYPES, "int8", "complex64", "complex128")


@dataclass(frozen=True, slots=True)
class Column:
    """One array of a file. It has a row for each record."""

    array: ArrayInfo
    parts: tuple[int, ...]  # the downloads that fill it; none if it is no longer measured, and then it holds NaN
    is_narrowed: bool = False  # its download has float64 spectra, which raw output holds as float32

    @property
    def is_input(self) -> bool:
        return self.parts == (INPUT_PART,)


Columns = tuple[Column, ...]


def input_array(setup: Setup) -> ArrayInfo:
    """The type and shape of one input record."""
    source = setup.source
    form = source.format
    frames = form.frames_in(setup.record_bytes)
    if len(source.shape) == 2 and math.prod(source.shape) == frames:
        axes = [Axis("row", source.shape[0]), Axis("column", source.shape[1])]
    elif source.sample_rate:
        axes = [Axis("time", frames, "s", step=1 / source.sample_rate)]
    else:
        axes = [Axis("frame", frames)]
    if form.channels > 1:
        axes.append(Axis("channel", form.channels))
    if form.components == 2:
        axes.append(Axis("component", 2))
    return ArrayInfo(INPUT, form.component.name, tuple(axes))


def result_columns(setup: Setup) -> Columns:
    """Every result. If none of the workload's own has a type, they share one column."""
    own = setup.plan.own_results
    columns = tuple(Column(array, (at,)) for at, array in enumerate(setup.plan.results))
    if own and all(array.is_raw for array in own):
        return Column(raw_bytes("results", setup.plan.raw_bytes), tuple(range(len(own)))), *columns[len(own) :]
    return columns


def row_bytes(columns: Columns) -> int:
    return sum(column.array.nbytes for column in columns)


def sizes_of(columns: Columns, with_extras: bool = False) -> list[tuple[str, tuple[int, ...]]]:
    return [(one.array.dtype, one.array.shape) for one in columns if with_extras or not one.array.is_extra]


def is_scalars(array: ArrayInfo) -> bool:
    return array.size <= MAX_SCALARS and not array.is_raw and np.dtype(array.dtype).kind != "c"


def is_samples(column: Column) -> bool:
    return column.array.dtype in _SIGMF_TYPES and (column.is_input or column.array.sample_rate is not None)


def image_shape(array: ArrayInfo) -> tuple[int, ...]:
    """The array's shape with at least two axes, and no further ones of length 1."""
    sizes = [size for size in array.shape if size > 1] if len(array.shape) > 2 else array.shape
    return (*[1] * (2 - len(sizes)), *sizes)


def input_goes_beside(columns: Columns, form: Format) -> bool:
    """I/Q input that accompanies results goes into a SigMF recording beside their HDF5 file."""
    is_iq = any(column.is_input and column.array.axes[-1].name == "component" for column in columns)
    return form is Format.HDF5 and is_iq and len(columns) > 1


def _input_column(setup: Setup) -> Column:
    if setup.source.peer:
        raise BadInput("A peer-to-peer card's input never reaches the host. Save the results alone.")
    return Column(input_array(setup), (INPUT_PART,))


def _named(setup: Setup, names: list[str]) -> Columns:
    known: dict[str, Column] = {}
    for column in (*result_columns(setup), *(Column(one, (at,)) for at, one in enumerate(setup.plan.results))):
        known.setdefault(column.array.name, column)
    chosen: list[Column] = []
    for name in names:
        if name == INPUT:
            continue
        if name in known:
            chosen.append(known[name])
        elif name == "results":
            chosen += [column for column in result_columns(setup) if not column.array.is_extra]
        else:
            raise BadInput(f"{setup.plan.name} has no result {name[:60]!r}. {suggest(name, [*known, INPUT])}")
    if INPUT in names:
        chosen.append(_input_column(setup))
    return tuple(dict.fromkeys(chosen))


def _as_written(columns: Columns, setup: Setup, form: Format) -> Columns:
    if form is not Format.RAW or not setup.plan.gives_spectra:
        return columns
    return tuple(
        Column(replace(one.array, dtype="float32"), one.parts, True)
        if one.array.is_power and one.array.dtype == "float64"
        else one
        for one in columns
    )


def _by_default(setup: Setup, form: Format) -> Columns:
    every = result_columns(setup)
    own = tuple(column for column in every if not column.array.is_extra)
    if form is Format.HDF5:
        return every
    if form is Format.CSV:
        return tuple(column for column in every if is_scalars(column.array)) or own
    if form is Format.SIGMF:
        return tuple(filter(is_samples, own)) or (_input_column(setup),)
    return own


def _check(columns: Columns, form: Format) -> None:
    if form in (Format.NPY, Format.TIFF, Format.SIGMF) and len(columns) > 1:
        names = ", ".join(column.array.name for column in columns)
        raise BadInput(f"A {form} file holds one array. Choose one of {names} with --arrays, or save all as .h5.")
    for column in columns:
        array = column.array
        is_what = f"{array.name} is {shape_text(array.shape)} {array.dtype}"
        if form is Format.CSV and not is_scalars(array):
            raise BadInput(
                f"A CSV file holds scalars, up to {MAX_SCALARS} real values of each result, and {is_what}. "
                "Save it as .h5 or .npy, or choose a scalar such as mean(input) with --arrays."
            )
        if form is Format.TIFF and (array.is_raw or array.dtype not in _TIFF_TYPES or len(image_shape(array)) > 2):
            what = f"{array.name} is bytes of no stated type" if array.is_raw else is_what
            raise BadInput(f"A TIFF stack holds images that ImageJ reads, and {what}. Save it as .h5 or .npy.")
        if form is Format.SIGMF and not is_samples(column):
            raise BadInput(f"A SigMF recording holds samples, and {array.name} is no waveform. Save it as .h5 or .npy.")


def choose_columns(setup: Setup, form: Format, arrays: str | None) -> Columns:
    """Raises BadInput if there is nothing to save, or if the format cannot hold it."""
    columns = _named(setup, arrays.split(",")) if arrays else _by_default(setup, form)
    if not columns:
        raise BadInput(
            f"{setup.plan.name} downloads nothing, so there are no results to save. "
            "Add a download stage, or save the input with --arrays input."
        )
    _check(columns, form)
    return _as_written(columns, setup, form)


def follow_columns(before: Columns, setup: Setup, form: Format, arrays: str | None) -> Columns:
    """The columns after a change of settings. Measures and regions that come and go do not change a file's arrays."""
    if arrays:
        return choose_columns(setup, form, arrays)
    now = _as_written(_by_default(setup, form), setup, form)
    own = [column for column in now if not column.array.is_extra]
    if sizes_of(now) != sizes_of(before):
        return choose_columns(setup, form, arrays)
    extras = {(one.array.name, one.array.dtype, one.array.shape): one for one in result_columns(setup)}
    for old in before[len(own) :]:
        own.append(extras.get((old.array.name, old.array.dtype, old.array.shape), replace(old, parts=())))
    return tuple(own)


def newcomers(before: Setup, setup: Setup, columns: Columns, form: Format) -> list[str]:
    """The measures and regions that a change has added, and that a new file would hold but this one cannot."""
    known = {array.name for array in before.plan.results} | {column.array.name for column in columns}
    return [column.array.name for column in _by_default(setup, form) if column.array.name not in known]


def parts_read(condition: Condition, setup: Setup) -> dict[str, int]:
    """The download of each result that the formula names. Raises BadInput unless each gives one real value."""
    results = setup.plan.results
    parts = {array.name: at for at, array in reversed(list(enumerate(results))) if not array.is_raw}
    for name, index in condition.reads:
        if name not in parts:
            hint = suggest(name, parts) if parts else "Use a measure of the input, such as max(input)."
            raise BadInput(f"The formula of keep names {name[:60]!r}, which is no result of {setup.plan.name}. {hint}")
        array = results[parts[name]]
        if np.dtype(array.dtype).kind == "c" or (index is None and array.size > 1):
            raise BadInput(
                f"The formula of keep needs scalars, and {name} is {shape_text(array.shape)} {array.dtype}. "
                f"Use max({name}), min({name}), mean({name}) or sum({name}), or a real element such as {name}[0]."
            )
        if index is not None and index >= array.size:
            raise BadInput(f"The formula of keep names {name}[{index}], and the last is {name}[{array.size - 1}].")
        if array.is_power and (limit := condition.negative_limits.get(name)):
            raise BadInput(
                f"The formula of keep compares {name} with {limit:g}, but that is linear power, which is never "
                f"negative. Only its plot is in dB. For {limit:g} dB, write {10 ** (limit / 10):.4g}."
            )
    return {name: parts[name] for name, _ in condition.reads}

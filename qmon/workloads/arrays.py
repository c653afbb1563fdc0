"""Resolves the shapes and axes of a workload's input and of the arrays that it declares."""

import math
from dataclasses import dataclass, replace

from qmon.model.arrays import ArrayInfo, Axis, Table, shape_text
from qmon.model.errors import BadInput
from qmon.model.source_kinds import SourceInfo
from qmon.workloads.file import ArraySpec, AxisSpec, TableSpec, listed
from qmon.workloads.scope import Scope

_MAX_BYTES = 1 << 40
_AXIS_NAMES = ("volume", "plane", "row", "column")


@dataclass(frozen=True, slots=True)
class GivenShape:
    """The shape of the array that was supplied for a table."""

    shape: tuple[int, ...]
    origin: str  # its file's name, or a description of the capture


def input_array(name: str, source: SourceInfo, frames: int) -> ArrayInfo:
    """One record, as it is uploaded."""
    form, rate, dtype = source.format, source.sample_rate, source.format.component.name
    axes = [Axis("time", frames, "s", step=1 / rate) if rate else Axis("sample", frames)]
    if source.shape:
        axes = [Axis("row", source.shape[0]), Axis("column", source.shape[1])]
    if form.channels > 1:
        axes.append(Axis("channel", form.channels))
    if form.components == 2 and form.component.kind == "f":
        dtype = f"complex{16 * form.component.itemsize}"
    elif form.components == 2:
        axes.append(Axis("component", 2))
    return ArrayInfo(name, dtype, tuple(axes), "" if form.component.kind == "f" else "counts")


def declared_array(name: str, spec: ArraySpec, scope: Scope) -> ArrayInfo:
    shape = [scope.whole(formula, f"the shape of {name}") for formula in listed(spec.shape)]
    if len(shape) > len(_AXIS_NAMES) or len(spec.axes) not in (0, len(shape)):
        raise ValueError(f"{name} may have up to {len(_AXIS_NAMES)} dimensions. If it lists axes, list one for each.")
    axes = []
    for size, axis in zip(shape, spec.axes or _AXIS_NAMES[len(_AXIS_NAMES) - len(shape) :], strict=True):
        axis = AxisSpec(axis) if isinstance(axis, str) else axis
        start, step = (scope.number(formula, f"the axes of {name}") for formula in (axis.start, axis.step))
        if not step:
            raise ValueError(f"the axis {axis.name!r} of {name} has a step of 0. Correct it.")
        axes.append(Axis(axis.name, size, axis.unit, start, step))
    info = ArrayInfo(name, spec.dtype, tuple(axes), spec.unit, spec.is_power)
    if info.nbytes > _MAX_BYTES:
        raise ValueError(f"{name} has a shape of {shape_text(info.shape)}, which no device can hold. Correct it.")
    return info


def declared_table(name: str, spec: TableSpec, scope: Scope, given: GivenShape | None) -> Table:
    info = declared_array(name, spec, scope)
    if spec.any_length and len(info.axes) != 1:
        raise ValueError(f"the table {name} has any_length, so its shape must have one dimension.")
    if spec.default == "index" and not info.axes:
        raise ValueError(f"the table {name} has no axis for default = 'index'. Give it a shape, or another default.")
    if given is not None:
        sides, wanted = ([size for size in shape if size != 1] for shape in (given.shape, info.shape))
        holds = f"{given.origin} has {shape_text(given.shape)}"
        if spec.any_length and len(sides) <= 1:
            info = replace(info, axes=(replace(info.axes[0], size=math.prod(sides)),))
        elif spec.any_length:
            raise BadInput(f"The table {name} has one axis, but {holds} values. Use a 1-D array.")
        elif sides not in (wanted, [info.size]):
            remedy = (
                f"If that is a stack of {sides[0]:,}, average it first, for example with NumPy's mean(axis=0)."
                if wanted and sides[1:] == wanted
                else "Load a file of the right size, or clear the table."
            )
            raise BadInput(f"The table {name} needs {shape_text(info.shape)} values, but {holds}. {remedy}")
    default = spec.default if spec.default == "index" else scope.number(spec.default, f"the default of {name}")
    return Table(info, spec.help, default, is_flat_field=spec.flat_field, dark=spec.dark)


def capturing(table: Table, source: ArrayInfo) -> Table:
    """The table, linked to the array whose mean a capture stores in it."""
    own, wanted = ([size for size in info.shape if size != 1] for info in (table.array, source))
    fits = own == wanted[len(wanted) - len(own) :]
    if not fits or table.array.dtype != ("complex64" if source.dtype.startswith("complex") else "float32"):
        raise ValueError(
            f"the table {table.array.name} cannot capture {source.name}, which is {shape_text(source.shape)} of "
            f"{source.dtype}. Give the table that array's last dimensions, and float32 or complex64 to match."
        )
    return replace(table, captures=source)

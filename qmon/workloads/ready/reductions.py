"""Reductions of rows, whole arrays and rectangles to single values. All of them leave out NaN."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.measures import Box
from qmon.workloads.ready.program import Defines, OwnArguments, Program, Signal

_HELD = 8  # independent partial results in each work-item, so that its loads overlap
_GPU_TURNS, _CPU_TURNS = 8, 256  # of a work-item's loop
_MAX_PARTS = 1024
_FINISHED = {
    "sum": "total.x",
    "mean": "total.x / (float)as_uint(total.y)",
    "max": "total.x",
    "min": "total.x",
    "argmax": "(isnan(total.x) ? NAN : (float)as_uint(total.y))",
}


def reduce(program: Program, signal: Signal, operation: str, axes: int) -> Signal:
    """`operation` over the last `axes` axes: sum, mean, max, min or argmax."""
    kept = signal.info.axes[: max(0, len(signal.info.axes) - axes)]
    info = replace(signal.info, dtype="float32", axes=kept)
    count = signal.info.size // info.size
    defines = {"COUNT(row)": count, "VALUE(record, row, index)": f"INPUT(record, (row * {count} + index))"}
    return _reduce(program, signal, operation, info, count, defines, {})


def region_sums(program: Program, image: Signal, boxes: Mapping[str, Box]) -> list[Signal]:
    """Each sum goes to a buffer of its name. The boxes are in a table, so that moving one changes no kernel."""
    numbers = [number for box in boxes.values() for number in box]
    own = {"boxes": ("global const uint *", program.constant("uint32", len(numbers), "listed", *numbers).name)}
    row, column, rows, columns = (f"boxes[4 * row + {at}]" for at in range(4))
    at = f"(({row} + index / {columns}) * LENGTH + {column} + index % {columns})"
    defines = {"COUNT(row)": f"{rows} * {columns}", "VALUE(record, row, index)": f"INPUT(record, {at})"}
    info = ArrayInfo("", "float32", (Axis("region", len(boxes)),), image.info.unit)
    _reduce(program, image, "sum", info, image.info.size, defines, own, list(boxes))
    return [program.array(replace(info, name=name, axes=())) for name in boxes]


def _reduce(
    program: Program,
    signal: Signal,
    operation: str,
    info: ArrayInfo,
    count: int,
    values: Defines,
    own: OwnArguments,
    names: Sequence[str] = (),
) -> Signal:
    """One kernel for short rows, and two for long ones. With `names`, each row's result has a buffer of its own."""
    program.include("common")
    program.include("reduction")
    kind = "sum" if operation == "mean" else operation
    defines = {**values, "ONE(record, row, index)": f"one_{kind}(VALUE(record, row, index), index)"}
    turns = _CPU_TURNS if program.group_size == 1 else _GPU_TURNS
    parts = min(_MAX_PARTS, math.ceil(count / (program.group_size * _HELD * turns)))
    if parts > 1:
        partials = ArrayInfo("", "complex64", (Axis("part", info.size * parts),))
        defines["STORE(record, team, total)"] = "output[record * SIZE + team] = total"
        signal = _launch(program, signal, kind, partials, count, parts, defines, own, ())
        defines = {"COUNT(row)": parts, "ONE(record, row, index)": f"INPUT(record, (row * {parts} + index))"}
        count = parts
        own = {}
    result = _FINISHED[operation]
    stores = [f"if (team == {at}) output_{at}[record] = {result};" for at in range(len(names))]
    stores = stores or [f"output[record * SIZE + team] = {result};"]
    defines["STORE(record, team, total)"] = f"{{ {' '.join(stores)} }}"
    return _launch(program, signal, kind, info, count, 1, defines, own, names)


def _launch(
    program: Program,
    signal: Signal,
    kind: str,
    info: ArrayInfo,
    count: int,
    parts: int,
    defines: Defines,
    own: OwnArguments,
    names: Sequence[str],
) -> Signal:
    widest = 1 << program.group_size.bit_length() - 1
    team = min(widest, 1 << (math.ceil(count / (4 * _HELD)) - 1).bit_length())
    items = min(widest, team << (info.size - 1).bit_length())
    outputs = [f"global float *output_{at}" for at in range(len(names))] or ["global OUT *output"]
    shape = {"ROWS": info.size // parts, "PARTS": parts, "TEAM": team, "ITEMS": items, "HELD": _HELD}
    functions = {"NOTHING": f"no_{kind}", "JOINED": f"joined_{kind}", "OUTPUTS": ", ".join(outputs)}
    groups = math.ceil(info.size * team / items), items
    scalars = [ArrayInfo(name, "float32") for name in names]
    return program.launch("reduce", signal, info, {**defines, **shape, **functions}, own, groups=groups, into=scalars)

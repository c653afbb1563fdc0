"""Sums over rows, and reductions of rows, whole arrays and rectangles to single values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.measures import Box
from qmon.workloads.ready.program import Defines, Program, Use
from qmon.workloads.ready.signal import Signal

SUMMED_ROWS = 128  # by one work-item, at most, which bounds the rounding error
_LEAST_ROWS = 8
_BUSY_ITEMS = 1024  # for each compute unit of a GPU
_HELD = 4  # independent partial results in each work-item, so that its loads overlap
_GPU_TURNS = 4  # of a work-item's loop, at least
_CPU_TURNS = 256
_GROUPS_PER_UNIT = 8
_FEW = 32  # values that a map reduces by itself
_FINISHED = {
    "sum": "total.x",
    "mean": "total.x / (float)as_uint(total.y)",
    "max": "total.x",
    "min": "total.x",
    "argmax": "(isnan(total.x) ? NAN : (float)as_uint(total.y))",
}


def _power_of_two(least: float) -> int:
    return 1 << (math.ceil(least) - 1).bit_length()


def sum_rows(program: Program, signal: Signal, dtype: str, divisor: int = 1) -> Signal:
    """Sums over the second-to-last axis, in as many kernels as are needed to keep each work-item's loop short."""
    signal = signal.settled()
    limits = program.limits
    items = 64 if limits.is_cpu else limits.items
    rows, columns = signal.info.axes[-2:]
    sums = signal.info.size // rows.size
    lanes = 1
    parts = math.ceil(rows.size / SUMMED_ROWS)
    if not limits.is_cpu:
        spread = max(parts, min(rows.size // _LEAST_ROWS, limits.compute_units * _BUSY_ITEMS // sums))
        lanes = min(_power_of_two(spread), items // min(8, _power_of_two(columns.size)))
        parts = 1 if rows.size <= lanes * SUMMED_ROWS // 2 else math.ceil(spread / lanes)
    info = replace(signal.shaped(replace(rows, size=parts), columns, dropped=2), dtype=dtype)
    defines: dict[str, object] = {"ROWS": rows.size, "PARTS": parts, "LANES": lanes}
    defines["UNROLLED"] = 1 if limits.is_cpu else 16
    if dtype == "uint32":  # counts, which a float could not hold exactly
        defines |= {"TERM(record, row, column)": signal.expression, "DIVISOR": 1}
    else:
        defines |= {"TERM": "INPUT", "DIVISOR": f"{divisor if parts == 1 else 1}.0f"}
    summed = program.launch(Use("sum", signal, info, defines), math.ceil(info.size * lanes / items), items)
    if parts > 1:
        return sum_rows(program, summed, dtype, divisor)
    return program.reshaped(summed, (*info.axes[:-2], columns))


def reduce(program: Program, signal: Signal, operation: str, axes: int) -> Signal:
    """The sum, mean, max, min or argmax over the last `axes` axes. NaN is left out."""
    signal = signal.settled()
    info = replace(signal.info, dtype="float32", axes=signal.info.axes[: max(0, len(signal.info.axes) - axes)])
    count = signal.info.size // info.size
    value = f"FLAT(record, (size_t)(row) * {count} + (index))"
    if count == signal.length:
        value = "INPUT(record, row, index)"
    use = _reduction(program, Use("reduce", signal, info, {"COUNT(row)": count}), operation, value)
    if count <= _FEW:
        return replace(program.map(replace(use, template="reduce_few")), interleaving=None)
    return _launch(program, use, count, ())


def region_sums(program: Program, image: Signal, boxes: Mapping[str, Box]) -> list[Signal]:
    """Each sum goes to a buffer of its name. The boxes are in a table, so that moving one changes no kernel."""
    # Each box is padded to a width of a power of two, which saves a division for each pixel.
    numbers = [number for box in boxes.values() for number in (*box, (box.columns - 1).bit_length())]
    own = {"boxes": ("global const uint *", program.constant("uint32", len(numbers), "listed", *numbers).name)}
    top, left, height, width, bits = (f"boxes[5 * row + {at}]" for at in range(5))
    column = f"((uint)(index) & (1u << {bits}) - 1)"
    pixel = f"INPUT(record, {top} + ((uint)(index) >> {bits}), {left} + min({column}, {width} - 1))"
    value = f"{pixel} + ({column} < {width} ? 0.0f : NAN)"
    info = ArrayInfo("", "float32", (Axis("region", len(boxes)),), image.info.unit)
    use = Use("reduce", image, info, {"COUNT(row)": f"({height} << {bits})"}, own)
    _launch(program, _reduction(program, use, "sum", value), image.info.size, list(boxes))
    return [program.array(replace(info, name=name, axes=())) for name in boxes]


def _reduction(program: Program, use: Use, operation: str, value: str) -> Use:
    program.include("reduction")
    kind = "sum" if operation == "mean" else operation
    defines = {
        "NOTHING": f"no_{kind}",
        "ONE(record, row, index)": f"one_{kind}({value}, index)",
        "JOINED": f"joined_{kind}",
        "FINISHED(total)": _FINISHED[operation],
    }
    return replace(use, defines={**use.defines, **defines})


def _launch(program: Program, use: Use, count: int, names: Sequence[str]) -> Signal:
    """One kernel for short rows, and two for long ones. With `names`, each row's result has a buffer of its own."""
    limits = program.limits
    rows = use.info.size
    if limits.is_cpu:
        parts = math.ceil(count / (_HELD * _CPU_TURNS))
    else:
        turns = count / (limits.items * _HELD)
        busy = min(turns / _GPU_TURNS, max(2 * limits.compute_units, limits.compute_units * _GROUPS_PER_UNIT // rows))
        parts = 1 if turns <= 8 * _GPU_TURNS else math.ceil(max(busy, turns / SUMMED_ROWS))
    if parts > 1:
        partials = ArrayInfo("", "complex64", (Axis("row", rows), Axis("part", parts)))
        store = {"STORE(record, team, total)": "output[record * SIZE + team] = total"}
        source = _launch_teams(program, replace(use, info=partials), count, parts, store, ())
        defines = {**use.defines, "COUNT(row)": parts, "ONE(record, row, index)": "INPUT(record, row, index)"}
        use = Use("reduce", source, use.info, defines)
        count = parts
    stores = [f"if (team == {at}) output_{at}[record] = FINISHED(total);" for at in range(len(names))]
    stores = stores or ["output[record * SIZE + team] = FINISHED(total);"]
    return _launch_teams(program, use, count, 1, {"STORE(record, team, total)": f"{{ {' '.join(stores)} }}"}, names)


def _launch_teams(program: Program, use: Use, count: int, parts: int, store: Defines, names: Sequence[str]) -> Signal:
    teams = use.info.size
    team = min(program.limits.items, _power_of_two(count / (4 * _HELD)))
    items = min(program.limits.items, team * _power_of_two(teams))
    outputs = [f"global float *output_{at}" for at in range(len(names))] or ["global OUT *output"]
    shape = {"ROWS": teams // parts, "PARTS": parts, "TEAM": team, "HELD": _HELD, "OUTPUTS": ", ".join(outputs)}
    into = [(name, 4 * program.batch) for name in names] or None
    use = replace(use, defines={**use.defines, **store, **shape})
    return program.launch(use, math.ceil(teams * team / items), items, into=into)

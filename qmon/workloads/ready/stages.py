"""The table of ready stages, and those that reduce. They work along the last axis, or on the whole array."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from qmon.model.arrays import Axis, shape_text
from qmon.workloads.ready import fft, filters, pointwise, reductions, totals
from qmon.workloads.ready.options import Options
from qmon.workloads.ready.program import Program, Use
from qmon.workloads.ready.samples import planar, unscaled
from qmon.workloads.ready.signal import Signal

MAX_REGIONS = 256
_REGION_LANES = reductions.SUMMED_ROWS**2

Stage = Callable[[Program, Signal, Options], Signal]


def _reduced(operation: str, program: Program, signal: Signal, options: Options) -> Signal:
    signal = pointwise.crop(program, unscaled(program, pointwise.real(signal)), options)
    axes = len(signal.info.axes) if options.choice("over", ("last", "all"), "last") == "all" else 1
    return reductions.reduce(program, planar(program, signal), operation, axes)


def argmax(program: Program, signal: Signal, options: Options) -> Signal:
    start = options.number("start", 0)
    position = _reduced("argmax", program, signal, options)
    if start:
        position = pointwise.difference(program, position, program.number(-start))
    return replace(position, info=replace(position.info, unit="", is_power=False))


def compare(program: Program, signal: Signal, options: Options) -> Signal:
    passed = pointwise.compared(program, signal, options)
    return reductions.reduce(program, passed, "min", len(passed.info.axes)) if options.flag("all") else passed


def mean(program: Program, signal: Signal, options: Options) -> Signal:
    if options.choice("over", ("rows", "last", "all"), "rows") != "rows":
        return _reduced("mean", program, signal, options)
    if len(signal.info.axes) < 2:
        raise ValueError("takes the mean of rows, and its input has only one axis. Put a split stage before it.")
    signal = pointwise.within_channels(program, signal, 2)
    if isinstance(signal.pending, fft.Transform):
        return signal.pending.mean(signal)
    return reductions.sum_rows(program, planar(program, signal), signal.float_type, signal.info.shape[-2])


def _boxes(signal: Signal, options: Options) -> tuple[list[int], int]:
    """The top, left, height and width of each region, and how many axes the regions span."""
    listed = options.value("regions")
    if not (isinstance(listed, list) and 1 <= len(listed) <= MAX_REGIONS and all(type(one) is list for one in listed)):
        raise ValueError(f"needs regions as a list of 1 to {MAX_REGIONS} lists.")
    spanned = len(listed[0]) // 2
    if {len(one) for one in listed} not in ({2}, {4}) or spanned > len(signal.info.axes):
        raise ValueError("needs each region as [start, size], or for images each as [top, left, height, width].")
    boxes: list[int] = []
    shape = signal.info.shape[-spanned:]
    for region in listed:
        numbers = [options.evaluated("regions", formula) for formula in region]
        sides = zip(numbers[:spanned], numbers[spanned:], shape, strict=True)
        if any(one != int(one) for one in numbers) or not all(0 <= at < at + size <= end for at, size, end in sides):
            raise ValueError(f"has the region {numbers}. Give whole numbers that lie within {shape_text(shape)}.")
        boxes += map(int, numbers if spanned == 2 else (0, numbers[0], 1, numbers[1]))
    return boxes, spanned


def sums(program: Program, signal: Signal, options: Options) -> Signal:
    boxes, spanned = _boxes(signal, options)
    regions = Axis("region", len(boxes) // 4)
    plane = math.prod(signal.info.shape[-spanned:])
    lanes = Axis("lane", min(_REGION_LANES, math.ceil(plane / reductions.SUMMED_ROWS)))
    own = {"boxes": ("global const uint *", program.constant("uint32", len(boxes), "listed", *boxes).name)}
    info = signal.shaped(regions, lanes, Axis("value", 1), dropped=spanned)
    defines = {"LANES": lanes.size, "REGIONS": regions.size, "ROWS": plane // signal.length}
    shares = program.in_memory(program.map(Use("regions", signal, info, defines, own)))
    return program.reshaped(reductions.sum_rows(program, shares, info.dtype), info.axes[:-2])


# These give the same values for a scaled input, but for its scale. See `Signal.scaling`.
_KEEP_SCALING: list[Stage] = [
    pointwise.rotate,
    pointwise.resample,
    pointwise.crop,
    pointwise.split,
    pointwise.window,
    filters.tune,
    fft.fft,
    fft.power,
    mean,
]
_OTHERS: list[Stage] = [
    pointwise.convert,
    pointwise.subtract,
    pointwise.multiply,
    pointwise.db,
    filters.fir,
    totals.average,
    totals.accumulate,
    totals.histogram,
    sums,
    argmax,
    compare,
]
READY: dict[str, Stage] = {stage.__name__: stage for stage in (*_KEEP_SCALING, *_OTHERS)}
READY |= {name: partial(_reduced, name) for name in ("max", "min", "sum")}


def apply(kind: str, program: Program, signal: Signal, options: Options) -> Signal:
    stage = READY[kind]
    return stage(program, signal if stage in _KEEP_SCALING else unscaled(program, signal), options)

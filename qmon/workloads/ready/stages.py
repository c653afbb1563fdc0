"""One function for each ready stage. All but `convert` work along the last axis, or on the whole array."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial

from qmon.model.arrays import ArrayInfo, Axis, shape_text
from qmon.model.plan import AFTER_GAP, FIRST_RECORD, RECORDS, RECORDS_BEFORE
from qmon.workloads.ready import fft as fourier
from qmon.workloads.ready import reductions
from qmon.workloads.ready.constants import PHASORS, WINDOWS
from qmon.workloads.ready.options import Options
from qmon.workloads.ready.program import Program, Signal, c_type

MAX_TAPS = MAX_BINS = 65536
MAX_REGIONS = 256
_SUMMED_ROWS = 128  # by one work-item
_REGION_LANES = _SUMMED_ROWS**2
_LOCAL_BINS = 4096
_COUNTED_VALUES = 16384  # by one work-group, at least


def _floats(signal: Signal) -> ArrayInfo:
    return replace(signal.info, dtype=signal.float_type)


def _real(signal: Signal) -> Signal:
    if signal.is_complex:
        raise ValueError("takes real values. Put a power stage before it.")
    return signal


def _check_fits(signal: Signal, operand: Signal) -> None:
    """An operand's shape must match the signal's last dimensions."""
    own, wanted = ([size for size in one.info.shape if size != 1] for one in (operand, signal))
    if own != wanted[len(wanted) - len(own) :]:
        raise ValueError(
            f"applies {operand.info.name}, of {shape_text(operand.info.shape)}, to values of "
            f"{shape_text(signal.info.shape)}. Its shape must match their last dimensions."
        )


def _operand(program: Program, signal: Signal, options: Options) -> Signal:
    operand = options.array("operand") or program.number(options.number("operand"))
    _check_fits(signal, operand)
    return operand


def as_floats(program: Program, signal: Signal, offset: float = 0.0, scale: float = 1.0) -> Signal:
    """Convert uploaded samples: I/Q pairs become complex values, and the channel axis moves to the front."""
    axes = list(signal.info.axes)
    if pairs := signal.last_axis.name == "component" and signal.length == 2 and not signal.is_complex:
        axes.pop()
    channels = 1
    if len(axes) > 1 and axes[-1].name == "channel":
        channels = axes[-1].size
        axes.insert(0, axes.pop())
    info = replace(signal.info, dtype="complex64" if pairs else signal.float_type, axes=tuple(axes))
    own = {"offset": ("float", offset), "scale": ("float", scale)}
    return program.map("convert", signal, info, {"PAIRS": int(pairs), "CHANNELS": channels}, own)


def convert(program: Program, signal: Signal, options: Options) -> Signal:
    form, normalises = options.source.format, options.flag("normalise")
    offset = options.number("offset", 0) + normalises * form.silence
    if not abs(gain_db := options.number("gain_db", 0)) <= 600:
        raise ValueError(f"has gain_db = {gain_db:g}. Keep it within ±600.")
    scale = options.number("scale", 1) * 10 ** (gain_db / 20) / (form.full_scale if normalises else 1)
    signal = as_floats(program, signal, offset, scale)
    return replace(signal, info=replace(signal.info, unit="FS")) if normalises else signal


def subtract(program: Program, signal: Signal, options: Options) -> Signal:
    operand = _operand(program, signal, options)
    info = replace(signal.info, dtype="complex64" if operand.is_complex else signal.float_type)
    return program.map("combine", signal, info, {"SUBTRACTS": 1}, operand=operand)


def multiply(program: Program, signal: Signal, options: Options) -> Signal:
    return fourier.multiply(program, signal, _operand(program, signal, options))


def rotate(program: Program, signal: Signal, options: Options) -> Signal:
    _check_fits(signal, phase := options.table("phase"))
    phasors = program.constant("complex64", phase.info.size, PHASORS, phase.info.name)
    return fourier.multiply(program, signal, program.array(phasors, shared=True))


def window(program: Program, signal: Signal, options: Options) -> Signal:
    inputs = options.choice("kind", WINDOWS, "hann"), signal.length, int(options.flag("normalise"))
    if signal.length < 2:
        raise ValueError("needs at least two values along the last axis.")
    weights = program.constant("float32", signal.length, "window", *inputs)
    return fourier.multiply(program, signal, program.array(weights, shared=True))


def resample(program: Program, signal: Signal, options: Options) -> Signal:
    positions = options.table("positions")
    info = replace(signal.with_axes(Axis("sample", positions.length)).info, dtype=signal.float_type)
    resampled = program.map("resample", signal, info, {"POSITIONS": positions.length}, operand=positions)
    _check_fits(resampled, positions)
    return resampled


def crop(program: Program, signal: Signal, options: Options) -> Signal:
    axis, start = signal.last_axis, options.whole("start", 0, signal.length - 1, 0)
    size = options.whole("size", 1, signal.length - start, signal.length - start)
    if axis.wraps and start < (axis.size + 1) // 2 < start + size and size != axis.size:
        axis = Axis("bin", axis.size)  # no start and step could describe those frequencies
    first = start - axis.size * (axis.wraps and start >= (axis.size + 1) // 2)
    kept = replace(axis, size=size, start=axis.start + first * axis.step, wraps=axis.wraps and size == axis.size)
    cropped = fourier.crop(program, signal, start, size).with_axes(kept)
    return replace(cropped, real_points=0) if start else cropped


def split(program: Program, signal: Signal, options: Options) -> Signal:
    if options.flag("flatten") and len(signal.info.axes) > 1:
        signal = signal.with_axes(Axis("sample", math.prod(signal.info.shape[-2:])), dropped=2)
    axis, size = signal.last_axis, options.whole("size", 1, signal.length)
    segments = Axis("segment", axis.size // size, axis.unit, axis.start, axis.step * size)
    return fourier.crop(program, signal, 0, segments.size * size).with_axes(segments, replace(axis, size=size, start=0))


def fft(program: Program, signal: Signal, options: Options) -> Signal:
    axis, result = signal.last_axis, fourier.transform(program, signal)
    unit = "Hz" if axis.unit == "s" else f"cycles a {axis.unit or 'sample'}"
    centre = signal.centre_frequency if signal.is_complex and unit == "Hz" else 0.0
    frequency = Axis("frequency", result.length, unit, centre, 1 / (axis.size * axis.step), signal.is_complex)
    return replace(result.with_axes(frequency), real_points=0 if signal.is_complex else axis.size)


def _squared(program: Program, signal: Signal, last_doubled: int = 0) -> Signal:
    info = replace(signal.info, dtype="float32", unit=signal.info.unit and f"{signal.info.unit}²", is_power=True)
    return program.map("power", signal, info, {"LAST_DOUBLED": last_doubled})


def power(program: Program, signal: Signal, options: Options) -> Signal:
    return _squared(program, signal, max(0, signal.real_points - 1) // 2 if options.flag("one_sided") else 0)


def db(program: Program, signal: Signal, options: Options) -> Signal:
    if not signal.info.is_power:
        signal = _squared(program, signal)
    unit = "dBFS" if signal.info.unit == "FS²" else "dB"
    return program.map("decibels", signal, replace(signal.info, dtype="float32", unit=unit, is_power=False))


def tune(program: Program, signal: Signal, options: Options) -> Signal:
    frequency = options.number("frequency")
    phase_step = round(-Fraction(frequency) * Fraction(signal.last_axis.step) * 2**64)
    own: dict[str, tuple[str, str | float]] = {
        "phase_step": ("ulong", phase_step % 2**64),
        "first_record": ("ulong", FIRST_RECORD),
    }
    tuned = program.map("oscillator", signal, replace(signal.info, dtype="complex64"), own=own)
    return replace(tuned, centre_frequency=signal.centre_frequency + frequency)


def fir(program: Program, signal: Signal, options: Options) -> Signal:
    axis, decimation = signal.last_axis, options.whole("decimation", 1, signal.length, 1)
    if axis.size % decimation:
        raise ValueError(
            f"cannot decimate a record's {axis.size:,} samples by {decimation}. "
            "Choose a decimation that divides that number, or change record-size."
        )
    if options.array("taps") is not None:
        taps = options.table("taps")
    else:
        count, cutoff = options.whole("taps", 1, MAX_TAPS), options.number("cutoff", 0.4 / decimation / axis.step)
        if not 0 < cutoff * axis.step <= 0.5:
            raise ValueError(f"has cutoff = {cutoff:g}. It must be above 0 and at most {0.5 / axis.step:g}.")
        taps = program.array(program.constant("float32", count, "low_pass", count, cutoff * axis.step), shared=True)
    if taps.info.size > MAX_TAPS:
        raise ValueError(f"has {taps.info.size:,} taps, and the limit is {MAX_TAPS:,}.")
    signal = program.in_memory(signal)
    history = replace(signal.resized(taps.info.size), dtype=signal.float_type)
    defines = {"TAPS": taps.info.size, "DECIMATION": decimation}
    own = {
        "history": (f"global {c_type(history.dtype)} *", program.new_state(history.nbytes)),
        "records": ("uint", RECORDS),
        "records_before": ("ulong", RECORDS_BEFORE),
        "after_gap": ("uint", AFTER_GAP),
    }
    kept = signal.with_axes(replace(axis, size=axis.size // decimation, step=axis.step * decimation))
    filtered = program.launch("fir", signal, _floats(kept), defines, own, taps)
    program.launch("fir_history", signal, history, defines, own, each_record=False, has_output=False)
    return filtered


def average(program: Program, signal: Signal, options: Options) -> Signal:
    info = _floats(signal)
    own: dict[str, tuple[str, str | float]] = {
        "state": (f"global {c_type(info.dtype)} *", program.new_state(info.nbytes)),
        "count": ("uint", options.whole("count", 1, 1 << 24)),
        "records": ("uint", RECORDS),
        "records_before": ("ulong", RECORDS_BEFORE),
    }
    return program.launch("average", signal, info, own=own, each_record=False)


def _sum_rows(program: Program, signal: Signal, dtype: str, divisor: int = 1) -> Signal:
    """Sum over the second-to-last axis, in as many kernels as are needed to keep each work-item's loop short."""
    while True:
        rows, columns = signal.info.axes[-2:]
        parts = math.ceil(rows.size / _SUMMED_ROWS)
        info = replace(signal.with_axes(replace(rows, size=parts), columns, dropped=2).info, dtype=dtype)
        defines: dict[str, object] = {"ROWS": rows.size, "COLUMNS": columns.size, "PARTS": parts, "DIVISOR": 1}
        if dtype == "uint32":  # counts, which a float could not hold exactly
            defines["INPUT(record, at)"] = signal.expression
        else:
            defines["DIVISOR"] = f"{divisor if parts == 1 else 1}.0f"
        signal = program.launch("sum", signal, info, defines)
        if parts == 1:
            return signal.with_axes(columns, dropped=2)


def _reduced(operation: str, program: Program, signal: Signal, options: Options) -> Signal:
    signal = crop(program, _real(signal), options)
    axes = len(signal.info.axes) if options.choice("over", ("last", "all"), "last") == "all" else 1
    return reductions.reduce(program, signal, operation, axes)


def mean(program: Program, signal: Signal, options: Options) -> Signal:
    if options.choice("over", ("rows", "last", "all"), "rows") != "rows":
        return _reduced("mean", program, signal, options)
    if len(signal.info.axes) < 2:
        raise ValueError("takes the mean of rows, and its input has only one axis. Put a split stage before it.")
    return _sum_rows(program, signal, signal.float_type, signal.info.shape[-2])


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
    regions, plane = Axis("region", len(boxes) // 4), math.prod(signal.info.shape[-spanned:])
    lanes = Axis("lane", min(_REGION_LANES, math.ceil(plane / _SUMMED_ROWS)))
    own = {"boxes": ("global const uint *", program.constant("uint32", len(boxes), "listed", *boxes).name)}
    info = _floats(signal.with_axes(regions, lanes, Axis("value", 1), dropped=spanned))
    shares = program.map("regions", signal, info, {"LANES": lanes.size, "REGIONS": regions.size, "PLANE": plane}, own)
    return _sum_rows(program, program.in_memory(shares), info.dtype).with_axes()


def histogram(program: Program, signal: Signal, options: Options) -> Signal:
    bins, low, high = options.whole("bins", 1, MAX_BINS, 256), options.number("low"), options.number("high")
    if not (width := (high - low) / bins) > max(abs(low), abs(high)) * 2**-22:
        raise ValueError(f"cannot cut {low:g} to {high:g} into {bins:,} bins. Raise high, or lower bins.")
    parts, items = min(_SUMMED_ROWS, math.ceil(signal.info.size / _COUNTED_VALUES)), program.group_size
    axes = Axis("part", parts), Axis("value", bins, signal.info.unit, low + width / 2, width)
    defines = {
        "BINS": bins,
        "SLICE": min(bins, _LOCAL_BINS),
        "PARTS": parts,
        "VALUES": signal.info.size,
        "ITEMS": items,
    }
    own = {"edges": ("global const float *", program.constant("float32", bins + 1, "edges", low, high, bins).name)}
    groups = parts * math.ceil(bins / _LOCAL_BINS), items
    counts = program.launch("histogram", _real(signal), ArrayInfo("", "uint32", axes), defines, own, groups=groups)
    return _sum_rows(program, counts, "uint32") if parts > 1 else counts.with_axes(axes[1], dropped=2)


READY: dict[str, Callable[[Program, Signal, Options], Signal]] = {
    stage.__name__: stage
    for stage in (
        convert, subtract, multiply, rotate, resample, crop, split, window, fft, power, db, tune, fir, average, mean,
        sums, histogram,
    )
} | {name: partial(_reduced, name) for name in ("max", "min", "sum")}  # fmt: skip

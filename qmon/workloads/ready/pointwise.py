"""The ready stages that are maps. They cost no launch and no memory until a kernel reads them."""

import math
from dataclasses import replace

import numpy as np

from qmon.model.arrays import Axis, shape_text
from qmon.workloads.ready.constants import WINDOWS
from qmon.workloads.ready.options import Options
from qmon.workloads.ready.program import Program, Reach, Use, as_float
from qmon.workloads.ready.samples import Samples, unscaled
from qmon.workloads.ready.signal import Signal

_SAFE_SCALE = 1e6  # integers times this cannot overflow, even as a power


def real(signal: Signal) -> Signal:
    if signal.is_complex:
        raise ValueError("takes real values. Put a power stage before it.")
    return signal


def _sides(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _check_fits(signal: Signal, operand: Signal) -> None:
    """An operand's shape must match the signal's last dimensions."""
    own = _sides(operand.info.shape)
    wanted = _sides(signal.info.shape)
    if own != wanted[len(wanted) - len(own) :]:
        raise ValueError(
            f"applies {operand.info.name}, of {shape_text(operand.info.shape)}, to values of "
            f"{shape_text(signal.info.shape)}. Its shape must match their last dimensions."
        )


def _in_rows_of(program: Program, operand: Signal, length: int) -> Signal:
    return program.reshaped(operand, [Axis("row", operand.info.size // length), Axis("column", length)])


def _broadcast(program: Program, signal: Signal, operand: Signal, per_row: bool) -> tuple[Signal, str]:
    """The operand, and the place in it that belongs to the signal's `row` and `column`."""
    if per_row or operand.info.size == 1:
        operand = _in_rows_of(program, operand, 1)
        return operand, f"(row) % {operand.rows}, 0"
    operand = _in_rows_of(program, operand, signal.length)
    return operand, f"(row) % {operand.rows}, column"


def _combine(program: Program, template: str, signal: Signal, operand: Signal, per_row: bool, **defines: int) -> Use:
    info = replace(signal.info, dtype="complex64" if operand.is_complex else signal.float_type)
    info = replace(info, is_accumulated=info.is_accumulated and operand.info.is_accumulated)
    operand, place = _broadcast(program, signal, operand, per_row)
    broadcast = {"BROADCAST(record, row, column)": f"OPERAND(record, {place})"}
    return Use(template, signal, info, broadcast | defines, operand=operand)


def product(program: Program, signal: Signal, operand: Signal, per_row: bool = False) -> Signal:
    return program.map(_combine(program, "combine", signal, operand, per_row, SUBTRACTS=0), Reach.PLACE)


def difference(program: Program, signal: Signal, operand: Signal, per_row: bool = False) -> Signal:
    """If the signal has a residual, the difference is exact until it is rounded to float32."""
    if signal.residual is None or operand.is_complex > signal.is_complex:
        reach = Reach.VALUE if operand.info.size == 1 else Reach.PLACE
        return program.map(_combine(program, "combine", signal, operand, per_row, SUBTRACTS=1), reach)
    others = [signal.residual]
    defines = {"OWN_SMALL(record, row, column)": as_float(signal.residual)}
    small = "OWN_SMALL(record, row, column)"
    if operand.residual is not None:
        residual, place = _broadcast(program, signal, operand.residual, per_row)
        others.append(residual)
        defines["OTHER_SMALL(record, row, column)"] = as_float(residual)
        small += f" - OPERAND_AS_OUT(OTHER_SMALL(record, {place}))"
    defines["SMALL(record, row, column)"] = f"({small})"
    uses = (_combine(program, "wide_difference", signal, operand, per_row, RESIDUAL=part) for part in (0, 1))
    nearest, rest = (program.map(replace(use, defines={**use.defines, **defines}, others=others)) for use in uses)
    return replace(nearest, residual=rest)


def _number(program: Program, value: float) -> Signal:
    return replace(program.number(value), residual=program.number(value - float(np.float32(value))))


def _operand(program: Program, signal: Signal, options: Options) -> tuple[Signal, bool]:
    """The operand, and whether it has one value for each row."""
    operand = options.array("operand", signal.residual is not None) or _number(program, options.number("operand"))
    if not options.flag("per_row"):
        _check_fits(signal, operand)
        return operand, False
    if _sides(operand.info.shape) != _sides(signal.info.shape[:-1]):
        raise ValueError(f"needs one value of {operand.info.name} for each row of {shape_text(signal.info.shape)}.")
    return operand, True


def subtract(program: Program, signal: Signal, options: Options) -> Signal:
    return difference(program, signal, *_operand(program, signal, options))


def multiply(program: Program, signal: Signal, options: Options) -> Signal:
    return product(program, signal, *_operand(program, signal, options))


def _scaled(program: Program, signal: Signal, scale: float) -> Signal:
    use = Use("scale", signal, signal.floats, {"RESIDUAL": 0}, {"scale": ("float", scale)})
    result = replace(program.map(use, Reach.VALUE), is_finite=signal.is_finite and abs(scale) <= _SAFE_SCALE)
    if signal.residual is None:
        return result
    own = {**use.own, "scale_residual": ("float", scale - float(np.float32(scale)))}
    return replace(
        result, residual=program.map(replace(use, defines={"RESIDUAL": 1}, own=own, operand=signal.residual))
    )


def convert(program: Program, signal: Signal, options: Options) -> Signal:
    form = options.source.format
    normalises = options.flag("normalise")
    offset = options.number("offset", 0) + normalises * form.silence
    has_offset = options.has("offset") or offset != 0
    gain_db = options.number("gain_db", 0)
    if not abs(gain_db) <= 600:
        raise ValueError(f"has gain_db = {gain_db:g}. Keep it within ±600.")
    scale = options.number("scale", 1) * 10 ** (gain_db / 20) / (form.full_scale if normalises else 1)
    if not abs(scale) < 1e38:
        raise ValueError(f"has a scale and a gain that come to {scale:g}, which is too large. Lower one.")
    samples: Samples | None = options.samples
    if options.flag("keep_range") and samples and samples.has_doubles and not has_offset:
        scale, shift = math.frexp(scale)
        signal = samples.scaled(shift)
    if has_offset:
        wide_offset = _number(program, offset)
        signal = difference(program, signal, _for_both_parts(wide_offset) if signal.is_complex else wide_offset)
    signal = _scaled(program, signal, scale)
    if options.flag("keep_channel") and signal.channels == 1 and signal.info.axes[:1] != (Axis("channel", 1),):
        signal = program.reshaped(signal, [Axis("channel", 1), *signal.info.axes])
    return replace(signal, info=replace(signal.info, unit="FS")) if normalises else signal


def _for_both_parts(number: Signal) -> Signal:
    """A real number as the complex one that has it in both parts."""
    residual = number.residual and _for_both_parts(number.residual)
    info = replace(number.info, dtype="complex64")
    return replace(number, info=info, expression=f"(float2)({number.expression})", residual=residual)


def rotate(program: Program, signal: Signal, options: Options) -> Signal:
    phase = options.table("phase")
    _check_fits(signal, phase)
    phasors = program.constant("complex64", phase.info.size, "phasors", phase.info.name)
    return product(program, signal, program.array(phasors, shared=True))


def window(program: Program, signal: Signal, options: Options) -> Signal:
    inputs = options.choice("kind", WINDOWS, "hann"), signal.length, int(options.flag("normalise"))
    if signal.length < 2:
        raise ValueError("needs at least two values along the last axis.")
    weights = program.constant("float32", signal.length, "window", *inputs)
    return product(program, signal, program.array(weights, shared=True))


def resample(program: Program, signal: Signal, options: Options) -> Signal:
    positions = options.table("positions")
    places = program.constant("uint32", 2 * positions.info.size, "places", positions.info.name, signal.length)
    info = signal.shaped(Axis("sample", positions.length))
    own = {"places": ("global const uint2 *", places.name)}
    resampled = program.map(Use("resample", signal, info, {"POSITION_ROWS": positions.rows}, own))
    _check_fits(resampled, positions)
    return resampled


def cropped(program: Program, signal: Signal, start: int, size: int) -> Signal:
    """Values past the end are zero."""
    if (start, size) == (0, signal.length):
        return signal
    reach = Reach.PLACE if start == 0 and size < signal.length else Reach.ANY
    result = program.map(Use("crop", signal, signal.resized(size), {"START": start}), reach)
    return replace(result, residual=signal.residual and cropped(program, signal.residual, start, size))


def crop(program: Program, signal: Signal, options: Options) -> Signal:
    axis = signal.last_axis
    start = options.whole("start", 0, signal.length - 1, 0)
    size = options.whole("size", 1, signal.length - start, signal.length - start)
    if size == signal.length:
        return signal
    if axis.wraps and start < (axis.size + 1) // 2 < start + size:
        axis = Axis("bin", axis.size)  # no start and step could describe those frequencies
    first = start - axis.size * (axis.wraps and start >= (axis.size + 1) // 2)
    kept = replace(axis, size=size, start=axis.start + first * axis.step, wraps=False)
    result = cropped(program, signal, start, size).along(kept)
    return replace(result, real_points=0) if start else result


def split(program: Program, signal: Signal, options: Options) -> Signal:
    axis = signal.last_axis
    rows = 1
    flattens = options.flag("flatten") and len(signal.info.axes) > 1
    if flattens:
        rows = signal.info.shape[-2]
        axis = Axis("sample", rows * axis.size)
        signal = within_channels(program, signal, 2)
    size = options.whole("size", 1, axis.size)
    segments = Axis("segment", axis.size // size, axis.unit, axis.start, axis.step * size)
    if unused := axis.size % size:
        program.notices.append(
            f"The last {unused:,} of each {axis.size:,} samples ({100 * unused / axis.size:.2g}%) are unused, because "
            f"they do not fill a segment of {size:,}. To use them all, make a record a whole number of segments."
        )
    info = signal.shaped(segments, replace(axis, size=size, start=0), dropped=1 + flattens)
    use = Use("split", signal, info, {"ROWS": rows, "SEGMENTS": segments.size})
    residual = signal.residual and program.map(replace(use, source=signal.residual))
    return replace(program.map(use), residual=residual)


def within_channels(program: Program, signal: Signal, axes: int) -> Signal:
    """The signal for a stage that merges its last `axes` axes. Channels with their own scales cannot be merged."""
    return unscaled(program, signal) if axes >= len(signal.info.axes) and signal.channels > 1 else signal


def squared(program: Program, signal: Signal, last_doubled: int = 0) -> Signal:
    info = replace(signal.info, dtype="float32", unit=signal.info.unit and f"{signal.info.unit}²", is_power=True)
    result = program.map(Use("power", signal, info, {"LAST_DOUBLED": last_doubled}), Reach.PLACE)
    return replace(result, scaling=signal.scaling and signal.scaling._replace(degree=2 * signal.scaling.degree))


def db(program: Program, signal: Signal, options: Options) -> Signal:
    if not signal.info.is_power:
        signal = squared(program, signal)
    unit = "dBFS" if signal.info.unit == "FS²" else "dB"
    info = replace(signal.info, dtype="float32", unit=unit, is_power=False)
    return program.map(Use("decibels", signal, info), Reach.VALUE)


def _inward(limit: float, towards: float) -> float:
    """The nearest float32 that does not lie beyond the limit."""
    rounded = np.float32(limit)
    is_beyond = (float(rounded) - limit) * towards < 0
    return float(np.nextafter(rounded, np.float32(towards * np.inf)) if is_beyond else rounded)


def compared(program: Program, signal: Signal, options: Options) -> Signal:
    sides = {key: towards for key, towards in (("low", 1), ("high", -1)) if options.has(key)}
    if not sides:
        raise ValueError("needs the key low, high or both. Add one.")
    own = {key: ("float", _inward(options.number(key), towards)) for key, towards in sides.items()}
    unlimited = {key: limit for key, limit in (("low", "-INFINITY"), ("high", "INFINITY")) if key not in sides}
    info = replace(real(signal).floats, unit="", is_power=False)
    return replace(program.map(Use("compare", signal, info, unlimited, own), Reach.VALUE), is_finite=True)

"""An FFT of any length along the last axis, fused with the maps before it, the maps after it, and a mean."""

import math
from dataclasses import dataclass, replace

from qmon.model.arrays import ArrayInfo, Axis
from qmon.workloads.ready import fft_passes, pointwise, reductions
from qmon.workloads.ready.fft_passes import LastPass
from qmon.workloads.ready.fft_shapes import factors, passes
from qmon.workloads.ready.options import Options
from qmon.workloads.ready.program import Program, Use
from qmon.workloads.ready.signal import Argument, Signal

MAX_POINTS = 1 << 24


@dataclass(frozen=True, slots=True)
class Transform:
    """An FFT whose kernels wait until a stage needs its result. Until then, maps read each bin from `bin`."""

    program: Program
    stage_name: str
    source: Signal
    bin: Argument
    bins: str  # the expression of the bare result
    power: str = ""  # and that of its power, once there is one
    last_doubled: int = 0

    @property
    def is_direct(self) -> bool:
        """Whether the last kernel has the bins in registers. Long real rows go faster at half their length."""
        points = self.source.length
        if factors(points) is None:
            return False
        return self.source.is_complex or points % 2 == 1 or len(passes(points, self.program.limits)) == 1

    def settle(self, signal: Signal) -> Signal:
        after = replace(signal, pending=None)
        with self.program.named(self.stage_name):
            if self.is_direct:
                return fft_passes.transform(self.program, self.source, LastPass(after, self.bin)).inheriting(signal)
            bins = _indirect(self.program, self.source)
        use = Use("fft/feed", after, after.info, operand=bins, binds=self.bin)
        return replace(self.program.map(use), interleaving=None)

    def mean(self, signal: Signal) -> Signal:
        """The mean over the second-to-last axis."""
        segments = signal.info.shape[-2]
        after = replace(signal, pending=None)
        is_power = signal.expression == self.power
        if is_power and not self.source.is_complex and segments > 1:
            return self._mean_of_pairs(after)
        if signal.is_complex or not self.is_direct or segments == 1:
            return reductions.sum_rows(self.program, signal, signal.float_type, segments)
        ending = LastPass(after, self.bin, segments, segments, is_power and not self.last_doubled)
        return self._total(self._parts(self.source, ending), segments).inheriting(signal)

    def _mean_of_pairs(self, after: Signal) -> Signal:
        """Two real rows share each transform, and so their rounding errors and NaNs. Their sum would do so anyway."""
        program = self.program
        rows, columns = self.source.info.axes[-2:]
        halved = replace(rows, size=(rows.size + 1) // 2)
        info = _as_complex(self.source.shaped(halved, columns, dropped=2))
        pairs = program.map(Use("fft/pair", self.source, info, {"ROWS": rows.size}))
        power = pointwise.squared(program, _pending(program, pairs, self.stage_name))
        inner = power.pending
        assert isinstance(inner, Transform)
        ending = LastPass(replace(power, pending=None), inner.bin, halved.size, rows.size, is_plain_power=True)
        if not inner.is_direct:
            return reductions.sum_rows(program, self._folded(power, after), "float32", rows.size)
        if len(passes(columns.size, program.limits)) > 1:
            return self._total(self._folded(self._parts(pairs, ending), after), rows.size)
        parts = self._parts(pairs, replace(ending, folded_bins=after.length, last_doubled=self.last_doubled))
        info = after.shaped(parts.info.axes[-2], after.last_axis, dropped=2)
        return self._total(replace(parts, info=info).inheriting(after), rows.size)

    def _folded(self, power: Signal, after: Signal) -> Signal:
        info = after.shaped(power.info.axes[-2], after.last_axis, dropped=2)
        return self.program.map(Use("fft/fold", power, info, {"LAST_DOUBLED": self.last_doubled})).inheriting(after)

    def _parts(self, source: Signal, ending: LastPass) -> Signal:
        with self.program.named(self.stage_name):
            return fft_passes.transform(self.program, source, ending)

    def _total(self, parts: Signal, segments: int) -> Signal:
        """A kernel that gave only one part has divided it already."""
        *planes, part, bins = parts.info.axes
        if part.size == 1:
            return self.program.reshaped(parts, [*planes, bins])
        return reductions.sum_rows(self.program, parts, "float32", segments)


def _as_complex(info: ArrayInfo) -> ArrayInfo:
    return replace(info, dtype="complex64")


def _pending(program: Program, source: Signal, stage_name: str) -> Signal:
    """As `numpy.fft.fft`, or as `rfft` for real values."""
    source = source.settled()
    bins = source.length if source.is_complex else source.length // 2 + 1
    one = program.argument("float2", "bin", 0)
    transform = Transform(program, stage_name, source, one, one.name)
    return Signal(_as_complex(source.resized(bins)), one.name, (one,), pending=transform).inheriting(source)


def _indirect(program: Program, source: Signal) -> Signal:
    """The bins as a map over a transform of another length."""
    points = source.length
    if source.is_complex or points % 2:
        return _bluestein(program, source)
    packed = program.map(Use("fft/pack", source, _as_complex(source.resized(points // 2))))
    halved = _pending(program, packed, program.stage_name)
    roots = program.constant("complex64", points // 2 + 1, "roots", points)
    own = {"roots": ("global const float2 *", roots.name)}
    return program.map(Use("fft/unpack", halved, halved.resized(points // 2 + 1), own=own))


def _fast_length(least: int) -> int:
    """The next length that is a power of two times a small odd factor."""
    return min(odd << (math.ceil(least / odd) - 1).bit_length() for odd in (1, 3, 5, 7, 9, 15))


def _bluestein(program: Program, signal: Signal) -> Signal:
    """The transform as a convolution with a chirp, which two FFTs of a longer, easier length carry out."""
    points = signal.length
    padded = _fast_length(2 * points - 1)
    chirp = program.array(program.constant("complex64", points, "chirp", points), shared=True)
    response = program.array(program.constant("complex64", padded, "chirp_response", points, padded), shared=True)
    signal = pointwise.cropped(program, pointwise.product(program, signal, chirp), 0, padded)
    signal = pointwise.product(program, _pending(program, signal, program.stage_name), response)
    signal = _pending(program, signal, program.stage_name)
    return pointwise.product(program, program.map(Use("fft/reverse", signal, signal.resized(points))), chirp)


def fft(program: Program, signal: Signal, options: Options) -> Signal:
    axis = signal.last_axis
    if not 2 <= axis.size <= MAX_POINTS:
        raise ValueError(f"would transform {axis.size:,} points. Keep that from 2 to {MAX_POINTS:,}.")
    result = _pending(program, signal, program.stage_name)
    unit = "Hz" if axis.unit == "s" else f"cycles a {axis.unit or 'sample'}"
    centre = signal.centre_frequency if signal.is_complex and unit == "Hz" else 0.0
    frequency = Axis("frequency", result.length, unit, centre, 1 / (axis.size * axis.step), signal.is_complex)
    return replace(result.along(frequency), real_points=0 if signal.is_complex else axis.size)


def power(program: Program, signal: Signal, options: Options) -> Signal:
    last_doubled = max(0, signal.real_points - 1) // 2 if options.flag("one_sided") else 0
    result = pointwise.squared(program, signal, last_doubled)
    transform = signal.pending
    if isinstance(transform, Transform) and signal.expression == transform.bins:
        return replace(result, pending=replace(transform, power=result.expression, last_doubled=last_doubled))
    return result

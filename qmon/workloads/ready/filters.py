"""The ready stages that continue from one record's samples to the next one's: an oscillator and an FIR filter."""

import math
from dataclasses import replace
from fractions import Fraction

from qmon.model.plan import AFTER_GAP, FIRST_RECORD, RECORDS, RECORDS_BEFORE
from qmon.workloads.ready.options import Options
from qmon.workloads.ready.program import Defines, Limits, OwnArguments, Program, Reach, Use, c_type
from qmon.workloads.ready.samples import planar
from qmon.workloads.ready.signal import Signal

MAX_TAPS = 65536
_GPU_HELD = 7  # odd, so that neighbouring runs begin in different banks of local memory
_CPU_HELD = 128
_MOST_PHASES = 32
_LONGEST_SLICE = 26  # for complex values, as is _GPU_HELD


def tune(program: Program, signal: Signal, options: Options) -> Signal:
    frequency = options.number("frequency")
    phase_step = round(-Fraction(frequency) * Fraction(signal.last_axis.step) * 2**64)
    own: OwnArguments = {"phase_step": ("ulong", phase_step % 2**64), "first_record": ("ulong", FIRST_RECORD)}
    tuned = program.map(Use("oscillator", signal, replace(signal.info, dtype="complex64"), own=own), Reach.PLACE)
    return replace(tuned, centre_frequency=signal.centre_frequency + frequency)


def _taps(program: Program, signal: Signal, options: Options, decimation: int) -> Signal:
    if options.array("taps") is not None:
        taps = options.table("taps")
        if taps.info.size > MAX_TAPS:
            raise ValueError(f"has {taps.info.size:,} taps, and the limit is {MAX_TAPS:,}.")
        return taps
    step = signal.last_axis.step
    count = options.whole("taps", 1, MAX_TAPS)
    cutoff = options.number("cutoff", 0.4 / decimation / step)
    if not 0 < cutoff * step <= 0.5:
        raise ValueError(f"has cutoff = {cutoff:g}. It must be above 0 and at most {0.5 / step:g}.")
    return program.array(program.constant("float32", count, "low_pass", count, cutoff * step), shared=True)


def _tiling(limits: Limits, taps: int, decimation: int, outputs: int, is_complex: bool) -> tuple[Defines, int, int]:
    """The defines of fir.cl, and the work-items and the outputs of a work-group."""
    depth = math.ceil(taps / decimation)
    slices = math.ceil(depth / (_LONGEST_SLICE if is_complex else 2 * _LONGEST_SLICE))
    held = _GPU_HELD if is_complex else 2 * _GPU_HELD + 1
    held = min(outputs, _CPU_HELD if limits.is_cpu else held)
    all_phases = min(decimation, taps)
    phases = math.ceil(all_phases / math.ceil(all_phases / min(_MOST_PHASES, limits.items)))
    runs = min(limits.items // phases, math.ceil(outputs / held))
    defines = {
        "HELD": held,
        "PHASES": phases,
        "SLICE": math.ceil(depth / slices),
        "OUTPUTS": runs * held,
        "UNROLL": "" if limits.is_cpu else '_Pragma("unroll")',
    }
    return defines, runs * phases, runs * held


def fir(program: Program, signal: Signal, options: Options) -> Signal:
    axis = signal.last_axis
    decimation = options.whole("decimation", 1, signal.length, 1)
    if axis.size % decimation:
        raise ValueError(
            f"cannot decimate a record's {axis.size:,} samples by {decimation}. "
            "Choose a decimation that divides that number, or change record-size."
        )
    taps = _taps(program, signal, options, decimation)
    signal = planar(program, signal.settled())
    history = signal.resized(taps.info.size)
    own: OwnArguments = {
        "history": (f"global {c_type(history.dtype)} *", program.new_state(history.nbytes)),
        "records": ("uint", RECORDS),
        "records_before": ("ulong", RECORDS_BEFORE),
        "after_gap": ("uint", AFTER_GAP),
    }
    kept = replace(axis, size=axis.size // decimation, step=axis.step * decimation)
    defines, items, outputs = _tiling(program.limits, taps.info.size, decimation, kept.size, signal.is_complex)
    defines = {**defines, "TAPS": taps.info.size, "DECIMATION": decimation}
    groups = signal.rows * math.ceil(kept.size / outputs)
    filtered = program.launch(Use("fir", signal, signal.shaped(kept), defines, own, taps), groups, items)
    program.launch_each(Use("fir_history", signal, history, {"TAPS": taps.info.size}, own), depth=1, into=[])
    return filtered

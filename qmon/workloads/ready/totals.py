"""The ready stages that gather values across records, and histograms."""

import math
from dataclasses import replace

from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.plan import RECORDS, RECORDS_BEFORE
from qmon.workloads.ready import reductions
from qmon.workloads.ready.options import Options
from qmon.workloads.ready.pointwise import difference, real
from qmon.workloads.ready.program import OwnArguments, Program, Reach, Use, as_float, c_type
from qmon.workloads.ready.samples import planar
from qmon.workloads.ready.signal import Signal

MAX_BINS = 65536
_MAX_SPAN = 1 << 24
_LOCAL_BINS = 4096
_COUNTED_VALUES = 16384  # by one work-group, at least
_GROUPS_PER_UNIT = 4
_HELD = 16
_FEW_VALUES = 8
_BUSY_ITEMS = 1024  # for each compute unit of a GPU
_BLOCK = 64  # records
_TOTAL_BYTES = {"mean": 16, "count": 8}  # see totals.cl
_PART_BYTES = 8
_PROGRESS: OwnArguments = {"records": ("uint", RECORDS), "records_before": ("ulong", RECORDS_BEFORE)}


def _count_nonfinite(program: Program, signal: Signal) -> None:
    if signal.is_finite:
        return
    flags = program.map(Use("nonfinite", signal, ArrayInfo("", "float32", signal.info.axes)), Reach.VALUE)
    counted = reductions.reduce(program, flags, "sum", len(signal.info.axes))
    if program.nonfinite is not None:
        earlier = program.nonfinite
        negated = replace(earlier, expression=f"-{earlier.expression}", buffer=None)
        counted = difference(program, counted, negated)
    program.nonfinite = program.store(counted, ArrayInfo(f"{program.stage_name}: nonfinite", "float32"))


def _for_two_readers(program: Program, signal: Signal) -> Signal:
    """The signal, safe from the kernels that count its values that are not finite: they reuse scratch memory."""
    signal = planar(program, signal.settled())
    if signal.is_finite or not any(str(one.value).startswith("scratch ") for one in signal.arguments):
        return signal
    return program.store(signal, replace(signal.floats, name=f"{program.stage_name}: input"))


def average(program: Program, signal: Signal, options: Options) -> Signal:
    signal = _for_two_readers(program, signal)
    _count_nonfinite(program, signal)
    info = signal.floats
    state = program.new_state(2 * info.nbytes + (0 if signal.is_finite else 4 * info.size))
    own: OwnArguments = {
        "state": (f"global {c_type(info.dtype)} *", state),
        "span": ("uint", options.whole("count", 1, _MAX_SPAN)),
        **_PROGRESS,
    }
    defines = {"COUNTS": int(not signal.is_finite), "MAX_SPAN": _MAX_SPAN}
    return program.launch_each(Use("average", signal, info, defines, own), depth=1)


def accumulate(program: Program, signal: Signal, options: Options) -> Signal:
    signal = _for_two_readers(program, real(signal))
    _count_nonfinite(program, signal)
    return replace(_accumulated(program, signal, options, "mean", signal.floats), is_finite=False)


def _accumulated(program: Program, signal: Signal, options: Options, kind: str, info: ArrayInfo) -> Signal:
    program.include("totals")
    info = replace(info, is_accumulated=True)
    only = options.array("only") if options.has("only") else program.number(1)
    if only is None or only.info.size != 1 or only.is_complex:
        raise ValueError("needs only to name a real scalar, such as the output of a compare stage.")
    value = signal.expression if kind == "count" else as_float(signal)
    defines: dict[str, object] = {
        "TOTAL": f"{kind}_total",
        "PART": f"{kind}_part",
        "ADDED": f"{kind}_added",
        "RESULT": f"{kind}_result",
        "ONE(record, row, column)": f"{kind}_of_one({value})",
        "TERM(record, row, column)": "(ONE(record, row, column) * (PART)(fabs(OPERAND(record, 0, 0)) > 0.0f))",
    }
    limits = program.limits
    depth = 1 if limits.is_cpu else min(256, limits.compute_units * _BUSY_ITEMS // info.size)
    state_bytes = info.size * (_TOTAL_BYTES[kind] + _PART_BYTES * (depth > 1))
    own: OwnArguments = {"state": ("global uchar *", program.new_state(state_bytes)), **_PROGRESS}
    if depth <= 1:
        return program.launch_each(Use("accumulate", signal, info, defines, own, only), depth=1)
    blocks = f"{program.stage_name}: blocks"
    blocks_bytes = state_bytes + info.size * _PART_BYTES * (program.batch // _BLOCK + 1)
    defines |= {"BLOCK": _BLOCK, "UNROLLED": 8}
    first = Use("accumulate_blocks", signal, info, defines | {"IS_FIRST": 1}, own, only)
    program.launch_each(first, depth=depth, into=[(blocks, blocks_bytes)])
    second = replace(first, defines=defines | {"IS_FIRST": 0}, own={**own, "blocks": ("global uchar *", blocks)})
    return program.launch_each(second, depth=depth)


def histogram(program: Program, signal: Signal, options: Options) -> Signal:
    counted = signal.info.name if signal.buffer == signal.info.name else "value"  # only a stored array has its name
    signal = planar(program, real(signal).settled())
    bins = options.whole("bins", 1, MAX_BINS, 256)
    low = options.number("low")
    high = options.number("high")
    width = (high - low) / bins
    if not width > max(1e-30, max(abs(low), abs(high)) * 2.0 ** (-44 if signal.residual else -22)):
        raise ValueError(f"cannot cut {low:g} to {high:g} into {bins:,} bins. Raise high, or lower bins.")
    channels = [Axis("channel", signal.channels)] * options.flag("by_channel")
    centres = Axis("value", bins, signal.info.unit, low + width / 2, width, bins_of=counted)
    info = ArrayInfo("", "uint32", (*channels, centres))
    is_wide = int(signal.residual is not None)
    edges = program.constant("float32", 2 * (bins + 1), "edges", low, high, bins, is_wide)
    residual = "OPERAND(record, (uint)(at) / LENGTH, (uint)(at) % LENGTH)" if signal.residual else "0.0f"
    values = signal.info.size // (info.size // bins)
    defines = {
        "BINS": bins,
        "VALUES": values,
        "IS_WIDE": is_wide,
        "EDGE_TYPE": "float2" if is_wide else "float",
        "VALUE(record, at)": f"(float2)(FLAT(record, at), {residual})",
    }
    own: OwnArguments = {"edges": ("global const float2 *", edges.name), "scale": ("float", 1 / width)}
    use = Use("few_counts", signal, info, defines, own, signal.residual)
    counts = program.map(use) if values <= _FEW_VALUES else _counted(program, use, values)
    if options.flag("accumulate"):
        counts = _accumulated(program, counts, options, "count", replace(info, dtype="uint64"))
    return replace(counts, is_finite=True, interleaving=None)


def _counted(program: Program, use: Use, values: int) -> Signal:
    limits = program.limits
    *channels, bins = use.info.axes
    rows = use.info.size // bins.size
    size = min(bins.size, _LOCAL_BINS, limits.local_bytes // (12 if use.operand else 8) - 64)
    slices = math.ceil(bins.size / size)
    most = max(1, limits.compute_units * _GROUPS_PER_UNIT // (rows * slices))
    parts = min(most, math.ceil(values / _COUNTED_VALUES))
    defines = {
        "SLICE": size,
        "PARTS": parts,
        "HELD": 1 if limits.is_cpu else _HELD,
    }
    partials = replace(use.info, axes=(*channels, Axis("part", parts), bins))
    counting = replace(use, template="histogram", info=partials, defines={**use.defines, **defines})
    counts = program.launch(counting, rows * slices * parts, limits.items)
    return reductions.sum_rows(program, counts, "uint32") if parts > 1 else program.reshaped(counts, use.info.axes)

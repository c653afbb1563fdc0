"""The kernels of an FFT whose length has only small prime factors: one for each pass of Stockham's algorithm."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

from qmon.model.arrays import Axis
from qmon.workloads.ready.fft_shapes import Shape, factors, passes, shape_of
from qmon.workloads.ready.program import Defines, Program, Use
from qmon.workloads.ready.reductions import SUMMED_ROWS
from qmon.workloads.ready.samples import is_wasteful, planar
from qmon.workloads.ready.signal import Argument, Signal

_TWIDDLES = "global const float2 *"
_RESIDENT_POINTS = 16384  # in the registers of a GPU's compute unit at one time
_CPU_GROUPS = 8  # for each core
_LONE_TURNS = 4  # that one work-group takes, if that saves a launch
_LONE_CPU_POINTS = 1 << 16


@dataclass(frozen=True, slots=True)
class LastPass:
    """What the last pass does with the bins: it applies the maps from `bin` to `after`, and stores or sums that."""

    after: Signal
    bin: Argument
    segments: int = 0  # how many rows each sum has; 0 to store them all
    divisor: int = 1  # of a sum that the kernel completes
    is_plain_power: bool = False
    folded_bins: int = 0  # if each row is a pair of real ones: the bins that are kept of their summed power
    last_doubled: int = 0


def transform(program: Program, source: Signal, ending: LastPass) -> Signal:
    """Returns the stored result. A sum keeps an axis of parts in place of the segments."""
    program.include("fft/points")
    program.include("fft/teams")
    *earlier, last = passes(source.length, program.limits)
    done = 1
    for points in earlier:
        one = program.argument("float2", "bin", 0)
        bins = Signal(replace(source.info, dtype="complex64"), one.name, (one,))
        source = _pass(program, source, points, done, LastPass(bins, one))
        done *= points
    return _pass(program, source, last, done, ending)


def _pass(program: Program, source: Signal, points: int, done: int, ending: LastPass) -> Signal:
    limits = program.limits
    segments = ending.segments or 1
    each = source.length // points
    lines = source.rows // segments * each
    channels = 1
    if source.interleaving and each == 1 and lines % source.channels == 0:
        channels = source.channels
    neighbours = each * channels
    shape = shape_of(points, limits, lines * segments, neighbours)
    width = shape.width_among(neighbours)
    if is_wasteful(program, source, min(channels, width)):
        return _pass(program, planar(program, source), points, done, ending)
    shared = max(size for size in range(1, segments + 1) if size <= shape.lines and shape.lines // width % size == 0)
    groups = math.ceil(lines / (shape.lines // shared))
    turns, parts = _turns_and_parts(program, math.ceil(segments / shared), groups, shape.lines * points)
    info = ending.after.floats
    if ending.segments:
        bins = replace(ending.after.last_axis, size=ending.folded_bins or ending.after.length)
        info = ending.after.shaped(Axis("part", parts), bins, dropped=2)
    defines = {
        "POINTS": points,
        "DONE": done,
        "ALL_LINES": lines,
        "CHANNELS": channels,
        "APART": shape.lines // shared,
        "SHARED": shared,
        "SEGMENTS": segments,
        "TURNS": turns,
        "PARTS": parts,
        "SUMS": int(ending.segments > 0),
        "DIVISOR": f"{ending.divisor if parts == 1 else 1}.0f",
        "IS_PLAIN_POWER": int(ending.is_plain_power),
        "FOLDS": int(ending.folded_bins > 0),
        "LAST_DOUBLED": ending.last_doubled,
    }
    twiddles = sum(math.prod(shape.radices[: at + 1]) for at in range(len(shape.radices)))
    own = {"step_twiddles": (_TWIDDLES, program.constant("complex64", twiddles, "step_twiddles", *shape.radices).name)}
    if done > 1:
        own["pass_twiddles"] = (_TWIDDLES, program.constant("complex64", points * done, "twiddles", points, done).name)
    if limits.is_cpu:
        own["order"] = ("global const uint *", program.constant("uint32", points, "order", *shape.radices).name)
        template = "fft/cpu"
        steps = _cpu_steps(program, shape)
    else:
        template = "fft/gpu"
        steps = _gpu_steps(program, shape, width, width if done > 1 or ending.segments else 1)
    use = Use(template, source, info, {**defines, **steps}, own, ending.after, binds=ending.bin)
    return program.launch(use, groups * parts, 1 if limits.is_cpu else shape.lines * shape.team)


def _turns_and_parts(program: Program, rounds: int, groups: int, group_points: int) -> tuple[int, int]:
    """Shares `rounds` among as many work-groups as fill the device. The batch has no say, so it changes no bit."""
    limits = program.limits
    if limits.is_cpu:
        wanted = limits.compute_units * _CPU_GROUPS
        lone = _LONE_CPU_POINTS // group_points
    else:
        wanted = limits.compute_units * max(1, _RESIDENT_POINTS // group_points)
        lone = _LONE_TURNS
    if rounds <= min(lone, SUMMED_ROWS):
        return rounds, 1
    turns = min(SUMMED_ROWS, math.ceil(rounds / max(1, wanted // groups)))
    return turns, math.ceil(rounds / turns)


def _cpu_steps(program: Program, shape: Shape) -> Defines:
    calls = []
    joined = 1
    offset = 0
    for radix in shape.radices:
        defines = {"POINTS": math.prod(shape.radices), "RADIX": radix, "JOINED": joined}
        step = program.function("fft/cpu_step", defines | {"BUTTERFLY": _butterfly(program, radix)})
        calls.append(f"{step}(points, step_twiddles + {offset})")
        joined *= radix
        offset += joined
    return {"STEPS": "; ".join(calls)}


def _gpu_steps(program: Program, shape: Shape, first_width: int, last_width: int) -> Defines:
    radices = shape.radices
    points = math.prod(radices)
    shared = {
        "POINTS": points,
        "TEAM": shape.team,
        "FIRST_RADIX": radices[0],
        "PIECES": shape.pieces,
        "PIECE": "float2" if shape.pieces == 1 else "float",
        "PIECE_OF(value, piece)": "value" if shape.pieces == 1 else "(piece ? value.y : value.x)",
    }
    calls = []
    giver = "first_line, first_member"
    joined = offset = radices[0]
    for before, radix in pairwise(radices):
        defines = {"BEFORE": before, "RADIX": radix, "JOINED": joined, "BUTTERFLY": _butterfly(program, radix)}
        step = program.function("fft/step", shared | defines)
        calls.append(f"{step}(v, {giver}, line, member, step_twiddles + {offset})")
        giver = "line, member"
        joined *= radix
        offset += joined
    return shared | {
        "PITCH": shape.pitch,
        "LAST_RADIX": radices[-1],
        "HELD_POINTS": max(math.ceil(points / radix / shape.team) * radix for radix in radices),
        "FIRST_WIDTH": first_width,
        "LAST_WIDTH": last_width if calls else first_width,
        "FIRST_BUTTERFLY": _butterfly(program, radices[0]),
        "STEPS": "; ".join(calls),
    }


def _butterfly(program: Program, radix: int) -> str:
    """The name of a function that transforms that many points in place."""
    if radix <= 2:
        return "butterfly_2" if radix == 2 else "(void)"
    name = f"butterfly_{radix}"
    angles = [math.tau * index / radix for index in range(radix)]
    defines: dict[str, object] = {
        "NAME": name,
        "COSINES": ", ".join(f"{math.cos(angle):.9e}f" for angle in angles),
        "SINES": ", ".join(f"{math.sin(angle):.9e}f" for angle in angles),
    }
    outer = 4 if radix % 4 == 0 and radix > 4 else min(factors(radix) or ())
    if outer == radix:
        program.include("fft/prime", defines | {"RADIX": radix}, name)
        return name
    defines |= {"OUTER": outer, "OUTER_BUTTERFLY": _butterfly(program, outer)}
    defines |= {"INNER": radix // outer, "INNER_BUTTERFLY": _butterfly(program, radix // outer)}
    program.include("fft/composite", defines, name)
    return name

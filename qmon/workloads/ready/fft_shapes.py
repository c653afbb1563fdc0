"""How an FFT is cut into passes, steps and work-groups, within a device's limits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count

from qmon.workloads.ready.program import Limits

CPU_LANES = 8
_CPU_POINT_BYTES = 96  # a point and its sum in each lane
_CPU_POINTS = 4096  # beyond that, the lines outgrow a core's cache
_PRIMES = (13, 11, 7, 5, 3, 2)  # a length with any other factor goes through Bluestein's convolution
_HELD_POINTS = 32  # in the registers of one work-item
_PASS_POINTS = 1024  # where there are several passes, so that a group reads enough neighbouring lines
_WIDTH = 16  # neighbouring lines, where consecutive values in memory belong to different ones
_WANTED_ITEMS = 128
_WANTED_POINTS = 4096  # in a work-group, so that short lines leave few partial sums
_WARP = 32
_LOAD_COST = 32
_STEP_COST = 12  # instructions for each point: a twiddle factor and an exchange
_RESERVED_BYTES = 256  # of local memory, for the driver
_ODD_PENALTY = 1.25


@dataclass(frozen=True, slots=True)
class Shape:
    """The work-groups of one pass. On a GPU, a team of work-items holds each line of points in registers."""

    radices: tuple[int, ...]
    team: int
    lines: int
    pieces: int = 1  # 2 if real and imaginary parts take turns in local memory
    pitch: int = 0  # of the lines there

    def width_among(self, neighbours: int) -> int:
        """How many of its lines are neighbours in memory."""
        if neighbours <= _WIDTH:
            return math.gcd(neighbours, self.lines)
        return max(size for size in range(1, min(neighbours, self.lines) + 1) if self.lines % size == 0)


def factors(number: int) -> list[int] | None:
    """The prime factors, largest first. None if one of them has no butterfly."""
    found = []
    for prime in _PRIMES:
        while number % prime == 0:
            found.append(prime)
            number //= prime
    return found if number == 1 else None


@cache
def passes(points: int, limits: Limits) -> tuple[int, ...]:
    """The points of each pass: as few passes as possible, and as even as the factors allow."""
    if _fits(points, limits, 1):
        return (points,)
    for number in count(2):
        sizes = [1] * number
        for factor in factors(points) or ():
            sizes[sizes.index(min(sizes))] *= factor
        if all(size <= _PASS_POINTS and _fits(size, limits, min(8, limits.items)) for size in sizes):
            break
    return tuple(sorted(sizes, key=lambda size: -(size & -size)))  # powers of two first keep later passes aligned


def _fits(points: int, limits: Limits, lines: int) -> bool:
    if limits.is_cpu:
        return points <= min(_CPU_POINTS, (limits.local_bytes - _RESERVED_BYTES) // _CPU_POINT_BYTES)
    return points <= _HELD_POINTS * limits.group_size and _gpu_shape(points, limits, lines, lines, lines) is not None


@cache
def shape_of(points: int, limits: Limits, lines: int, neighbours: int) -> Shape:
    """For a pass with that many lines, of which `neighbours` alternate in memory."""
    if limits.is_cpu:
        primes = factors(points) or []
        eights, rest = divmod(primes.count(2), 3)
        radices = [8] * eights + [1 << rest] * bool(rest) + [prime for prime in primes if prime != 2]
        return Shape(tuple(radices) or (1,), 1, min(lines, CPU_LANES))
    # Among a few neighbours, a width that does not divide their number would leave many lines empty.
    widths = [width for width in range(_WIDTH, 0, -1) if neighbours % width == 0]
    if neighbours > _WIDTH:
        widths = [_WIDTH >> halvings for halvings in range(_WIDTH.bit_length())]
    shapes = (_gpu_shape(points, limits, width, max(width, lines), width) for width in widths)
    return next(shape for shape in shapes if shape)


def _factorings(points: int, largest: int, steps: int) -> Iterator[tuple[int, ...]]:
    if points == 1:
        yield ()
    elif steps:
        for radix in range(largest, 1, -1):
            if points % radix == 0:
                yield from ((radix, *rest) for rest in _factorings(points // radix, radix, steps - 1))


def _cost(points: int, radices: tuple[int, ...], team: int, width: int) -> float:
    """Roughly the instructions for one line, with those of idle work-items. Infinite if it needs too many registers."""
    cost = points * _LOAD_COST / min(32, team * width)  # for scattered loads
    for radix in radices:
        held = math.ceil(points / radix / team) * radix
        if held > _HELD_POINTS:
            return math.inf
        cost += team * held * (_STEP_COST + sum(3 if prime == 2 else prime + 3 for prime in factors(radix) or ()))
    is_awkward = radices[0] > 16 and team & team - 1  # such teams fill neither warps nor the register file well
    return cost * _ODD_PENALTY if is_awkward else cost


@cache
def _gpu_shape(points: int, limits: Limits, least: int, most: int, width: int) -> Shape | None:
    """The best shape with `least` to `most` lines, which are a multiple of `width`."""
    choices = [
        (_cost(points, radices, team, width), -team, radices[0], radices[::-1])
        for radices in _factorings(points, _HELD_POINTS, 5)
        if radices
        for team in {math.ceil(points / radix / turns) for radix in radices for turns in (1, 2, 3, 4)}
        if team * least <= limits.group_size
    ]
    if not choices or min(choices)[0] == math.inf:
        return Shape((1,), 1, least, pitch=1) if points == 1 else None
    best = min(choices)
    team = -best[1]
    radices = best[3][::-1]
    pitch = points + (0 if radices[0] % 2 else points // radices[0])
    if width > 1:
        pitch += (16 // (1 << (width - 1).bit_length()) - pitch) % 16  # so that a warp's lines use different banks
    room = (limits.local_bytes - _RESERVED_BYTES) // (4 * pitch)
    counts = range(least, min(most, room, limits.group_size // team) + 1, width)
    if not counts:
        return None

    wanted = _WANTED_ITEMS if points > 256 else max(_WANTED_ITEMS, _WANTED_POINTS * team // points)

    def waste(lines: int) -> float:
        items = lines * team
        return math.ceil(items / _WARP) * _WARP / items + 0.05 * abs(math.log2(items / wanted))

    lines = min(counts, key=waste)
    return Shape(radices, team, lines, 1 if 2 * lines <= room else 2, pitch)

"""The order of numbered files, and the gaps in their numbers."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low

_NUMBER = re.compile(r"([0-9]+)")


def _parts(name: str) -> list[str]:
    """Text and numbers in turn. The digits of a suffix such as .h5 or .u12p are text."""
    stem, dot, suffix = name.rpartition(".")
    if not dot or suffix.isdecimal():
        return _NUMBER.split(name)
    parts = _NUMBER.split(stem)
    return [*parts[:-1], parts[-1] + dot + suffix]


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts shot_2 before shot_10."""
    return [int(part) if at % 2 else part.casefold() for at, part in enumerate(_parts(name))], name


def by_pattern(names: list[str]) -> dict[str, list[str]]:
    """The names that differ only in their numbers, under a pattern such as shot_*.tif."""
    patterns = defaultdict(list)
    for name in names:
        patterns["*".join(_parts(name)[::2]).casefold()].append(name)
    return patterns


def next_name(name: str) -> str | None:
    """With its last number raised by one."""
    parts = _parts(name)
    if len(parts) < 3:
        return None
    parts[-2] = str(int(parts[-2]) + 1).zfill(len(parts[-2]))
    return "".join(parts)


@dataclass(frozen=True, slots=True)
class Counter:
    step: int
    skipped: list[int]  # the steps that are missing before each name


def _counter(numbers: tuple[int, ...], is_alone: bool) -> Counter | None:
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    step = min(steps)
    if step < 1 or any(one % step for one in steps):
        return None
    if median_low(steps) != step and not (is_alone and step == 1):  # as the times of irregular shots are
        return None
    return Counter(step, [0, *(one // step - 1 for one in steps)])


def counter_in(names: list[str]) -> Counter | None:
    """The number that counts these names, which are in order. None if no number does, as in a grid of positions."""
    numbers = [tuple(map(int, _parts(name)[1::2])) for name in names]
    if len(names) < 2:
        return Counter(1, [0])
    if len(by_pattern(names)) > 1:
        return None
    varying = [column for column in zip(*numbers, strict=True) if len(set(column)) > 1]
    counters = [counter for column in varying if (counter := _counter(column, len(varying) == 1))]
    return min(counters, key=lambda counter: (counter.step, sum(counter.skipped)), default=None)

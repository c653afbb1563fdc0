"""Choosing which of a program's nested loops is its frame.

The search starts at the kernel with the most device time, and moves outwards for as long as the next loop out does
real work of its own, such as bringing new input. An outer loop that only adds a few rare commands is left alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qmon.model.trace import NONE, Rows, StageKind, Times
from qmon.programs.cycles.cycle import MIN_REPEATS, Anchor
from qmon.programs.cycles.steps import Alphabet

_FEW_PASSES = 8
_MAX_PASSES = 32  # of an inner loop, unless the outer one has both input and output
_MAX_PASSES_IN_FRAME = 200
_WEIGHTY = 0.05  # of the device time
_MAX_SPREAD = 0.6  # of the number of passes, as a share of its mean; commands at random moments give 0.7 to 1
_MAX_SIZES = 16


@dataclass(frozen=True, slots=True)
class _Symbol:
    """One symbol, as seen from the launches of the heaviest kernel."""

    number: int
    kind: StageKind
    is_bulk: bool
    places: Times
    visits: Times  # the launches that it precedes, each named once
    device_ns: int
    uploaded: int


def places_by_symbol(symbols: Times) -> dict[int, Times]:
    """Of the symbols that occur often enough to be part of a loop."""
    order = np.argsort(symbols.astype(np.int16), kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(symbols[order])) + 1)
    return {int(symbols[part[0]]): part for part in parts if len(part) >= MIN_REPEATS}


def _alternate(first: Times, second: Times) -> bool:
    turns = np.diff(np.searchsorted(first, second))
    return abs(len(first) - len(second)) <= 1 + len(first) // 50 and bool(np.mean(turns == 1) > 0.95)


def _seen_from(launches: Times, steps: Rows, places: dict[int, Times], alphabet: Alphabet) -> Iterator[_Symbol]:
    """Leaves out what precedes and follows the loop, except the nearest command on each side."""
    for number, its in places.items():
        first, end = np.searchsorted(its, launches[[0, -1]])
        its = its[max(0, first - 1) : end + 1]
        passes = np.searchsorted(launches, its)
        visits = passes[np.diff(passes, prepend=NONE) > 0]
        if len(visits) >= MIN_REPEATS and 2 * (visits[-1] - visits[0]) >= len(launches):
            sums = int(steps["length"][its].sum()), int(steps["uploaded"][its].sum())
            yield _Symbol(number, alphabet.kind(number), alphabet.is_bulk(number), its, visits, *sums)


def _has_partner(one: _Symbol, level: list[_Symbol]) -> bool:
    """Two commands that take turns without fail belong to one loop, however uneven that is."""
    return len(one.places) > 8 and any(_alternate(one.places, other.places) for other in level[:8] if other is not one)


def _is_regular(one: _Symbol, level: list[_Symbol]) -> bool:
    passes = np.diff(one.visits)
    return (np.mean(passes >= 2) >= 0.75 and passes.std() <= _MAX_SPREAD * passes.mean()) or _has_partner(one, level)


def _is_single(one: _Symbol, level: list[_Symbol]) -> bool:
    """Whether it occurs just once in each pass through its level. A pass may skip the inner loop altogether."""
    is_rarest = len(one.places) <= 1.1 * min(len(other.places) for other in level)
    return len(one.places) <= 1.1 * len(one.visits) or (is_rarest and _has_partner(one, level))


def _levels(outer: list[_Symbol]) -> Iterator[list[_Symbol]]:
    """Groups of symbols that recur regularly and equally often, from the inside out."""
    outer = sorted(outer, key=lambda one: -len(one.visits))
    while outer:
        least = 0.9 * len(outer[0].visits) - 1
        level = [one for one in outer if len(one.visits) >= least]
        outer = outer[len(level) :]
        if regular := [one for one in level if _is_regular(one, level)]:
            yield regular


def _has(symbols: list[_Symbol], kind: StageKind, bulk: bool = False) -> bool:
    return any(one.kind == kind and one.is_bulk >= bulk for one in symbols)


def _encloses(level: list[_Symbol], inner: list[_Symbol], passes: float) -> bool:
    """Whether this level is a frame around the inner loop, and not just a few extra commands in it."""
    if len(inner) == 1 and inner[0].kind != "kernel":
        return True
    has_input = _has(level, "upload", bulk=True)
    is_chain = _has(inner, "upload") or _has(inner, "download")
    if not is_chain:
        if _has(level, "upload") and _has(level, "download"):
            return True
        has_input = has_input or _has(level, "download", bulk=True)
    if has_input and _has(level, "upload") and _has(level, "download"):
        return passes <= _MAX_PASSES_IN_FRAME
    is_weighty = sum(one.device_ns for one in level) >= _WEIGHTY * sum(one.device_ns for one in inner)
    is_lone = len(level) == 1 and (is_chain or len(inner) > 2)  # such as a kernel that refills a table now and then
    is_weighty |= not is_chain and passes <= _FEW_PASSES
    return passes <= _MAX_PASSES and (has_input or (is_weighty and not is_lone))


def _has_the_input(inner: list[_Symbol], main_upload: _Symbol) -> bool:
    is_inside = len(inner) > 1 and main_upload.uploaded > 0 and any(one is main_upload for one in inner)
    return is_inside and (main_upload.is_bulk or _has(inner, "download"))


def _innermost_chain(heavy: int, steps: Rows, places: dict[int, Times], alphabet: Alphabet) -> int:
    """A heavy kernel may itself be a rare extra, in a loop that uploads, computes and downloads far more often."""
    uploads = places[max(places, key=lambda one: int(steps["uploaded"][places[one]].sum()))]
    upload = int(steps["symbol"][uploads[0]])
    if alphabet.kind(upload) != "upload" or not alphabet.is_bulk(upload) or len(uploads) < 2 * len(places[heavy]):
        return heavy
    if 2 * np.diff(np.searchsorted(uploads, places[heavy][[0, -1]]))[0] < len(uploads):
        return heavy
    chain = [one for one, its in places.items() if _alternate(uploads, its)]
    kernels = [one for one in chain if alphabet.kind(one) == "kernel"]
    if not any(alphabet.kind(one) == "download" for one in chain):
        return heavy
    return max(kernels, key=lambda one: int(steps["length"][places[one]].sum()), default=heavy)


def _size_once_a_frame(sizes: Times) -> int:
    """One kernel may serve each plane of a picture in turn. Returns the largest size that it has once in each round."""
    for length in range(1, min(_MAX_SIZES, len(sizes) // MIN_REPEATS) + 1):
        if np.mean(sizes[length:] == sizes[:-length]) > 0.97:
            values, counts = np.unique(sizes[len(sizes) // 2 :][:length], return_counts=True)
            is_round = length > 1 and np.mean(sizes[1:] == sizes[:-1]) < 0.95
            return int(values[counts == 1].max(initial=NONE)) if is_round else NONE
    return NONE


def _in_step_with(period_ns: int, steps: Rows, symbols: list[_Symbol]) -> list[_Symbol]:
    found = []
    for one in symbols:
        periods = np.diff(np.sort(steps["called"][one.places])) / period_ns
        if len(periods) >= 8 and abs(periods.mean() - 1) < 0.03 and np.mean(abs(periods - 1) < 0.3) > 0.7:
            found.append(one)
    return found


def choose_anchor(heavy: int, steps: Rows, alphabet: Alphabet, period_ns: int, earlier: set[Anchor]) -> Anchor:
    """A command that occurs once in each frame. One of the `earlier` choices is kept if it will do.

    The steps of each lane must stand together. `period_ns` is the instrument's, or 0.
    """
    places = places_by_symbol(steps["symbol"])
    heavy = _innermost_chain(heavy, steps, places, alphabet)
    launches = places[heavy]
    symbols = list(_seen_from(launches, steps, places, alphabet))
    main_upload = max(symbols, key=lambda one: one.uploaded)
    inner = [one for one in symbols if 1.2 * len(one.visits) >= len(launches)]
    level = [one for one in inner if one.number == heavy]
    if any(one.symbol != heavy for one in earlier):
        level += (one for one in inner if Anchor(one.number) in earlier and _alternate(launches, one.places))
    for outer in _levels([one for one in symbols if 1.2 * len(one.visits) < len(launches)]):
        if _has_the_input(inner, main_upload):
            break
        if _encloses(outer, inner, len(level[0].visits) / len(outer[0].visits)):
            level = outer
            inner = [one for one in symbols if len(one.visits) >= min(len(other.visits) for other in outer)]
    paced = _in_step_with(period_ns, steps, symbols) if period_ns else []
    best = max(
        paced or level,
        key=lambda one: (_is_single(one, level), Anchor(one.number) in earlier, one.kind == "kernel", one.device_ns),
    )
    if paced:
        return Anchor(best.number)
    if not _is_single(best, level):
        return Anchor(best.number, after=heavy)
    return Anchor(best.number, _size_once_a_frame(steps["size"][best.places]))

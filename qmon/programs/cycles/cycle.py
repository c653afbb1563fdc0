"""Finding the sequence of commands that a program repeats. Commands are given as symbols: one number for each name."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qmon.model.trace import Times

Flags = NDArray[np.bool_]

_MIN_REPEATS = 3
_AGREEMENT = 0.8
_HOUSEKEEPING = 32  # commands this many times rarer than the commonest kernel are not part of the cycle
_TRIED_OCCURRENCES = 24


@dataclass(frozen=True, slots=True)
class Cycle:
    """The repeating sequence of commands. One repetition is one record."""

    symbols: Times
    mark: Times  # marks a start: the shortest sequence that ends in the cycle's first symbol and is unique in the cycle

    def matches(self, other: "Cycle") -> bool:
        return np.array_equal(np.sort(self.symbols), np.sort(other.symbols))

    def is_multiple_of(self, other: "Cycle") -> bool:
        times = len(self.symbols) // len(other.symbols)
        return times > 1 and np.array_equal(np.sort(self.symbols), np.sort(np.tile(other.symbols, times)))

    def beginnings(self, symbols: Times) -> Times:
        found = np.flatnonzero(symbols == self.mark[-1])
        for back in range(1, len(self.mark)):
            found = found[found >= back]
            found = found[symbols[found - back] == self.mark[-1 - back]]
        return found

    def first_beginning(self, symbols: Times) -> Times:
        """The start of the program's first repetition, which may lack the mark as nothing precedes it; or empty."""
        found, length = self.beginnings(symbols)[:1], len(self.symbols)
        whole = len(found) and found[0] >= length and (symbols[found[0] - length : found[0]] == self.symbols).all()
        return found - length if whole else found[:0]


def _lengths_to_try(symbols: Times, frequent: Times) -> list[int]:
    lengths: set[int] = set()
    for symbol in {*frequent[:4].tolist(), *frequent[-2:].tolist()}:
        places = np.flatnonzero(symbols == symbol)
        for first in (len(places) // 3, len(places) // 2):
            lengths.update((places[first + 1 : first + _TRIED_OCCURRENCES] - places[first]).tolist())
    return sorted(length for length in lengths if length * _MIN_REPEATS <= len(symbols))


def _with_mark(symbols: Times, is_upload: Flags) -> Cycle:
    # If the program changed its cycle, the length found may be a multiple of the true one. Take the shortest.
    lengths = (length for length in range(1, len(symbols) + 1) if len(symbols) % length == 0)
    symbols = symbols[: next(length for length in lengths if (symbols == np.roll(symbols, length)).all())]
    uploads = is_upload[symbols]
    for begins in (uploads & ~np.roll(uploads, 1), symbols != np.roll(symbols, 1)):
        if begins.any():
            symbols = np.roll(symbols, -int(begins.argmax()))
            break
    alike, length = np.flatnonzero(symbols == symbols[0]), 1
    while len(alike) > 1 and length < len(symbols):
        alike = alike[symbols[alike - length] == symbols[-length]]
        length += 1
    return Cycle(symbols, np.roll(symbols, -1)[-length:])


def find_cycle(symbols: Times, pauses_ns: Times, is_kernel: Flags, is_upload: Flags) -> Cycle | None:
    """The shortest period after which most commands of each name recur.

    The cycle starts with its uploads, or else after the longest pause between two calls. The flags are indexed by
    symbol.
    """
    counts = np.bincount(symbols, minlength=len(is_kernel))
    wanted = counts >= counts[is_kernel].max(initial=0) / _HOUSEKEEPING
    if is_upload.any():
        wanted[np.argmax(counts * is_upload)] = True
    frequent = np.flatnonzero(wanted & (counts >= _MIN_REPEATS))
    frequent = frequent[np.argsort(counts[frequent], kind="stable")]
    if 2 * counts[frequent].sum() <= len(symbols):
        return None
    for length in _lengths_to_try(symbols, frequent):
        earlier = symbols[:-length]
        same = earlier == symbols[length:]
        tried, repeated = (np.bincount(earlier, weights, len(counts))[frequent] for weights in (None, same))
        if (repeated >= _AGREEMENT * tried).all():
            differences = np.append(0, np.cumsum(~same))
            differences = differences[length:] - differences[:-length]
            regular = np.flatnonzero(differences == differences.min())
            first = int(regular[len(regular) // 2])
            turns = regular[(regular - first) % length == 0]
            pause_ns = np.median(pauses_ns[turns[:, None] + np.arange(length)], axis=0)
            return _with_mark(np.roll(symbols[first : first + length], -int(pause_ns.argmax())), is_upload)
    return None

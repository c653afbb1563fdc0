"""Decides which records a condition keeps, with the margins before and after them."""

import math
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from qmon.acquisition.buffers import Block
from qmon.model.results.spans import Span
from qmon.results.saving.past import Past, first_within
from qmon.results.saving.piece import Piece, position, positions, reach

Flags = NDArray[np.bool_]


class Fates(Protocol):
    """Hears of every record once, in order."""

    def keep(self, piece: Piece) -> None:
        """The piece is valid during the call. Its records that are not chosen are left out."""

    def leave_out(self, record: int, count: int) -> None: ...


class Keeper:
    """An event is a run of kept records with none left out among them, so events that overlap or touch are one.

    For each block, call `choose`, add the block's pieces to the past, and call `settle`. It reads no clock.
    """

    def __init__(self, past: Past, after: Span) -> None:
        self._past = past
        self._after = after
        self._last_hit = -math.inf  # as a position for `after`
        self._decided = 0  # the fate of every earlier record has been told
        self._trigger: int | None = None  # of the event that the last decided record belongs to

    def choose(self, block: Block, hits: Flags) -> Flags | None:
        """Which of the block's first `len(hits)` records are kept so far, or None if none is."""
        after = self._after
        start = block.record
        end = start + len(hits)
        has_hits = bool(hits.any())
        if not has_hits and position(after, block, start) - self._last_hit > reach(after):
            return None
        if len(hits) == 1:  # the usual case, which needs no arrays
            if has_hits:
                self._last_hit = position(after, block, start)
            return np.ones(1, bool)
        places = positions(after, block, start, end)
        last_hits = np.maximum.accumulate(np.where(hits, places, self._last_hit))
        self._last_hit = float(last_hits[-1])
        chosen: Flags = places - last_hits <= reach(after)
        if has_hits and (before := self._past.span):
            places = positions(before, block, start, end)
            next_hits = np.minimum.accumulate(np.where(hits, places, np.inf)[::-1])[::-1]
            chosen |= next_hits - places <= reach(before)
        return chosen

    def settle(self, block: Block, hits: Flags, chosen: Flags | None, fates: Fates) -> None:
        """Tells the fates that this block decides. The others wait for a later block, or for `finish`."""
        if chosen is not None:
            if hits.any():
                self._keep_past(block, block.record + int(hits.argmax()), fates)
            self._keep_chosen(block, hits, chosen, fates)
        for piece in self._past.expire():
            self._leave_out(piece, piece.end, fates)

    def finish(self, fates: Fates) -> None:
        for piece in self._past.since(self._decided):
            self._leave_out(piece, piece.end, fates)

    def _leave_out(self, piece: Piece, end: int, fates: Fates) -> None:
        start = max(piece.record, self._decided)
        end = min(piece.end, end)
        if start < end:
            fates.leave_out(start, end - start)
            self._decided = end
            self._trigger = None

    def _keep_past(self, block: Block, hit: int, fates: Fates) -> None:
        pieces = [piece for piece in self._past.since(self._decided) if piece.record < block.record]
        before = self._past.span
        first = first_within(pieces, before, position(before, block, hit))
        for piece in pieces:
            self._leave_out(piece, piece.end if first is None else first, fates)
            if self._decided < piece.end:
                if self._trigger is None:
                    self._trigger = hit
                kept = piece.between(max(piece.record, self._decided), piece.end)
                kept.triggers = self._trigger
                self._decided = piece.end
                fates.keep(kept)

    def _triggers(self, block: Block, hits: Flags, chosen: Flags) -> NDArray[np.int64]:
        """For each chosen record, the first hit of its event."""
        starts = np.flatnonzero(chosen & ~np.r_[False, chosen[:-1]])
        hit_records = block.record + np.r_[np.flatnonzero(hits), 0]  # the last is never used
        triggers = hit_records[np.searchsorted(np.flatnonzero(hits), starts)]
        if chosen[0] and self._trigger is not None:
            triggers[0] = self._trigger
        each: NDArray[np.int64] = triggers[np.searchsorted(starts, np.arange(len(chosen)), "right") - 1]
        return each

    def _keep_chosen(self, block: Block, hits: Flags, chosen: Flags, fates: Fates) -> None:
        chosen = chosen[: len(chosen) - int(chosen[::-1].argmax())]  # a later hit may yet keep the rest
        end = block.record + len(chosen)
        triggers = None
        if not chosen.all():
            triggers = self._triggers(block, hits, chosen)
            self._trigger = int(triggers[-1])
        elif self._trigger is None:
            self._trigger = block.record + int(hits.argmax())
        for piece in self._past.since(block.record):
            if piece.record < end:
                kept = piece.between(piece.record, min(piece.end, end))
                kept.triggers = self._trigger
                if triggers is not None:
                    rows = slice(kept.record - block.record, kept.end - block.record)
                    kept.chosen = chosen[rows]
                    kept.triggers = triggers[rows]
                fates.keep(kept)
        self._decided = end

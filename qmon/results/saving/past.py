"""The latest records, held in case something makes them worth saving."""

from collections import deque

import numpy as np

from qmon.model.results.spans import Span
from qmon.results.saving.piece import Piece, position, positions, reach


class Past:
    """The pieces within `span` of the newest. A piece whose memory was needed stays listed, without its parts."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.pieces: deque[Piece] = deque()
        self._stripped = 0  # how many of the oldest pieces are known to hold no memory

    def add(self, piece: Piece) -> None:
        """Takes over the caller's hold."""
        self.pieces.append(piece)

    def expire(self) -> list[Piece]:
        """Removes and releases the pieces that no later record can reach, and returns them."""
        pieces = self.pieces
        expired: list[Piece] = []
        newest = pieces[-1]
        limit = position(self.span, newest.block, newest.end - 1) + (self.span.unit != "s") - reach(self.span)
        while pieces and (not self.span or position(self.span, pieces[0].block, pieces[0].end - 1) < limit):
            piece = pieces.popleft()
            self._stripped = max(0, self._stripped - 1)
            piece.release()
            expired.append(piece)
        return expired

    def strip_oldest(self) -> bool:
        """Gives up the memory of the oldest piece that has some. Returns whether there was one."""
        while self._stripped < len(self.pieces):
            piece = self.pieces[self._stripped]
            self._stripped += 1
            if piece.memory is not None:
                piece.release()
                piece.memory = None
                piece.parts = ()
                return True
        return False

    def since(self, record: int) -> list[Piece]:
        """The pieces that end after this record."""
        found = []
        for piece in reversed(self.pieces):
            if piece.end <= record:
                break
            found.append(piece)
        return found[::-1]

    def clear(self) -> None:
        while self.pieces:
            self.pieces.pop().release()
        self._stripped = 0


def first_within(pieces: list[Piece], span: Span, anchor: float) -> int | None:
    """The first of their records that is at most `span` before the position `anchor`."""
    limit = anchor - reach(span)
    for piece in pieces:
        if position(span, piece.block, piece.end - 1) >= limit:
            return piece.record + int(np.searchsorted(positions(span, piece.block, piece.record, piece.end), limit))
    return None

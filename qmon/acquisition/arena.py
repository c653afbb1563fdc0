"""The circular host memory that holds input records."""

from qmon.model.samples import Bytes


class Arena:
    """Room for `capacity` records, in pieces of equal size. A position counts records, and never wraps.

    One side writes at rising positions below `freed + capacity`. The scheduler uploads straight from there, and then
    releases what it has used. No block crosses from one piece into the next.
    """

    def __init__(self, pieces: list[Bytes], piece_records: int, record_bytes: int) -> None:
        self.pieces = pieces
        self.piece_records = piece_records
        self.record_bytes = record_bytes
        self.capacity = len(pieces) * piece_records
        self.freed = 0  # every position below this has been released
        self._released_early: dict[int, int] = {}  # ranges released out of order: each end, by its start

    def left_in_piece(self, position: int) -> int:
        return self.piece_records - position % self.piece_records

    def view(self, position: int, count: int) -> Bytes:
        piece, first = divmod(position % self.capacity, self.piece_records)
        return self.pieces[piece][first * self.record_bytes : (first + count) * self.record_bytes]

    def release(self, position: int, count: int) -> None:
        if position == self.freed:
            end = position + count
            while end in self._released_early:
                end = self._released_early.pop(end)
            self.freed = end
        elif count:
            self._released_early[position] = position + count

"""Which parts of a reader's memory are in use."""

from bisect import bisect_left


class Space:
    """Gives out the lowest free range, so a reader that keeps up reuses the same few pages, and they stay cached."""

    def __init__(self, nbytes: int) -> None:
        self._free = [(0, nbytes)]  # starts and ends, in order
        self._ends: dict[int, int] = {}  # of the ranges in use, by their starts

    @property
    def ranges_in_use(self) -> int:
        return len(self._ends)

    def take(self, nbytes: int) -> int | None:
        """Returns the range's offset, or None if there is no room."""
        for at, (start, end) in enumerate(self._free):
            if end - start >= nbytes:
                self._free[at : at + 1] = [(start + nbytes, end)] if end - start > nbytes else []
                self._ends[start] = start + nbytes
                return start
        return None

    def give_back(self, start: int) -> None:
        """An offset that is not in use is ignored, since it comes from a client."""
        if start not in self._ends:
            return
        end = self._ends.pop(start)
        at = bisect_left(self._free, (start, end))
        if at < len(self._free) and self._free[at][0] == end:
            end = self._free.pop(at)[1]
        if at and self._free[at - 1][1] == start:
            at -= 1
            start = self._free.pop(at)[0]
        self._free.insert(at, (start, end))

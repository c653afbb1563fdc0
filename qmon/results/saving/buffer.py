"""The memory in which saved results wait for the disk."""

import mmap
from collections import deque

import numpy as np

from qmon.acquisition.buffers import Block
from qmon.results.sink import ResultBlock

_MAX_BLOCKS = 65536


class SaveBuffer:
    """A circular buffer of result blocks. Only the scheduling thread allocates from it.

    The first write to a page is slow, so `warm_bytes` are touched in advance. The rest is used only during a backlog.
    """

    def __init__(self, row_bytes: list[int], records: int, warm_bytes: int | None) -> None:
        self.records = records
        self._row_bytes = row_bytes
        self._record_bytes = sum(row_bytes)
        # Freeing takes milliseconds. A mapping releases the interpreter lock meanwhile, and a NumPy array does not.
        self._memory = np.frombuffer(mmap.mmap(-1, records * self._record_bytes, access=mmap.ACCESS_COPY), np.uint8)
        self._memory[: warm_bytes : mmap.PAGESIZE] = 0
        self._lent: deque[ResultBlock] = deque()
        self._position = 0
        self._was_full = False

    def lend(self, block: Block) -> ResultBlock | None:
        """Once full, returns None until half is free. That gives a few long gaps instead of many short ones."""
        lent, position = self._lent, self._position
        while lent and not lent[0].users:
            lent.popleft()
        if not lent:
            position = 0
        elif position % self.records + block.count > self.records:
            position += -position % self.records
        share = 2 if self._was_full else 1
        in_use = position + block.count - (lent[0].position if lent else 0)
        self._was_full = in_use > self.records // (share if lent else 1) or len(lent) >= _MAX_BLOCKS // share
        if self._was_full:
            return None
        parts, at = [], position % self.records * self._record_bytes
        for nbytes in self._row_bytes:
            parts.append(self._memory[at : at + block.count * nbytes].reshape(block.count, nbytes))
            at += block.count * nbytes
        lent.append(result := ResultBlock(block, parts, position))
        self._position = position + block.count
        return result

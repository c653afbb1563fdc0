"""The host memory that results are downloaded into, and that sinks read them from."""

from collections import deque

import numpy as np
import pyopencl as cl

from qmon.acquisition.buffers import Block
from qmon.engine.opencl.memory import host_blocks, new_arena
from qmon.model.messages import Setup
from qmon.model.samples import Bytes
from qmon.results.sink import ResultBlock

_OUTPUT_BYTES = 64 << 20  # so that a slow disk does not hold the ring at once
_OUTPUT_BLOCKS = 16384


def _row_bytes(setup: Setup) -> list[int]:
    return [step.nbytes // setup.block_records for step in setup.plan.downloads]


def pool_blocks(setup: Setup) -> int:
    """How many full blocks of results the pool has room for."""
    blocks = setup.workspaces + 2 * bool(setup.chain_records)  # blocks that vary leave the ends of pieces unused
    return blocks + spare_blocks(setup)


def spare_blocks(setup: Setup) -> int:
    """How many full blocks of results a sink may keep before it holds the ring. Saving can start at any time."""
    nbytes = setup.plan.result_bytes
    return max(2, min(_OUTPUT_BLOCKS, -(-_OUTPUT_BYTES // nbytes))) if nbytes else 0


class ResultPool:
    """A circular buffer of result memory. Blocks are reclaimed in order, once their last user has released them."""

    def __init__(self, queue: cl.CommandQueue, setup: Setup) -> None:
        self._queue, self._row_bytes = queue, _row_bytes(setup)
        self._pinned, self._per_record = setup.settings.memory == "pinned", setup.settings.allocate == "per-record"
        self._block_records, self._varies = setup.block_records, bool(setup.chain_records)
        self._lent: deque[ResultBlock] = deque()
        self._most_lent = setup.workspaces + _OUTPUT_BLOCKS
        self._position = self._piece_start = 0
        self._reused_below = [0]  # shared with the blocks
        self._pieces: deque[list[Bytes]] = deque()  # each with the rows of each download; the one in use first
        records = pool_blocks(setup) * setup.block_records
        self._capacity = self._piece_records = records
        if self._row_bytes and not self._per_record:
            shared = bool(setup.plan.host_stages)
            arena = new_arena(queue, sum(self._row_bytes), records, setup.block_records, self._pinned, shared)
            self._capacity, self._piece_records = arena.capacity, arena.piece_records
            self._pieces = deque(self._parts(piece, arena.piece_records) for piece in arena.pieces)
        self._most_in_use = self._capacity - (1 + self._varies) * setup.block_records

    def _parts(self, memory: Bytes, records: int) -> list[Bytes]:
        edges = np.cumsum(self._row_bytes[:-1], dtype=np.int64) * records
        return [part.reshape(records, -1) for part in np.split(memory, edges)]

    def has_room(self) -> bool:
        lent = self._lent
        while lent and not lent[0].users:
            lent.popleft()
        return not lent or (self._position - lent[0].position <= self._most_in_use and len(lent) < self._most_lent)

    def lend(self, block: Block, records: int) -> ResultBlock:
        first = self._position - self._piece_start
        if first + records > self._piece_records:
            self._position = self._piece_start = self._piece_start + self._piece_records
            self._pieces.rotate(-1)
            first = 0
        if not self._pieces:
            parts = self.scratch(records)
        elif len(piece := self._pieces[0]) == 1:  # the usual case, which needs no loop
            parts = [piece[0][first : first + records]]
        else:
            parts = [rows[first : first + records] for rows in piece]
        self._lent.append(result := ResultBlock(block, parts, self._position, [None], 0, self._reused_below))
        self._position += records if self._varies else self._block_records
        self._reused_below[0] = self._position - self._capacity
        return result

    def scratch(self, records: int) -> list[Bytes]:
        """Result memory outside `lend`: the pool's own, which is free during the warm-up, or else newly allocated."""
        if self._pieces:
            return [rows[:records] for rows in self._pieces[0]]
        blocks = (host_blocks(self._queue, records * nbytes, 1, self._pinned)[0] for nbytes in self._row_bytes)
        return [block.reshape(records, -1) for block in blocks]

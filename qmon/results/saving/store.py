"""The memory in which copies of records wait, for an event or for the disk."""

import mmap
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from threading import Lock

import numpy as np

from qmon.model.samples import Bytes

COPY_THREADS = max(1, min(8, (os.cpu_count() or 1) // 2))
SMALL_BYTES = 256 << 10  # up to this size, copying is faster than passing the work to another thread

_SLAB_BYTES = 4 << 20
_MIN_SLABS = 16  # if its records are small enough
_TASK_BYTES = 2 << 20
_MADV_HUGEPAGE = getattr(mmap, "MADV_HUGEPAGE", None)


def _whole_pages(nbytes: int) -> int:
    return nbytes + -nbytes % mmap.PAGESIZE


class Slab:
    """Room for some records, which returns to its store after the last `release`. Any thread may hold it."""

    def __init__(self, store: "Store") -> None:
        sizes = [_whole_pages(store.slab_records * nbytes) for nbytes in store.row_bytes]
        # Freeing takes milliseconds. A mapping releases the interpreter lock meanwhile, and a NumPy array does not.
        mapping = mmap.mmap(-1, sum(sizes), access=mmap.ACCESS_COPY)
        if _MADV_HUGEPAGE is not None:
            with suppress(OSError):
                mapping.madvise(_MADV_HUGEPAGE)
        self.memory = np.frombuffer(mapping, np.uint8)
        starts = np.cumsum([0, *sizes]).tolist()
        self.parts = [
            self.memory[start : start + store.slab_records * nbytes].reshape(store.slab_records, nbytes)
            for start, nbytes in zip(starts, store.row_bytes, strict=False)
        ]
        self._store = store
        self._users = 0

    def hold(self) -> None:
        with self._store.lock:
            self._users += 1

    def release(self) -> None:
        with self._store.lock:
            self._users -= 1
            if not self._users:
                self._store.take_back(self)


class Store:
    """Slabs of equal size, up to a limit. They are made when first needed, and the last one freed is reused first.

    A circular buffer would not serve: an event can wait for the disk while the history beside it turns over many times.
    """

    def __init__(self, row_bytes: Sequence[int], limit_bytes: int) -> None:
        self.row_bytes = tuple(row_bytes)
        record_bytes = sum(row_bytes)
        self.slab_records = max(1, min(_SLAB_BYTES, limit_bytes // _MIN_SLABS) // record_bytes)
        self.slabs = max(2, limit_bytes // (self.slab_records * record_bytes))
        self.lock = Lock()
        self.lent = 0  # slabs
        self._free: list[Slab] = []
        self._is_closed = False

    @property
    def free_records(self) -> int:
        return (self.slabs - self.lent) * self.slab_records

    def lend(self) -> Slab | None:
        """A slab that is held once, or None if all are in use."""
        with self.lock:
            if self.lent >= self.slabs:
                return None
            self.lent += 1
            slab = self._free.pop() if self._free else None
        slab = slab or Slab(self)
        slab.hold()
        return slab

    def take_back(self, slab: Slab) -> None:
        """Called with the lock held."""
        self.lent -= 1
        if not self._is_closed:
            self._free.append(slab)

    def warm(self, nbytes: int) -> None:
        """The first write to a page is slow, so this makes and touches slabs in advance. Any threads may call it."""
        wanted = min(self.slabs, -(-nbytes // (self.slab_records * sum(self.row_bytes))))
        while self.lent + len(self._free) < wanted and not self._is_closed:
            slab = Slab(self)
            slab.memory[:: mmap.PAGESIZE] = 0
            with self.lock:
                if self.lent + len(self._free) < wanted and not self._is_closed:
                    self._free.append(slab)

    def close(self) -> None:
        """Frees the memory, which can take a while. Slabs that are in use are freed as they are released."""
        with self.lock:
            self._is_closed = True
            free = self._free
            self._free = []
        free.clear()


class Copier(ThreadPoolExecutor):
    """One thread copies about 6 GB/s, so large copies are shared among several."""

    def __init__(self) -> None:
        super().__init__(COPY_THREADS, "qmon copy")

    def copy(self, source: Bytes, into: Bytes) -> list[Future[None]]:
        """Starts a copy, which is complete when all the futures are done."""
        if into.nbytes <= SMALL_BYTES:
            np.copyto(into, source)
            return []
        source = source.reshape(-1)
        into = into.reshape(-1)
        step = max(_TASK_BYTES, _whole_pages(-(-len(into) // COPY_THREADS)))
        return [
            self.submit(np.copyto, into[at : at + step], source[at : at + step]) for at in range(0, len(into), step)
        ]

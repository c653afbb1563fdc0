"""Large reads from a mapping of the file, which on many cores are a sixth faster than the system's own copy."""

import ctypes
import mmap
import os
import sys

import numpy as np

from qmon.model.samples import Bytes

_LEAST_READ_BYTES = 4 << 20
_KEPT_BYTES = 8 << 30  # of a larger file, what has been read is unmapped, since page tables take memory
_POPULATE_READ = 22  # Linux 5.14's MADV_POPULATE_READ


class MappedFile:
    """A mapping turns a read error into a fatal signal. So the system loads each stretch first, and any that it cannot
    load is left to an ordinary read, which gives the error. Only a file that is cut during the copy itself is fatal."""

    def __init__(self, descriptor: int) -> None:
        self._data = np.frombuffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), np.uint8)
        self._advise = ctypes.CDLL(None).madvise  # `mmap.madvise` would hold the interpreter lock
        self._advise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
        self._address = self._data.ctypes.data

    def copy(self, position: int, into: Bytes) -> bool:
        """False leaves the read to the caller."""
        end, first_page = position + len(into), position - position % mmap.PAGESIZE
        if len(into) < _LEAST_READ_BYTES or end > len(self._data):
            return False
        if self._advise(self._address + first_page, end - first_page, _POPULATE_READ):
            return False
        into[:] = self._data[position:end]
        if len(self._data) > _KEPT_BYTES:
            self._advise(self._address + first_page, end - first_page, mmap.MADV_DONTNEED)
        return True


def map_file(descriptor: int) -> MappedFile | None:
    if sys.platform != "linux" or os.fstat(descriptor).st_size < _LEAST_READ_BYTES:
        return None
    try:
        return MappedFile(descriptor)
    except OSError:  # not every file system can
        return None

"""Memory that the engine can lend to a child process. It has no name in any folder, so a kill leaves nothing behind."""

import mmap
import os
import sys
import tempfile
import uuid
import weakref
from multiprocessing import reduction
from typing import Any, NamedTuple

import numpy as np

from qmon.model.samples import Bytes


class SharedMemory(mmap.mmap):
    """One mapping, which lives as long as any array in it."""

    name: str
    address: int
    descriptor: int


class SharedPlace(NamedTuple):
    memory: SharedMemory
    offset: int


_memories: dict[str, weakref.ref[SharedMemory]] = {}


def shared_bytes(nbytes: int) -> Bytes:
    name = f"qmon-results-{uuid.uuid4().hex}"
    if sys.platform == "win32":
        memory = SharedMemory(-1, nbytes, tagname=name)
    else:
        descriptor = _anonymous_file(name)
        os.ftruncate(descriptor, nbytes)
        memory = SharedMemory(descriptor, nbytes)
        memory.descriptor = descriptor
        weakref.finalize(memory, os.close, descriptor)
    array = np.frombuffer(memory, np.uint8)
    memory.name = name
    memory.address = array.ctypes.data
    _memories[name] = weakref.ref(memory, lambda _: _memories.pop(name))
    return array


def _anonymous_file(name: str) -> int:
    if sys.platform == "linux":
        return os.memfd_create(name)  # which, unlike /dev/shm, has no small limit in a container
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def place_of(array: Bytes) -> SharedPlace | None:
    """Where a contiguous array lies, if that is in shared memory."""
    address = array.ctypes.data
    for reference in list(_memories.values()):
        memory = reference()
        if memory is not None and 0 <= address - memory.address < len(memory):
            return SharedPlace(memory, address - memory.address)
    return None


def exists(name: str) -> bool:
    return name in _memories


def lend(memory: SharedMemory, connection: Any, process_id: int) -> None:
    """Sends the memory to a process that calls `borrow`."""
    if sys.platform != "win32":
        reduction.send_handle(connection, memory.descriptor, process_id)


def borrow(name: str, nbytes: int, connection: Any) -> mmap.mmap:
    """Maps lent memory, for reading only."""
    if sys.platform == "win32":
        return mmap.mmap(-1, nbytes, tagname=name, access=mmap.ACCESS_READ)
    descriptor = reduction.recv_handle(connection)
    try:
        return mmap.mmap(descriptor, nbytes, access=mmap.ACCESS_READ)
    finally:
        os.close(descriptor)

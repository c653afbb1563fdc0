"""Host memory that transfers read and write, and the limits on all that a pipeline allocates."""

import ctypes
import mmap
import sys
import weakref
from contextlib import suppress

import numpy as np
import psutil
import pyopencl as cl

from qmon.acquisition.arena import Arena
from qmon.engine.opencl.devices import Device
from qmon.model.errors import BadInput
from qmon.model.samples import Bytes
from qmon.model.units import format_bytes
from qmon.results.host.memory import shared_bytes

# Pinning stalls the driver, and freeing pinned memory stalls every thread, for about 1 ms/MB.
_GROUP_BYTES = 64 << 20
_PAGE_BYTES = 4096
_HUGE_BYTES = 4 << 20
_DEVICE_SHARE = 0.8
_HOST_SHARE = 0.5
_ADVICE = "Lower buffers, batch or record-size."


class CannotPin(Exception):
    """The driver did not pin the memory. The message gives the reason."""


def host_blocks(queue: cl.CommandQueue, nbytes: int, count: int, pinned: bool, shared: bool = False) -> list[Bytes]:
    """Zeroed blocks, cut from a few large allocations. The memory lives as long as any view of it does.

    `shared` memory can be lent to the workers of a host stage.
    """
    alignment = _PAGE_BYTES if nbytes >= _PAGE_BYTES else 64
    stride = -(-nbytes // alignment) * alignment
    blocks: list[Bytes] = []
    while len(blocks) < count:
        size = stride * min(count - len(blocks), max(1, _GROUP_BYTES // stride))
        group = _allocate(queue, size, pinned, shared)
        group.fill(0)  # or the first record would pay for the page faults
        blocks += (group[at : at + nbytes] for at in range(0, size, stride))
    return blocks


def new_arena(
    queue: cl.CommandQueue, record_bytes: int, records: int, block_records: int, pinned: bool, shared: bool = False
) -> Arena:
    """Room for at least that many records, in as few pieces as allocations allow. Each piece holds whole blocks."""
    blocks = -(-records // block_records)
    most = max(1, min(_GROUP_BYTES, queue.device.max_mem_alloc_size) // (record_bytes * block_records))
    pieces = -(-blocks // most)
    piece_records = -(-blocks // pieces) * block_records
    return Arena(host_blocks(queue, piece_records * record_bytes, pieces, pinned, shared), piece_records, record_bytes)


def _allocate(queue: cl.CommandQueue, nbytes: int, pinned: bool, shared: bool) -> Bytes:
    if not shared:
        return _pinned(queue, nbytes) if pinned else np.empty(nbytes, np.uint8)
    memory = shared_bytes(nbytes)
    if pinned:
        with suppress(CannotPin):  # downloads into it are then slower, and still right
            return wrapped(queue, memory, writable=True)
    return memory


def wrapped(queue: cl.CommandQueue, memory: Bytes, writable: bool) -> Bytes:
    """The same memory, which the driver is asked to keep pinned for as long as any view of the result lives.

    The USE_HOST_PTR buffer exists only to pin the memory. Copy to or from the returned array: on NVIDIA, copying from
    the buffer itself reads stale data on the GPU. For uploads the buffer must be READ_ONLY and the only one that wraps
    this memory, or they stay slow.
    """
    access = cl.mem_flags.READ_WRITE if writable else cl.mem_flags.READ_ONLY
    mapping = cl.map_flags.READ | cl.map_flags.WRITE if writable else cl.map_flags.READ
    try:
        wrap = cl.Buffer(queue.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
        mapped: Bytes = cl.enqueue_map_buffer(queue, wrap, mapping, 0, memory.shape, np.uint8)[0]
    except cl.Error as error:
        raise CannotPin(str(error)) from None
    # Keep the memory mapped while the buffer exists. NVIDIA uses the pinned pages for any address in their range, so
    # later memory at the same address would silently be mistaken for this.
    weakref.finalize(mapped, list.clear, [memory])
    if mapped.ctypes.data != memory.ctypes.data:
        raise CannotPin("the driver mapped a copy of the memory")
    return mapped


def _pinned(queue: cl.CommandQueue, nbytes: int) -> Bytes:
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, nbytes)
    mapped: Bytes = cl.enqueue_map_buffer(
        queue, buffer, cl.map_flags.READ | cl.map_flags.WRITE, 0, (nbytes,), np.uint8
    )[0]
    if sys.platform == "linux" and queue.device.type & cl.device_type.CPU and nbytes >= _HUGE_BYTES:
        _ask_for_huge_pages(mapped)
    return mapped


def _ask_for_huge_pages(memory: Bytes) -> None:
    """As NumPy does for its own arrays. Touching 64 MiB for the first time then takes 10 ms, and not 55."""
    pages = memory[-memory.ctypes.data % mmap.PAGESIZE :]
    ctypes.CDLL(None).madvise(ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(len(pages)), mmap.MADV_HUGEPAGE)


def check_memory(device: Device, largest: int, device_bytes: int, host_bytes: int, device_in_use: int) -> None:
    info = device.info
    if largest > info.max_buffer_bytes:
        raise BadInput(
            f"One buffer would take {format_bytes(largest)}, and {info.name} allows "
            f"{format_bytes(info.max_buffer_bytes)}. Lower batch or record-size."
        )
    if device_bytes > (room := _DEVICE_SHARE * info.memory_bytes - device_in_use):
        raise BadInput(
            f"These settings need {format_bytes(device_bytes)} of device memory, "
            f"and there is room for {format_bytes(max(0, room))}. {_ADVICE}"
        )
    needed = host_bytes + (device_bytes if info.kind == "CPU" else 0)
    if needed > (room := _HOST_SHARE * psutil.virtual_memory().available):
        raise BadInput(
            f"These settings need {format_bytes(needed)} of host memory, "
            f"and qmon takes at most half of what is free: {format_bytes(room)}. {_ADVICE}"
        )

"""Pins another program's shared memory, so that uploads from it are as fast as from the driver's pinned memory."""

from time import perf_counter_ns

import numpy as np
import pyopencl as cl

from qmon.engine.opencl.memory import CannotPin, host_blocks, wrapped
from qmon.model.samples import Bytes
from qmon.model.units import format_byte_rate

_PROBE_BYTES = 16 << 20
_PROBES = 5
_SLOWER = 2  # pageable uploads take four to ten times as long


def pin(queue: cl.CommandQueue, memory: Bytes) -> Bytes:
    """The same memory, pinned for as long as any view of the result lives. Raises CannotPin."""
    mapped = wrapped(queue, memory, writable=False)
    if not queue.device.type & cl.device_type.CPU:  # pinning makes no difference to a CPU device
        _check_speed(queue, mapped[:_PROBE_BYTES])
    return mapped


def _check_speed(queue: cl.CommandQueue, memory: Bytes) -> None:
    """Time some uploads, because a driver that fails to pin the memory reports no error."""
    [pinned] = host_blocks(queue, len(memory), 1, pinned=True)
    target = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, len(memory))

    def upload_ns(source: Bytes) -> int:
        start_ns = perf_counter_ns()
        cl.enqueue_copy(queue, target, source)
        queue.finish()
        return perf_counter_ns() - start_ns

    shared_ns, pinned_ns = np.min([(upload_ns(memory), upload_ns(pinned)) for _ in range(_PROBES)], axis=0)
    if shared_ns > _SLOWER * pinned_ns:
        slow, fast = (format_byte_rate(1e9 * len(memory) / time_ns) for time_ns in (shared_ns, pinned_ns))
        raise CannotPin(f"uploads from it ran at {slow}, against {fast} from pinned memory")

"""What a test's program imports to behave as a CUDA program does, on the stand-ins for the driver and for CUPTI.

No device runs anything. A command gets the times that it would have in its stream, and a wait sleeps until its end.
"""

import ctypes
import itertools
import os
import struct
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from functools import cache

LEGACY = 0
UPLOAD, DOWNLOAD = 1, 2
_PAGEABLE, _PINNED = 1, 2
_numbers = itertools.count(100)
_ends_ns = defaultdict(int)  # of each stream's last command, and of each event
cupti = None


def start(driver="libcuda.so.1"):
    global cupti
    ctypes.CDLL(driver).cuInit(0)
    for version in (13, 12):
        with suppress(OSError):
            cupti = ctypes.CDLL(f"libcupti.so.{version}", os.RTLD_NOLOAD)


@cache
def _address(text):
    """Of a copy that outlasts the interpreter, as CUPTI's names do: the last records are fetched at exit."""
    strdup = ctypes.CDLL(None).strdup
    strdup.restype = ctypes.c_void_p
    return strdup(text.encode())


@contextmanager
def call(names, parameters=b"", kernel="", status=0):
    """`names` are the runtime's function, if any, and then the driver's. Gives the correlation number."""
    number = next(_numbers)
    memory = ctypes.create_string_buffer(struct.pack("q", status) + parameters)
    result = ctypes.addressof(memory)

    def tell(is_exit, in_order):
        data = struct.pack("iPPPPPIPI", is_exit, 0, result + 8, result, _address(kernel), 1, 1, 0, number)
        for name in in_order if cupti else ():
            cupti.stand_in_call(name.encode(), data)

    tell(False, names.split())
    yield number
    tell(True, reversed(names.split()))


def _run(stream, length_us, record):
    start_ns = max(time.time_ns() + 5000, _ends_ns[stream] + 1000)
    _ends_ns[stream] = start_ns + 1000 * length_us
    if cupti:
        cupti.stand_in_work(record(start_ns, _ends_ns[stream]).ljust(128), ctypes.c_uint64(_ends_ns[stream]))


def run_kernel(number, stream, name, length_us):
    rest = 0, 0, 1, stream, 4, 2, 1, 32, 1, 1, 0, 0, 0, 0, number, 0, _address(name)
    _run(stream, length_us, lambda *times_ns: struct.pack("4I3Q14IqP", 10, 0, 0, 0, *times_ns, *rest))


def run_copy(number, stream, direction, nbytes, length_us, memory=_PINNED):
    first = 1, direction, memory, memory, 0, nbytes
    _run(stream, length_us, lambda *times_ns: struct.pack("I4B3Q4I", *first, *times_ns, 0, 1, stream, number))


def launch(stream, name, length_us=1, runs=True, status=0):
    with call("cuLaunchKernel", struct.pack("P7IP", 1, 4, 2, 1, 32, 1, 1, 0, stream), name, status) as number:
        if runs and not status:
            run_kernel(number, stream, name, length_us)


def copy(stream, direction, nbytes, length_us=1, pageable=False):
    function = "cuMemcpyHtoDAsync_v2" if direction == UPLOAD else "cuMemcpyAsync"
    with call(f"cudaMemcpyAsync_v3020 {function}", struct.pack("4P", 0, 0, nbytes, stream)) as number:
        run_copy(number, stream, direction, nbytes, length_us, _PAGEABLE if pageable else _PINNED)


def launch_graph(graph, stream, *nodes):
    """Each node is a kernel's name. One that begins with a plus is in a second branch."""
    with call("cuGraphLaunch", struct.pack("2P", graph, stream)) as number:
        run_copy(number, stream, UPLOAD, 4096, 1)
        _ends_ns[graph] = _ends_ns[stream]
        for name in nodes:
            run_kernel(number, graph if name.startswith("+") else stream, name.lstrip("+"), 3)


def new_stream(blocking=False):
    stream = ctypes.c_void_p(next(_numbers))
    with call("cuStreamCreate", struct.pack("PI", ctypes.addressof(stream), not blocking)):
        return stream.value


def tell(name, *handles):
    with call(name, struct.pack(f"{len(handles)}P", *handles)):
        pass


def record(event, stream):
    tell("cuEventRecord", event, stream)
    _ends_ns[event] = _ends_ns[stream]


def wait_for(stream, event):
    tell("cuStreamWaitEvent", stream, event)
    _ends_ns[stream] = max(_ends_ns[stream], _ends_ns[event])


def synchronise(stream):
    with call("cudaStreamSynchronize_v3020 cuStreamSynchronize", struct.pack("P", stream)):
        time.sleep(max(0, _ends_ns[stream] - time.time_ns()) / 1e9)

"""Probes of how fast the link, a launch and the timer are, and of what profiling costs."""

from collections.abc import Callable
from contextlib import suppress
from itertools import product
from time import perf_counter_ns

import pyopencl as cl

from qmon.engine.probes.bench import MS, Bench
from qmon.model.doctor.measurements import Bandwidth, Kind, Launches, Profiling, Timer, Transfer

_SIZES = (4 << 10, 64 << 10, 1 << 20, 16 << 20)
_DIRECTIONS: tuple[Kind, ...] = ("upload", "download")
_CHAINS = 100
_CHAIN_BYTES = 4096


def bandwidth(bench: Bench) -> Bandwidth:
    sizes = [*(size for size in _SIZES if size < bench.copy_bytes), bench.copy_bytes]
    transfers = []
    for nbytes, pinned, direction in product(sizes, (True, False), _DIRECTIONS):
        for _ in bench.repeats(9, 0.12):
            bench.copy(direction, 0, pinned, nbytes).wait()
            known_ns = perf_counter_ns()
            (command,) = bench.trial()
            transfers.append(Transfer(nbytes, pinned, command, known_ns - command.called_ns))
    return Bandwidth(tuple(transfers))


def launches(bench: Bench) -> Launches:
    trials = []
    for _ in bench.repeats(300, 0.4):
        event = bench.kernel(0, 0)
        with bench.host("wait"):
            event.wait()
        trials.append(bench.trial())
    return Launches(tuple(trials))


def profiling(bench: Bench) -> Profiling:
    queues = {on: [bench.device.queue(profiling=on) for _ in range(2)] for on in (True, False)}

    def small() -> None:
        for _ in range(_CHAINS):
            bench.copy("upload", 0, nbytes=_CHAIN_BYTES)
            bench.kernel(0, 0)
            bench.copy("download", 0, nbytes=_CHAIN_BYTES)

    def parallel() -> None:
        bench.kernel(0, 12 * MS)
        bench.kernel(1, 12 * MS)

    def wall_ns(work: Callable[[], None], on: bool) -> int:
        with bench.using(*queues[on]):
            start_ns = perf_counter_ns()
            work()
            for queue in bench.queues:
                queue.finish()
            end_ns = perf_counter_ns()
            bench.drain()
        return end_ns - start_ns

    def pairs(work: Callable[[], None]) -> tuple[tuple[int, int], ...]:
        """Each goes first in turn, and the first pair only warms up."""
        found = [{on: wall_ns(work, on) for on in (index % 2 == 0, index % 2 == 1)} for index in bench.repeats(22, 1.3)]
        return tuple((pair[True], pair[False]) for pair in found[1:])

    return Profiling(_CHAINS, pairs(small), pairs(parallel))


def timer(bench: Bench) -> Timer:
    events = [bench.kernel(0, 1000 * (index % 7)) for index in range(100)]
    bench.drain()
    bench.bracket()
    paired = False
    # An older driver's table of functions has no place for this one.
    if bench.device.cl.platform._get_cl_version() >= (2, 1):
        with suppress(cl.Error):
            paired = bool(bench.device.cl.device_and_host_timer())
    stamps_ns = tuple(stamp for event in events for stamp in (event.profile.start, event.profile.end))
    return Timer(stamps_ns, tuple(bench.brackets), paired)

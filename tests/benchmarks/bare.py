"""The baselines: the same commands with nothing of qmon around them. Only their set-up uses qmon."""

import ctypes
import shutil
import subprocess
import tempfile
from array import array
from collections import deque
from pathlib import Path
from time import perf_counter

import numpy as np
import pyopencl as cl

from qmon.acquisition.sizing import Needs
from qmon.engine.builder import build, specify
from qmon.engine.opencl.memory import host_blocks
from qmon.engine.opencl.native import loader
from qmon.engine.producers.pattern import PatternProducer
from qmon.sources.sim import Simulator

STAMPS = (cl.profiling_info.QUEUED, cl.profiling_info.SUBMIT, cl.profiling_info.START, cl.profiling_info.END)
C_CALLS = (
    "clEnqueueWriteBuffer clEnqueueNDRangeKernel clEnqueueReadBuffer clFlush clWaitForEvents clGetEventProfilingInfo "
    "clReleaseEvent"
)


class Copies:
    def __init__(self, device, nbytes, results=1):
        """Downloads go into so many blocks in turn."""
        self.queues, self.nbytes = [device.queue(profiling=False) for _ in range(2)], nbytes
        self.source, *self.results = host_blocks(self.queues[0], nbytes, 1 + results, pinned=True)
        self.memory = [cl.Buffer(device.context, cl.mem_flags.READ_WRITE, nbytes) for _ in range(2)]
        self.bytes_per_s(True, 0.05)

    def bytes_per_s(self, both_ways, seconds):
        """Each way. An upload and a download go in pairs, and the pair is done when both are."""
        flying, count, start = deque(), 0, perf_counter()
        while perf_counter() - start < seconds:
            flying.append([cl.enqueue_copy(self.queues[0], self.memory[0], self.source, is_blocking=False)])
            self.queues[0].flush()
            if both_ways:
                result = self.results[count % len(self.results)]
                flying[-1].append(cl.enqueue_copy(self.queues[1], result, self.memory[1], is_blocking=False))
                self.queues[1].flush()
            count += 1
            if len(flying) > 8:
                cl.wait_for_events(flying.popleft())
        for queue in self.queues:
            queue.finish()
        return count * self.nbytes / (perf_counter() - start)


class Loop:
    """A workload's upload, kernels and download round a ring, with the four stamps of each command read."""

    def __init__(self, device, settings):
        producer = PatternProducer(Simulator(settings), settings)
        self.built = build(device, producer, specify(device, producer, settings, Needs()))
        settings = self.built.setup.resolved
        self.batch = settings.batch
        plan, workspaces = self.built.setup.plan, self.built.pipeline.workspaces
        nbytes, pattern = settings.record_size * settings.batch, self.built.arena.pieces[0]
        self.records = [pattern[at : at + nbytes] for at in range(0, len(pattern) - nbytes, nbytes)]
        results = host_blocks(device.queue(), plan.result_bytes, len(workspaces), pinned=True)
        self.chains = [
            (
                workspace.stages[0].queue,
                workspace.memory[plan.steps[0].target],
                [(one.kernel, one.global_size, one.local_size) for one in workspace.launches.values()],
                workspace.memory[plan.steps[-1].target],
                result,
            )
            for workspace, result in zip(workspaces, results, strict=True)
        ]

    def _enqueue(self, count):
        queue, samples, kernels, spectra, result = self.chains[count % len(self.chains)]
        events = [cl.enqueue_copy(queue, samples, self.records[count % len(self.records)], is_blocking=False)]
        for kernel, whole, group in kernels:
            events.append(cl.enqueue_nd_range_kernel(queue, kernel, whole, group))
        events.append(cl.enqueue_copy(queue, result, spectra, is_blocking=False))
        queue.flush()
        return events

    @staticmethod
    def _take(events):
        events[-1].wait()
        return [event.get_profiling_info(stamp) for event in events for stamp in STAMPS]

    def records_per_s(self, seconds):
        flying, count, start = deque(), 0, perf_counter()
        while perf_counter() - start < seconds:
            if len(flying) == len(self.chains):
                self._take(flying.popleft())
            flying.append(self._enqueue(count))
            count += 1
        while flying:
            self._take(flying.popleft())
        return count * self.batch / (perf_counter() - start)

    def lost(self, rate, seconds):
        """Paced by the ring rule: a buffer's records are lost if none is free when their writing begins."""
        period, buffers = self.batch / rate, len(self.chains)
        complete, flying, begun, count, lost, start = deque(), deque(), 0, 0, 0, perf_counter()
        while (now := perf_counter() - start) < seconds:
            while begun * period <= now:
                begun += 1
                if len(complete) + len(flying) < buffers:
                    complete.append(begun * period)
                else:
                    lost += 1
            if flying and flying[0][-1].command_execution_status == 0:
                self._take(flying.popleft())
            if complete and complete[0] <= now:
                complete.popleft()
                flying.append(self._enqueue(count))
                count += 1
        while flying:
            self._take(flying.popleft())
        return lost * self.batch

    def in_c(self):
        """`records_per_s` as a C function, for a workload of one kernel. None with no compiler."""
        if not shutil.which("cc"):
            return None
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(
                ["cc", "-O2", "-shared", "-fPIC", "-o", f"{folder}/loop.so", Path(__file__).with_name("loop.c")],
                check=True,
            )
            function = ctypes.CDLL(f"{folder}/loop.so").records_per_s
        function.restype = ctypes.c_double
        words = []
        for (queue, samples, [(kernel, whole, group)], spectra, result), data in zip(
            self.chains, self.records, strict=False
        ):
            words += [one.int_ptr for one in (queue, samples, kernel, spectra)]
            words += [data.ctypes.data, data.nbytes, result.ctypes.data, result.nbytes, len(whole)]
            words += [*whole, 1, 1][:3] + [*group, 1, 1][:3]
        calls = (ctypes.c_void_p * 7)(
            *(ctypes.cast(getattr(loader(), name), ctypes.c_void_p) for name in C_CALLS.split())
        )
        chains = (ctypes.c_size_t * len(words))(*words)
        return lambda seconds: function(calls, chains, len(self.chains), ctypes.c_double(seconds))


class GreedyLoop:
    """`spectrum` on one-record slots, where each chain takes all the records that wait and two are in flight."""

    def __init__(self, device, settings):
        producer = PatternProducer(Simulator(settings), settings)
        self.built = build(device, producer, specify(device, producer, settings, Needs()))
        setup = self.setup = self.built.setup
        self.results = host_blocks(device.queue(), setup.plan.result_bytes, setup.workspaces, pinned=True)

    def _enqueue(self, turn, record, count):
        setup, pattern = self.setup, self.built.arena.pieces[0]
        workspace = self.built.pipeline.workspaces[turn]
        if count != workspace.records:
            workspace.resize(count, self.built.chain_sizes.of(count))
        queue = workspace.stages[0].queue
        (launch,) = workspace.launches.values()
        at = record * setup.record_bytes % (len(pattern) - setup.chain_records * setup.record_bytes)
        data, result = pattern[at : at + count * setup.record_bytes], self.results[turn][: count * setup.result_bytes]
        events = [
            cl.enqueue_copy(queue, workspace.memory[setup.plan.steps[0].target], data, is_blocking=False),
            cl.enqueue_nd_range_kernel(queue, launch.kernel, launch.global_size, launch.local_size),
            cl.enqueue_copy(queue, result, workspace.memory[setup.plan.steps[-1].target], is_blocking=False),
        ]
        queue.flush()
        return events

    def run(self, rate, seconds):
        """Returns the records lost, and the 99th percentile of latency in seconds."""
        slots, most, depth = self.setup.buffers, self.setup.chain_records, len(self.results)
        waiting, flying, rows = deque(), deque(), array("d")
        seen = held = lost = chains = 0
        start = perf_counter()
        while (now := perf_counter() - start) < seconds:
            if (new := int(now * rate) - seen) > 0:
                if kept := min(new, slots - held):
                    if waiting and sum(waiting[-1]) == seen:
                        waiting[-1][1] += kept
                    else:
                        waiting.append([seen, kept])
                seen, held, lost = seen + new, held + kept, lost + new - kept
            if waiting and len(flying) < depth:
                record, count = waiting.popleft()
                if count > most:
                    waiting.appendleft([record + most, count - most])
                count = min(count, most)
                flying.append((record, count, self._enqueue(chains % depth, record, count)))
                chains += 1
            if flying and flying[0][2][-1].command_execution_status == 0:
                record, count, events = flying.popleft()
                events[-1].wait()
                held -= count
                rows.extend((perf_counter() - start - (record + 1) / rate, count))
        for *_, events in flying:
            events[-1].wait()
        oldest, counts = np.reshape(rows, (-1, 2)).T
        low, high = 0.0, oldest.max()
        for _ in range(40):  # each later record of a chain waited one period less
            middle = (low + high) / 2
            later = np.clip(np.ceil((oldest - middle) * rate), 0, counts).sum()
            low, high = (middle, high) if later > counts.sum() / 100 else (low, middle)
        return lost, high

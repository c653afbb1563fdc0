"""The baselines of features.py: the work of each feature, as a lab's own short program would best do it.

python tests/benchmarks/plain.py FUNCTION ARGUMENT... Each function imports only what it needs.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

KERNEL = "kernel void power(global const short *x, global float *y) { int i = get_global_id(0); y[i] = x[i] * x[i]; }"
PIECE_ROWS = 20_000


def _device(values):
    """A queue, and a call that runs the kernel over that many values."""
    import pyopencl as cl

    from qmon.engine.opencl.pocl_wheel import name_the_processor

    context = cl.create_some_context(False)
    name_the_processor(context.devices[0])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    kernel = cl.Program(context, KERNEL).build().power
    buffers = [cl.Buffer(context, cl.mem_flags.READ_WRITE, values * size) for size in (2, 4)]
    kernel.set_args(*buffers)
    return queue, buffers, lambda: cl.enqueue_nd_range_kernel(queue, kernel, (values,), None)


def first_records(record_bytes):
    import pyopencl as cl

    samples = np.ones(int(record_bytes) // 2, np.int16)
    queue, (given, made), launch = _device(len(samples))
    for _ in range(4):
        cl.enqueue_copy(queue, given, samples)
        launch()
        cl.enqueue_copy(queue, np.empty(len(samples), np.float32), made)


def launches(count, recording=None):
    """With a recording, the program gives each launch to qmon's tracer."""
    queue, _, launch = _device(4096)
    tracer = None
    if recording:
        from qmon.tracer import Tracer

        tracer = Tracer(recording)
    for number in range(int(count)):
        event = launch()
        if tracer:
            tracer.add(event, "power", record=number // 10)
        if number % 10 == 9:
            queue.finish()
    if tracer:
        tracer.close()


def picture(arrays, file):
    import pyqtgraph as pg

    ticks = np.load(arrays)["ticks"]
    pg.mkQApp()
    plots = pg.GraphicsLayoutWidget(size=(1366, 720))
    for row, name in enumerate(("processed", "latency", "lost")):
        plots.addPlot(row, 0).plot(ticks["time"] / 1e9, ticks[name], autoDownsample=True)
    plots.grab().save(file)


def report(arrays):
    night = np.load(arrays)
    print(night["ticks"][-1], np.percentile(night["ticks"]["latency"], [50, 99]), night["losses"].tolist())


def _pieces(arrays):
    night = np.load(arrays)
    for name in ("commands", "fills", "spans", "losses"):
        rows = night[name]
        for at in range(0, len(rows), PIECE_ROWS):
            yield name, rows[at : at + PIECE_ROWS]


def table(arrays, file):
    """Only the numbers, with no names, and each table with its own columns."""
    import msgspec

    with Path(file).open("wb") as out:
        for _, rows in _pieces(arrays):
            out.write(msgspec.json.encode(rows.tolist())[2:-2].replace(b"],[", b"\n") + b"\n")


def trace(arrays, file):
    """An event for each row, with its fields. It neither sorts them nor keeps overlapping ones apart."""
    import msgspec

    with Path(file).open("wb") as out:
        out.write(b"[")
        for name, rows in _pieces(arrays):
            fields = msgspec.defstruct("Fields", rows.dtype.names, gc=False)
            events = [
                {
                    "ph": "X",
                    "name": name,
                    "pid": 1,
                    "ts": row.start / 1e3,
                    "dur": (row.end - row.start) / 1e3,
                    "args": row,
                }
                for row in (fields(*values) for values in rows.tolist())
            ]
            out.write(msgspec.json.encode(events)[1:-1] + b",")


def paced_frames(shape, per_s, count):
    frame = np.ones(shape, np.uint16)
    start_s = time.perf_counter()
    for number in range(1, count + 1):
        time.sleep(max(0, start_s + number / per_s - time.perf_counter()))
        yield frame


def load_table(file, frames):
    dark = np.load(file)
    return next(frames) - dark


def capture(frames):
    total = next(frames).astype(np.float32)
    for frame in frames:
        total += frame
    return total


def region(frames):
    return next(frames)[10:40, 10:50].sum()


def save(file, frames):
    import h5py

    with h5py.File(file, "w") as out:
        for number, frame in enumerate(frames):
            out[str(number)] = frame.astype(np.float32)
        out.flush()
        os.fsync(out.id.get_vfd_handle())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

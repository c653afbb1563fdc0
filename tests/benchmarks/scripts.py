"""What a script gets, each beside its baseline.

python tests/benchmarks/scripts.py [scan] [large] [small] [--seconds 30] [--side 2048] [--rate 1e6]
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import zmq
from common import started

import qmon

HERE = Path(__file__).parent


@contextmanager
def ring_source(record_bytes, slots, rate, columns):
    name = f"scripts-{os.getpid()}-{record_bytes}"
    with started(sys.executable, HERE / "stamped.py", "ring", name, record_bytes, slots, rate, columns):
        yield f"shm:{name}"


@contextmanager
def fast_ring_source(rate):
    name = f"scripts-{os.getpid()}"
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "small_records")
        compiler = ["cc", "-O2", "-I", HERE.parents[1] / "resources", HERE / "small_records.c", "-o", program]
        subprocess.run(compiler, check=True)
        with started(program, name, 65536, rate, 10**12):
            yield f"shm:{name}"


def scan(options):
    """100 positions of 10 frames at 1,000 frames/s, against the frames' own time."""
    with ring_source(512 * 512 * 2, 256, 1000, 512) as source, qmon.start(source=source, workload="camera") as run:
        run.acquire(200, gaps=True)
        for reset in (False, True):
            run.set(param={"average": 10 if reset else 1})
            start_s = time.perf_counter()
            missing = sum(run.acquire(10, reset=reset, gaps=True).missing for _ in range(100))
            more_ms = 10 * (time.perf_counter() - start_s) - 10
            print(f"scan, reset={reset}: {more_ms:.2f} ms more a position, {missing} missing")


def bytes_per_s(arrays, seconds):
    """The script under test, which reads every byte. Its first two seconds are not timed."""
    nbytes = 0
    reading_s = 0
    start_s = time.perf_counter() + 2
    for array in arrays:
        came_s = time.perf_counter()
        array.max()
        now_s = time.perf_counter()
        if nbytes == 0 and now_s > start_s:
            start_s = now_s
            nbytes = 1
        elif nbytes:
            nbytes += array.nbytes
            reading_s += now_s - came_s
            if now_s > start_s + seconds:
                print(f"    reading for {reading_s / (now_s - start_s):.0%} of the time, and waiting for the rest")
                return nbytes / (now_s - start_s)


def stack(side):
    """Larger than the processor's cache, as a stream of new frames is."""
    return np.ones(((1 << 30) // (4 * side * side), side, side), np.float32)


def in_memory(side):
    frames = stack(side)
    while True:
        yield from frames


def push(address, side):
    socket = zmq.Context().socket(zmq.PUSH)
    socket.sndhwm = 4
    socket.bind(address)
    for frame in in_memory(side):
        socket.send(frame, copy=False)


def through_zeromq(side):
    with tempfile.TemporaryDirectory() as folder, zmq.Context() as context, context.socket(zmq.PULL) as socket:
        address = f"ipc://{folder}/frames"
        sender = multiprocessing.get_context("spawn").Process(target=push, args=(address, side), daemon=True)
        sender.start()
        socket.rcvhwm = 4
        socket.connect(address)
        try:
            while True:
                yield np.frombuffer(socket.recv(copy=False), np.float32)
        finally:
            sender.kill()


def large(options):
    """`camera` results of 16 MiB, offered as fast as the script reads them from its own memory."""
    side = options.side
    short_s = min(options.seconds, 2)
    memory = bytes_per_s(in_memory(side), short_s)
    zeromq = bytes_per_s(through_zeromq(side), short_s)
    rate = round(memory / (4 * side * side)) if options.rate > 1e4 else 20
    with ring_source(2 * side * side, 64, rate, side) as source, qmon.start(source=source, workload="camera") as run:
        run.acquire(8, gaps=True)
        ours = bytes_per_s((piece["image"] for piece in run.results() if len(piece)), options.seconds)
        lost = run.summary()["records"]["dropped"]
    print(
        f"large: {ours / 1e9:.2f} GB/s of {rate} frames/s offered, and the run lost {lost}; "
        f"in memory {memory / 1e9:.2f} ({ours / memory:.0%}); pyzmq {zeromq / 1e9:.2f} ({ours / zeromq:.1f} times)"
    )


def small(options):
    """`spectrum` of 4 KiB records from a shared ring."""
    with fast_ring_source(options.rate) as source, qmon.start(source=source) as run:
        run.acquire(round(options.rate / 10), gaps=True)
        records = missing = skipped = 0
        pieces = run.results()
        start_s = time.perf_counter()
        for piece in pieces:
            for array in piece.values():
                array.max()
            records += len(piece.record)
            missing += piece.missing
            skipped += piece.skipped
            if (took_s := time.perf_counter() - start_s) > options.seconds:
                break
    print(f"small: {records / took_s:,.0f} records/s for {took_s:.0f} s; {missing} missing, {skipped} by the reader")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["scan", "large", "small"])
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--side", type=int, default=2048)
    parser.add_argument("--rate", type=float, default=1e6)
    options = parser.parse_args()
    for part in options.parts:
        {"scan": scan, "large": large, "small": small}[part](options)

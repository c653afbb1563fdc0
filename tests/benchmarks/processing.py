"""Measures `camera`, `oct` and `spectrum` beside bare copies, checks their results against NumPy, and prints the rows.

Each kernel's time on the device goes to standard error.
"""

import argparse
import itertools
import os
import signal
import sys
import tempfile
import time
from collections import deque
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pyopencl as cl
from common import Row, WrongResults, compared, run, run_parts, say, started, steady_rate

from qmon import ring
from qmon.engine.opencl.devices import Device
from qmon.engine.opencl.memory import host_blocks
from qmon.model.units import format_byte_rate, format_ns, format_rate, parse_bytes
from qmon.station.engines import start_engine

SLOTS, PIPELINE = 64, {"layout": "per-stage", "queues": 3, "force": "true"}
FFT_SIZES = (256, 1000, 1664, 2048, 4096, 65536, 1000000, 1048576, 1009, 10007, 999983, 999998)


def frame(shape, number):
    """Noise that all frames share, with a first and a last row that depend on the frame's number."""
    values = np.random.default_rng(0).integers(1000, 3000, shape, np.uint16)
    values[[0, -1]] += np.uint16(number % SLOTS * 100) * (np.arange(shape[1]) % 3 == 0)
    return values


def fill_ring(name, *shape):
    """The slots are filled beforehand, as a card's DMA would cost the host nothing."""
    first = frame(shape, 0)
    with ring.Writer(name, first.nbytes, SLOTS, dtype="u16", shape=shape) as writer:
        for number, slot in enumerate(writer._records.view(np.uint16).reshape(SLOTS, *shape)):
            slot[:] = first
            slot[[0, -1]] += np.uint16(number * 100) * (np.arange(shape[1]) % 3 == 0)
        print(flush=True)
        writer.wait_for_reader()
        for number in itertools.count():
            while number - writer._words[ring.RELEASED] == SLOTS:
                time.sleep(2e-5)
            writer.claim()
            writer.publish()


def bare_copies(device, up_bytes, down_bytes, seconds):
    """Bytes uploaded a second, with a download of that size beside each upload."""
    queues = [device.queue(profiling=False) for _ in range(2)]
    sizes = [nbytes for nbytes in (up_bytes, down_bytes) if nbytes]
    host = [host_blocks(queues[0], nbytes, 4, pinned=True) for nbytes in sizes]
    memory = [cl.Buffer(device.context, cl.mem_flags.READ_WRITE, nbytes) for nbytes in sizes]
    for length_s in (0.05, seconds):
        flying, count, start = deque(), 0, time.perf_counter()
        while time.perf_counter() - start < length_s:
            flying.append([cl.enqueue_copy(queues[0], memory[0], host[0][count % 4], is_blocking=False)])
            if down_bytes:
                flying[-1].append(cl.enqueue_copy(queues[1], host[1][count % 4], memory[1], is_blocking=False))
            for queue in queues:
                queue.flush()
            count += 1
            if len(flying) > 8:
                cl.wait_for_events(flying.popleft())
        for queue in queues:
            queue.finish()
    return count * up_bytes / (time.perf_counter() - start)


def measured(history, words):
    """Records a second."""
    commands, rate = history.detail.commands.rows, steady_rate(history)
    lengths_ns = commands["end"] - commands["start"]
    times = [
        f"{stage.name} {format_ns(np.median(lengths_ns[mine]))}"
        for at, stage in enumerate(history.setup.stages)
        if (mine := commands["stage"] == at).any()
    ]
    records = history.totals.ledger.processed * len(history.setup.plan.steps) / history.totals.commands
    say(f"{words}: {format_byte_rate(rate * history.setup.record_bytes)}; {records:.1f} a chain; {', '.join(times)}")
    return rate


def check(found, wanted, words, share=1e-4):
    if not (error := np.abs(found - wanted).max() / np.abs(wanted).max()) <= share:
        raise WrongResults(f"{words} differs from NumPy's by {error:.2g} of the largest value")


def from_ring(options, engine, folder, workload, shape, result_bytes, tables, expected, variants):
    from window_rows import watched_run

    name = f"processing-{os.getpid()}"
    for key, values in tables.items():
        np.save(folder / f"{key}.npy", values)
    same = PIPELINE | {"source": f"shm:{name}", "device": options.device, "workload": workload}
    same["table"] = ",".join(f"{key}={folder / key}.npy" for key in tables)

    def through(runner, **more):
        with started(sys.executable, __file__, "ring", name, *shape):
            return runner(**same | more)

    def alone(**more):
        return run(engine, **more)

    through(alone, **variants[-1], records=5, output=folder / "check.h5")
    with h5py.File(folder / "check.h5") as file:
        expected(np.array([frame(shape, number) for number in file["record"][:5]], float), file["results"][:5])
    nbytes = 2 * shape[0] * shape[1]
    bare = bare_copies(Device(options.device), nbytes, result_bytes, options.seconds)
    for runner, more in ((watched_run, variants[0]), *((alone, variant) for variant in variants)):
        words = f"`{workload}` on {shape[0]:,} × {shape[1]:,} from a shared ring, "
        words += ", ".join(
            [*(f"{key} {value}" for key, value in more.items()), "no window" if runner is alone else "window open"]
        )
        rate = measured(through(runner, **more, duration=options.seconds * (1 if runner is alone else 2)), words)
        row = compared(words, rate * nbytes, "an upload and a download at once", bare, 0.9)
        row.figure += f", {format_rate(rate * shape[0])} lines/s" if workload == "oct" else f", {rate:,.0f} frames/s"
        yield row


def oct(options, engine, folder):
    shape, random = (2048 // options.shrink, 1024), np.random.default_rng(1)
    background, phase = random.uniform(1900, 2100, 1024), 30 * np.linspace(-1, 1, 1024) ** 2
    positions = (1023 * np.linspace(0, 1, 1024) ** 1.1).astype(np.float32)

    def expected(frames, found):
        rows = np.apply_along_axis(lambda row: np.interp(positions, np.arange(1024), row), -1, frames - background)
        bins = np.fft.fft(rows * np.hanning(1025)[:-1] * np.exp(1j * phase))
        check(10 ** (found / 20), np.abs(bins[..., :512]), "oct")

    tables = {"background": background, "resample": positions, "phase": phase}
    variants = [{"batch": "auto"}, {"batch": 1, "layout": "per-buffer", "queues": 4}]
    return from_ring(options, engine, folder, "oct", shape, 2048 * shape[0], tables, expected, variants)


def camera(options, engine, folder):
    shape, random = (2048 // options.shrink, 2048), np.random.default_rng(1)
    dark, gain = random.uniform(90, 110, shape), random.uniform(0.9, 1.1, shape)

    def expected(frames, found):
        mean = 0
        for number, (values, result) in enumerate(zip((frames - dark) * gain, found, strict=True), 1):
            mean = mean + (values - mean) / min(number, 3)
            check(result, mean, "camera")

    # The last is the one that is checked: there the state passes from queue to queue.
    variants = [{"batch": 1}, {"param": "average=3"}, {"param": "average=3", "layout": "per-buffer"}]
    tables = {"dark": dark, "gain": gain}
    return from_ring(options, engine, folder, "camera", shape, 8192 * shape[0], tables, expected, variants)


def packed(options, engine, folder):
    """The same frames as 12-bit packed pixels and as u16, from the simulator's pinned memory."""
    rows = 2048 // options.shrink
    pixels = np.random.default_rng(0).integers(0, 4096, (2, rows, 2048), np.uint16)
    first, second = pixels.reshape(-1, 2).T
    np.stack([first, first >> 8 | second << 4, second >> 4], axis=1).astype(np.uint8).tofile(folder / "in.u12p")
    same = PIPELINE | {"device": options.device, "workload": "camera", "shape": f"{rows}x2048", "rate": "max"}
    run(engine, **same, source=folder / "in.u12p", buffers=2, output=folder / "check.npy")
    check(np.load(folder / "check.npy"), pixels, "camera on packed pixels", share=0)
    rates = {}
    for dtype in ("u16", "u12p"):
        history = run(engine, **same, source="sim", dtype=dtype, buffers=8, duration=options.seconds)
        rates[dtype] = measured(history, f"camera on {dtype}")
    share = rates["u12p"] / rates["u16"]
    words = f"`camera` on {rows:,} × 2,048 packed 12-bit pixels"
    yield Row(
        words, f"{rates['u12p']:,.0f} frames/s", f"u16: {rates['u16']:,.0f}", f"{share:.1%}", "95%", share >= 0.95
    )


def spectrum(options, engine, folder):
    nbytes = options.record_size
    samples = np.random.default_rng(0).integers(-9000, 9000, nbytes // 2, np.int16)
    samples.tofile(folder / "in.bin")
    bare = bare_copies(Device(options.device), nbytes, 0, options.seconds)
    same, name = PIPELINE | {"device": options.device}, f"processing-{os.getpid()}"
    for size in options.fft_sizes:
        words = f"`spectrum` of {size:,} points"
        try:
            start = time.perf_counter()
            replay = {"source": folder / "in.bin", "record_size": nbytes, "rate": "max"}
            run(engine, **same, **replay, fft_size=size, output=folder / "check.bin")
            say(f"{words}: planned and checked in {time.perf_counter() - start:.1f} s")
            window = np.hanning(size + 1)[:-1]
            segments = samples[: len(samples) // size * size].reshape(-1, size) * (window / window.sum() / 32768)
            power = (np.abs(np.fft.rfft(segments)) ** 2).mean(axis=0)
            power[1 : (size + 1) // 2] *= 2
            check(np.fromfile(folder / "check.bin", np.float32), power, words)
            with started(sys.executable, Path(__file__).with_name("stamped.py"), "ring", name, nbytes, 8, 0):
                history = run(engine, **same, source=f"shm:{name}", fft_size=size, duration=options.seconds / 2)
            rate = measured(history, words)
            yield compared(f"{words} from a shared ring", rate * nbytes, "pinned uploads", bare, 0.9)
        except Exception as error:
            yield Row(words, f"FAILED: {error}", "", "", "", False)


def radio(options, engine, folder):
    same = {"source": "sim:radio", "workload": "radio", "param": "tune_khz=300", "rate": "max", "buffers": 6}
    nbytes = options.record_size
    history = run(engine, **PIPELINE, **same, device=options.device, record_size=nbytes, duration=options.seconds / 2)
    rate = measured(history, "radio") * nbytes
    yield Row("`radio`, one sample in 8", format_byte_rate(rate), "", f"{format_rate(rate / 4)} samples/s", "", None)


PARTS = {part.__name__: part for part in (oct, camera, packed, spectrum, radio)}


def measure(name, options):
    with closing(start_engine()) as engine, tempfile.TemporaryDirectory() as folder:
        yield from PARTS[name](options, engine, Path(folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.8, help="The length of each measurement.")
    parser.add_argument("--record-size", type=parse_bytes, default=16 << 20, help="For spectrum and radio.")
    parser.add_argument("--fft-sizes", type=int, nargs="+", default=FFT_SIZES)
    parser.add_argument("--shrink", type=int, default=1, help="Divides the rows of a frame, for a slow device.")
    run_parts(parser, PARTS, measure, limit_s=lambda options: 70 + 20 * options.seconds)


if __name__ == "__main__":
    if sys.argv[1:2] == ["ring"]:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        fill_ring(sys.argv[2], *map(int, sys.argv[3:]))
    main()

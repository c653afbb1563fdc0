"""Measures a long series beside bare writers, and keeping by a condition. It checks the files, and prints the rows."""

import argparse
import mmap
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import h5py
import numbered
import numpy as np
from common import Row, WrongResults, compared, run, run_parts, say, settings, started, steady_rate

from qmon.model.results.file_names import series_of
from qmon.model.units import format_byte_rate, format_bytes, parse_bytes
from qmon.station.engines import start_engine
from qmon.station.session import Session

HERE = Path(__file__).parent
SLOTS = 64
FILES = 10
EVENTS = 5
NEVER = 10**9


@contextmanager
def camera(shape, rate=0.0, first_bright=NEVER, bright_every=NEVER):
    name = f"benchmark-{os.getpid()}"
    with started(sys.executable, HERE / "numbered.py", name, *shape, SLOTS, rate, first_bright, bright_every):
        yield f"shm:{name}"


def check_frames(path, records, shape):
    """Every frame's number at both its ends, and all of the last frame."""
    with h5py.File(path) as file:
        frames = file["results"]
        if file["record"][:].tolist() != list(records):
            raise WrongResults(f"{path.name} holds {len(frames)} records, and not the {len(records)} expected")
        for row, record in enumerate(records):
            offset = frames.id.get_chunk_info_by_coord((row - row % frames.chunks[0], 0, 0)).byte_offset
            frame = np.memmap(
                path, frames.dtype, "r", offset + row % frames.chunks[0] * frames.nbytes // len(frames), shape
            )
            frame._mmap.madvise(mmap.MADV_RANDOM)
            if not numbered.number_in(frame[0, :3]) == numbered.number_in(frame[-1, -3:]) == record:
                raise WrongResults(f"row {row} of {path.name} is not record {record}")
        last = frames[-1]
        if not np.array_equal(last, numbered.stamp(numbered.noise(shape), records[-1], last[0, 3] > 0)):
            raise WrongResults(f"the last frame of {path.name} differs from what was sent")


def write_bare(folder, frame, frames, direct, threads):
    """Bytes a second. A buffered writer has a thread that syncs all the while, so that the disk never idles."""
    began_s = time.perf_counter()
    for number in range(FILES):
        file = os.open(folder / f"bare-{number}", os.O_WRONLY | os.O_CREAT | (os.O_DIRECT if direct else 0))
        is_written = threading.Event()

        def sync(file=file, is_written=is_written):
            while not (direct or is_written.is_set()):
                os.fdatasync(file)

        count = frames // FILES
        if direct and threads > 1:  # writes that extend a file cannot overlap
            os.posix_fallocate(file, 0, count * len(frame))
        with ThreadPoolExecutor(1) as syncer, ThreadPoolExecutor(threads) as writers:
            syncer.submit(sync)
            try:
                list(writers.map(lambda at, file=file: os.pwrite(file, frame, at * len(frame)), range(count)))
            finally:
                is_written.set()
        os.fsync(file)
        os.close(file)
    took_s = time.perf_counter() - began_s
    for path in folder.glob("bare-*"):
        path.unlink()
    os.sync()
    return frames // FILES * FILES * len(frame) / took_s


def best_bare(folder, frame_bytes, frames):
    """Tries each way on a tenth of the frames, and the best on all of them."""
    frame = mmap.mmap(-1, frame_bytes)
    frame.write(np.random.default_rng(0).bytes(frame_bytes))
    ways = {"buffered": (False, 1), "direct": (True, 1), "direct, 4 threads": (True, 4)}
    rates = {}
    for name, way in ways.items():
        try:
            rates[name] = write_bare(folder, frame, max(FILES, frames // 10), *way)
        except OSError as error:
            say(f"{name}: {error}")
    say(", ".join(f"{name}: {format_byte_rate(rate)}" for name, rate in rates.items()))
    best = max(rates, key=rates.get)
    return best, write_bare(folder, frame, frames, *ways[best])


def write_series(engine, folder, options):
    """Bytes a second, from the start of the run until its last file is closed and synced."""
    frame_bytes = 2 * options.rows * options.columns
    frames = options.size // frame_bytes
    shape = (options.rows, options.columns)
    with camera(shape) as source:
        chosen = {"source": source, "device": options.device, "records": frames, "arrays": "input"}
        chosen |= {"output": folder / "night.h5", "split": f"{options.size // FILES}B"}
        with closing(Session(settings(**chosen), engine)) as session:
            session.wait()
            took_s = time.time() - session.history.wall_time_s
    if error := session.history.finished.error:
        raise error
    first = 0
    for path in series_of(folder / "night.h5"):
        with h5py.File(path) as file:
            count = len(file["record"])
        check_frames(path, range(first, first + count), shape)
        first += count
        path.unlink()
    os.sync()
    if first != frames:
        raise WrongResults(f"the series holds {first} of {frames} frames")
    return frames * frame_bytes / took_s


def series(engine, folder, options):
    rate = write_series(engine, folder, options)
    say(f"qmon: {format_byte_rate(rate)}")
    work = (
        f"{format_bytes(options.size)} of raw frames to HDF5, split every {format_bytes(options.size / FILES)}, synced"
    )
    bare_bytes = options.baseline_size or options.size
    frame_bytes = 2 * options.rows * options.columns
    name, bare_rate = best_bare(folder, frame_bytes, bare_bytes // frame_bytes)
    yield compared(work, rate, f"the best bare writer ({name}), {format_bytes(bare_bytes)}", bare_rate, 0.9)


def rare(engine, folder, options):
    shape = (options.rows, options.columns // 2)
    keeps = {"output": folder / "rare.h5", "keep": f"max(image) > {numbered.BRIGHT // 2}"}
    rates = []
    for more in ({"duration": options.baseline_seconds or options.seconds}, keeps):
        with camera(shape, 0, options.one_in - 1, options.one_in) as source:
            chosen = {"source": source, "workload": "camera", "device": options.device, "duration": options.seconds}
            history = run(engine, **chosen | more)
        rates.append(steady_rate(history) * 2 * shape[0] * shape[1])
    ledger = history.totals.ledger
    say(ledger)
    check_frames(folder / "rare.h5", range(options.one_in - 1, ledger.processed, options.one_in), shape)
    work = f"`camera` from a shared ring of {shape[0]} × {shape[1]} frames, "
    work += f"keeping 1 in {options.one_in:,}, {options.seconds:g} s"
    yield compared(work, rates[1], "the same with no saving", rates[0], 0.95)


def events(engine, folder, options):
    shape = (options.rows, options.columns)
    rate = options.byte_rate / (2 * shape[0] * shape[1])
    apart = round(rate * options.seconds / EVENTS)
    before_s = options.seconds / EVENTS / 12
    with camera(shape, rate, apart // 2, apart) as source:
        chosen = {"source": source, "device": options.device, "records": EVENTS * apart, "arrays": "input"}
        chosen |= {"keep": f"max(input) > {numbered.BRIGHT // 2}", "keep_before": f"{before_s}s"}
        history = run(engine, output=folder / "events.h5", **chosen)
    for entry in history.log:
        say(entry.text)
    with h5py.File(folder / "events.h5") as file:
        found = file["events"][:].tolist()
        times_s = dict(zip(file["record"][:].tolist(), file["time_s"][:].tolist(), strict=True))
    spans_s = [times_s.get(trigger, 0) - times_s[first] for first, _, trigger in found]
    say(f"{history.totals.ledger}; events {found}, reaching back {np.round(spans_s, 4)} s")
    lost = sum(history.account.losses.values())
    triggers = range(apart // 2, EVENTS * apart, apart)
    whole = sum(
        first + count - 1 == trigger == wanted and span_s > before_s - 3 / rate
        for (first, count, trigger), wanted, span_s in zip(found, triggers, spans_s, strict=False)
    )
    if not lost:
        check_frames(
            folder / "events.h5", [one for first, count, _ in found for one in range(first, first + count)], shape
        )
    yield Row(
        f"{before_s:g} s of raw input before each of {EVENTS} events, {options.seconds / EVENTS:g} s apart, "
        f"at {format_byte_rate(options.byte_rate)}",
        f"{lost:,} of {history.totals.ledger.produced:,} records lost; {whole} events whole",
        "",
        f"longest latency {history.totals.latency_ns.maximum / 1e6:.0f} ms",
        "none lost, all whole",
        not lost and whole == EVENTS,
    )


PARTS = {"series": series, "rare": rare, "events": events}


def measure(name, options):
    with closing(start_engine()) as engine, tempfile.TemporaryDirectory(dir=options.folder) as folder:
        yield from PARTS[name](engine, Path(folder), options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="Where to write. It needs room for --size.")
    parser.add_argument("--size", type=parse_bytes, default="40GiB", help="Of the series.")
    parser.add_argument("--baseline-size", type=parse_bytes, help="For the bare writer, if it is to write less.")
    parser.add_argument("--baseline-seconds", type=float, help="For the run with no saving, if it is to be shorter.")
    parser.add_argument("--seconds", type=float, default=30, help="The length of the other runs.")
    parser.add_argument("--byte-rate", type=float, default=10e9, help="Of the source with events.")
    parser.add_argument("--one-in", type=int, default=1000, help="How rarely `camera` keeps a frame.")
    parser.add_argument("--rows", type=int, default=2048, help="Of a frame.")
    parser.add_argument("--columns", type=int, default=4096, help="Of a frame. `camera` gets half as many.")
    run_parts(parser, PARTS, measure, lambda options: 3 * options.seconds + options.size / 3e8 + 60)

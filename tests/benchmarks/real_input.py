"""Measures real input and output beside their baselines, checks the results against NumPy, and prints the rows."""

import argparse
import fcntl
import itertools
import mmap
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from time import perf_counter

import h5py
import numpy as np
import pyopencl as cl
from bare import Copies
from common import Row, WrongResults, compared, in_turn, run, run_parts, say, started, steady_rate
from stamped import Stamped

from qmon.engine.opencl.devices import Device
from qmon.engine.opencl.memory import host_blocks
from qmon.model.units import format_byte_rate, format_bytes, format_rate, parse_bytes
from qmon.station.engines import start_engine

HERE = Path(__file__).parent
BUFFERS = 4


class Bench:
    """What the rows share: an engine, a scratch folder, and the settings of a timed run."""

    def __init__(self, options, engine, folder):
        self.options, self.engine, self.folder = options, engine, Path(folder)
        self.record_bytes, self.seconds, self.rounds = options.record_size, options.seconds, options.rounds
        self.size = format_bytes(self.record_bytes)
        self.stamped, self.device = Stamped(self.record_bytes), Device(options.device)
        self.settings = {"device": options.device, "record_size": self.record_bytes, "duration": self.seconds}
        self.settings |= {"layout": "per-stage", "queues": 3, "buffers": BUFFERS, "force": "true"}
        self.settings |= {key.replace("-", "_"): value for key, value in (pair.split("=", 1) for pair in options.set)}
        self.ring_name = f"benchmark-{os.getpid()}"
        self._said = set()

    def run(self, **more):
        return self.heard(run(self.engine, **self.settings | more))

    def heard(self, history):
        """Passes on the run's notices, such as one that it had to copy."""
        for entry in history.log:
            if entry.kind == "notice" and entry.text not in self._said:
                self._said.add(entry.text)
                say(entry.text)
        return history

    def bytes_per_s(self, history):
        rate = self.record_bytes * steady_rate(history)
        say(f"qmon: {format_byte_rate(rate)}, {history.totals.ledger}")
        return rate

    @contextmanager
    def sending(self, kind, where, *more):
        with started(sys.executable, HERE / "stamped.py", kind, where, self.record_bytes, *more):
            yield f"shm:{where}" if kind == "ring" else where

    def stamped_file(self, records):
        with (path := self.folder / "input.bin").open("wb") as file:
            for number in range(records):
                file.write(self.stamped.record(number))
            os.fsync(file.fileno())  # or writing it back would compete with the measurements
        return path

    def check_spectra(self, least, period=None, **more):
        """Runs once more with an output. `least` records must be right, so that every buffer is used again."""
        history = self.run(output=self.folder / "check.h5", duration=None, records=least, **more)
        with h5py.File(self.folder / "check.h5") as file:
            numbers, found = file["record"][:], file["results"][:, 0]
        wanted = self.stamped.spectra(numbers % period if period else numbers)
        wrong = int((~(np.abs(found - wanted).max(1) <= 1e-3 * wanted.max(1))).sum())
        if wrong or len(numbers) < least:
            raise WrongResults(f"{wrong} of {len(numbers)} spectra differ from NumPy's; {history.totals.ledger}")
        say(f"{len(numbers)} spectra equal NumPy's")

    def check_copies(self):
        records = 3 * BUFFERS + 1
        source, output = self.stamped_file(records), self.folder / "check.bin"
        self.run(source=source, workload="copy", rate="max", duration=None, output=output)
        if not np.array_equal(np.memmap(source, np.int64, "r"), np.memmap(output, np.int64, "r")):
            raise WrongResults("the copies differ from their input")
        say(f"{records} copies equal their input")


def ring(bench):
    from window_rows import watched_run

    slots, uploads = bench.options.slots, Copies(bench.device, bench.record_bytes)
    with bench.sending("ring", bench.ring_name, slots, 0) as source:
        bench.check_spectra(5 * slots, source=source)

    def through_ring(runner, rate=0):
        with bench.sending("ring", bench.ring_name, slots, rate) as source:
            return bench.heard(runner(**bench.settings, source=source))

    watched, alone, plain = in_turn(
        bench.rounds,
        lambda: bench.bytes_per_s(through_ring(watched_run)),
        lambda: bench.bytes_per_s(through_ring(bench.run)),
        lambda: uploads.bytes_per_s(False, bench.seconds),
    )
    work = f"`spectrum` from a shared ring of {slots} × {bench.size}"
    yield compared(f"{work}, window open", watched, "pinned uploads", plain, 0.95)
    yield compared(f"{work}, no window", alone, "pinned uploads", plain, 0.95)
    ledger = through_ring(watched_run, 0.95 * plain / bench.record_bytes).totals.ledger
    yield Row(
        "The same, window open, from a writer with its own clock at 95% of pinned uploads",
        f"{ledger.lost:,} of {ledger.produced:,} lost", format_byte_rate(0.95 * plain), "", "", None,
    )  # fmt: skip


class ThreadedUploads:
    """Threads that each copy records of a cached file into pinned blocks of their own, and upload them."""

    def __init__(self, bench, path, most_threads):
        self.device, self.nbytes, self.file = bench.device, bench.record_bytes, path.open("rb")
        self.mapped = np.frombuffer(mmap.mmap(self.file.fileno(), 0, prot=mmap.PROT_READ), np.uint8)
        self.mapped[:: mmap.PAGESIZE].sum()
        self.queues = [self.device.queue(profiling=False) for _ in range(most_threads)]
        self.blocks = host_blocks(self.queues[0], self.nbytes, 2 * most_threads, pinned=True)
        self.memory = [cl.Buffer(self.device.context, cl.mem_flags.READ_WRITE, self.nbytes) for _ in self.queues]

    def bytes_per_s(self, threads, method, seconds):
        offsets, start = itertools.cycle(range(0, len(self.mapped), self.nbytes)), perf_counter()

        def work(thread):
            queue, uploads, count = self.queues[thread], [None, None], 0
            while perf_counter() - start < seconds:
                block, offset = self.blocks[2 * thread + count % 2], next(offsets)
                if uploads[count % 2]:
                    uploads[count % 2].wait()
                if method == "mmap":
                    block[:] = self.mapped[offset : offset + self.nbytes]
                else:
                    os.preadv(self.file.fileno(), [block], offset)
                uploads[count % 2] = cl.enqueue_copy(queue, self.memory[thread], block, is_blocking=False)
                queue.flush()
                count += 1
            queue.finish()
            return count

        with ThreadPoolExecutor(threads) as pool:
            rate = sum(pool.map(work, range(threads))) * self.nbytes / (perf_counter() - start)
        say(f"bare, {threads} threads, {method}: {format_byte_rate(rate)}")
        return rate


def file(bench):
    records, cores = bench.options.file_records, len(os.sched_getaffinity(0))
    same = {"source": bench.stamped_file(records), "rate": "max", "loop": "true"}
    bench.check_spectra(2 * records, period=records, **same)
    bare = ThreadedUploads(bench, same["source"], cores)
    ways = itertools.product(sorted({max(1, cores * eighths // 8) for eighths in (4, 6, 7, 8)}), ("read", "mmap"))
    threads, method = max(ways, key=lambda way: bare.bytes_per_s(*way, bench.seconds / 3))
    own, best = in_turn(
        bench.rounds,
        lambda: bench.bytes_per_s(bench.run(**same)),
        lambda: bare.bytes_per_s(threads, method, bench.seconds),
    )
    work = f"`spectrum` from a cached file of {records} × {bench.size}"
    yield compared(work, own, f"the best bare loop ({threads} threads, {method})", best, 0.90)


def pipe(bench):
    os.mkfifo(path := bench.folder / "pipe")
    blocks = np.ones((BUFFERS, bench.record_bytes), np.uint8)

    def bare():
        with bench.sending("pipe", path), path.open("rb", buffering=0) as file:
            fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, int(Path("/proc/sys/fs/pipe-max-size").read_text()))
            count, start = 0, perf_counter()
            while perf_counter() - start < bench.seconds:
                rest = blocks[count % BUFFERS].data
                while rest:
                    if not (nbytes := file.readinto(rest)):
                        raise EOFError("the sender ended")
                    rest = rest[nbytes:]
                count += 1
            return count * bench.record_bytes / (perf_counter() - start)

    def own():
        with bench.sending("pipe", path):
            return bench.bytes_per_s(bench.run(source=path))

    with bench.sending("pipe", path):
        bench.check_spectra(20 * BUFFERS, source=path)
    rate, baseline = in_turn(bench.rounds, own, bare)
    yield compared(f"`spectrum` from a pipe, {bench.size} records", rate, "a bare read loop", baseline, 0.95)


def outputs(bench):
    records = 3 * BUFFERS + 1
    bench.check_spectra(3 * records, period=records, source=bench.stamped_file(records), rate="max", loop="true")

    def measure(workload, output):
        history = bench.run(rate="max", workload=workload, output=output)
        if output and output.suffix == ".h5":
            with h5py.File(output) as file:
                if len(file["results"]) != history.totals.ledger.processed:
                    raise WrongResults(f"{len(file['results'])} rows were written; {history.totals.ledger}")
        return bench.bytes_per_s(history)

    for workload, output, words in (
        ("spectrum", bench.folder / "out.h5", ".h5"),
        ("copy", Path(os.devnull), os.devnull),
    ):
        if workload == "copy":
            bench.check_copies()
        written, plain = in_turn(
            bench.rounds, *(lambda workload=workload, to=to: measure(workload, to) for to in (output, None))
        )
        yield compared(f"`{workload}` with `--output {words}`", written, "the same with no output", plain, 0.95)


def copy(bench):
    bench.check_copies()
    buffers = int(bench.settings["buffers"])
    copies = Copies(bench.device, bench.record_bytes, results=buffers)
    own, plain = in_turn(
        bench.rounds,
        lambda: bench.bytes_per_s(bench.run(rate="max", workload="copy")),
        lambda: copies.bytes_per_s(True, bench.seconds),
    )
    yield compared(
        f"`copy`, {bench.size} records", own, f"pinned copies both ways, into {buffers} buffers", plain, 0.97
    )


def small(bench):
    program, rate, slots = bench.folder / "small_records", bench.options.small_rate, 65536
    subprocess.run(
        ["cc", "-O2", "-I", HERE.parents[1] / "resources", HERE / "small_records.c", "-o", program], check=True
    )

    def through_ring(records, **more):
        with started(program, bench.ring_name, slots, rate, records) as writer:
            options = {"source": f"shm:{bench.ring_name}", "device": bench.options.device, "batch": "auto"}
            history = bench.heard(run(bench.engine, **options, force="true", **more))
            dropped, seconds = map(float, writer.stdout.read().split())
        if (history.totals.ledger.produced, history.totals.ledger.dropped) != (records, dropped):
            raise WrongResults(f"the writer dropped {dropped:.0f} of {records}; {history.totals.ledger}")
        return history, seconds

    through_ring(slots + slots // 4, workload="copy", output=bench.folder / "check.h5")
    with h5py.File(bench.folder / "check.h5") as file:
        if (file["results"][:].view(np.int64)[:, [0, -1]] != file["record"][:][:, None]).any():
            raise WrongResults("some copies hold another record's number")
    history, seconds = through_ring(records := round(3 * bench.seconds * rate))
    lost, latency = history.totals.ledger.lost, history.totals.latency_ns
    yield Row(
        f"`spectrum` from a C writer's ring of {slots:,} × 4 KiB, `--batch auto`",
        f"{lost:,} of {records:,} lost; p99 latency {latency.quantile(0.99) / 1e6:.2f} ms",
        f"the writer kept {format_rate(records / seconds)}/s", "", f"no loss at {format_rate(rate)}/s",
        not lost and records / seconds >= 0.99 * rate,
    )  # fmt: skip


PARTS = {part.__name__: part for part in (ring, file, pipe, outputs, copy, small)}


def measure(name, options):
    with closing(start_engine()) as engine, tempfile.TemporaryDirectory(dir=options.folder) as folder:
        yield from PARTS[name](Bench(options, engine, folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="The length of each measurement.")
    parser.add_argument("--rounds", type=int, default=3, help="Each figure is the median of so many.")
    parser.add_argument("--record-size", type=parse_bytes, default=16 << 20)
    parser.add_argument("--slots", type=int, default=32, help="Of the shared ring.")
    parser.add_argument("--file-records", type=int, default=128, help="The length of the cached file.")
    parser.add_argument("--small-rate", type=int, default=1_000_000, help="Records a second from the C writer.")
    parser.add_argument("--folder", help="Where files go. Default: the temporary folder.")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="Replaces one of qmon's options."
    )
    run_parts(parser, PARTS, measure, limit_s=lambda options: 60 + 10 * options.rounds * options.seconds)


if __name__ == "__main__":
    main()

"""Measures host stages, checks their results, and prints the rows."""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
from common import Row, WrongResults, compared, in_turn, run, run_parts, say, steady_rate

from qmon.model.units import format_rate, parse_bytes
from qmon.station.engines import start_engine

STEPS = """
import time

def busy(samples):
    end_s = time.process_time() + 0.005 * len(samples)
    while time.process_time() < end_s:
        pass
    return samples[:, 0]

def ends(samples):
    return samples[:, [0, -1]]

def with_cupy(samples):
    import cupy
    return cupy.asarray(samples).sum(axis=1, dtype=cupy.int64)

def with_torch(samples):
    import torch
    return torch.tensor(samples, device="cuda").sum(dim=1)
"""
WORKLOAD = """
version = 2
stages = [
    {{ name = "upload", upload = "samples" }},
    {{ name = "download", download = "samples" }},
    {{ name = "own", python = "steps.py:{function}", args = ["samples"], workers = {workers} }},
]
"""


def workload(folder, function, workers=1):
    (folder / "steps.py").write_text(STEPS)
    path = folder / f"{function}{workers}.toml"
    path.write_text(WORKLOAD.format(function=function, workers=workers))
    return path


def workers(options, engine, folder):
    same = {"device": options.device, "rate": "max", "duration": options.seconds}
    eight, one = in_turn(
        options.rounds,
        lambda: steady_rate(run(engine, **same, workload=workload(folder, "busy", 8))),
        lambda: steady_rate(run(engine, **same, workload=workload(folder, "busy", 1))),
    )
    work = "A host stage that computes for 5 ms a record, on 8 workers"
    yield Row(
        work,
        f"{format_rate(eight)}/s",
        f"one worker: {format_rate(one)}/s",
        f"{eight / one:.2f}×",
        "7×",
        eight >= 7 * one,
    )


def lent(options, engine, folder):
    same = {"device": options.device, "rate": "max", "duration": options.seconds, "record_size": options.record_size}
    same |= {"layout": "per-stage", "queues": 3, "buffers": 4}
    staged, plain = in_turn(
        options.rounds,
        lambda: options.record_size * steady_rate(run(engine, **same, workload=workload(folder, "ends", 2))),
        lambda: options.record_size * steady_rate(run(engine, **same, workload="copy")),
    )
    work = f"Copies of {options.record_size >> 20} MiB, lent to a host stage that reads two samples"
    yield compared(work, staged, "`copy`", plain, 0.9)


def on_gpu(options, engine, folder, function):
    data = np.random.default_rng(0).integers(-3000, 3000, (600, 1 << 16), np.int16)
    data.tofile(folder / "in.bin")
    same = {"device": options.device, "source": folder / "in.bin", "record_size": data[0].nbytes, "rate": "max"}
    path = workload(folder, function)
    history = run(engine, **same, workload=path, hang_timeout=40, output=folder / "out.h5", arrays="own")
    for entry in history.log:
        say(entry.text)
    with h5py.File(folder / "out.h5") as file:
        if not np.array_equal(file["results"][:], data.sum(1)):
            raise WrongResults("the sums differ from NumPy's")
    yield Row(f"A host stage `{function}`, on the GPU", f"{len(data)} sums", "NumPy's", "equal", "equal", True)


PARTS = {"workers": (workers,), "lent": (lent,), "cupy": (on_gpu, "with_cupy"), "torch": (on_gpu, "with_torch")}


def measure(name, options):
    part, *arguments = PARTS[name]
    with closing(start_engine()) as engine, tempfile.TemporaryDirectory() as folder:
        yield from part(options, engine, Path(folder), *arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="The length of each measurement.")
    parser.add_argument("--rounds", type=int, default=3, help="Each figure is the median of so many.")
    parser.add_argument("--record-size", type=parse_bytes, default=16 << 20, help="Of the records that are lent.")
    run_parts(parser, PARTS, measure, limit_s=lambda options: 45 + 3 * options.rounds * options.seconds)

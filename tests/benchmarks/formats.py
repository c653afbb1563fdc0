"""How long each file format takes to play, beside its plain library reading the same file.

python tests/benchmarks/formats.py [FORMAT ...] [--size small|large]

A large file is ten times the usual one. Each row compares all of `qmon run --workload copy --rate max` with a program
that only reads the file, and then qmon's reader with that library alone, in one process after their imports. The
ratios are of CPU time, which other work on the machine disturbs less. Files are read from the system's cache.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import soundfile
import tifffile
from common import Row, in_turn, run_parts, settings
from features import call, command, cost
from nptdms import ChannelObject, TdmsWriter

from qmon.model.units import format_bytes, format_ns
from qmon.sources.registry import open_source

FRAMES = {"small": 1 << 17, "large": 1 << 25}
CHANNELS = 4
IMAGE = (512, 512)
TEXT_SHARE = 32  # a table has fewer rows by this
READ_BYTES = 4 << 20

# The file's name, and the plain program that reads it from `path`.
FORMATS = {
    "raw": ("a.i16", "import numpy; numpy.fromfile(path, '<i2')"),
    "big-endian": ("a.i16", "import numpy; numpy.fromfile(path, '>i2').astype('<i2')"),
    "sigmf": ("a.sigmf-data", "import numpy; numpy.fromfile(path, '<i2')"),
    "wav": ("a.wav", "import soundfile; soundfile.read(path, dtype='int16')"),
    "wav-24": ("a.wav", "import soundfile; soundfile.read(path, dtype='int32')"),
    "npy": ("a.npy", "import numpy; numpy.load(path)"),
    "npy-rows": ("a.npy", "import numpy; numpy.load(path).T.copy()"),
    "npz-deflate": ("a.npz", "import numpy; numpy.load(path)['data']"),
    "hdf5": ("a.h5", "import h5py; h5py.File(path)['data'][:]"),
    "hdf5-gzip": ("a.h5", "import h5py; h5py.File(path)['data'][:]"),
    "hdf5-scaled": ("a.h5", "import h5py; h5py.File(path)['data'][:] * 0.001"),
    "mat": ("a.mat", "import scipy.io; scipy.io.loadmat(path)['data'].copy(order='C')"),
    "tdms": ("a.tdms", "import nptdms; [one[:] for one in nptdms.TdmsFile.read(path)['run'].channels()]"),
    "tdms-segments": ("a.tdms", "import nptdms; [one[:] for one in nptdms.TdmsFile.read(path)['run'].channels()]"),
    "csv": ("a.csv", "import numpy; numpy.loadtxt(path, delimiter=',', skiprows=1)"),
    "tiff": ("a.tif", "import tifffile; tifffile.imread(path)"),
    "tiff-deflate": ("a.tif", "import tifffile; tifffile.imread(path)"),
    "folder": ("a", "import pathlib, tifffile; [tifffile.imread(one) for one in sorted(pathlib.Path(path).iterdir())]"),
}


def write_tdms(path, values, segment_frames):
    with TdmsWriter(path) as writer:
        for first in range(0, len(values), segment_frames):
            columns = values[first : first + segment_frames].T.copy()
            writer.write_segment([ChannelObject("run", f"ai{at}", one) for at, one in enumerate(columns)])


def write_csv(path, values):
    rows = np.column_stack([np.arange(len(values)) * 1e-6, values / 1000])
    np.savetxt(path, rows, "%.6e", ",", header="Time (s),CH1,CH2,CH3,CH4", comments="")


def write(name, path, values):
    images = values.view("u2").reshape(-1, *IMAGE)
    match name:
        case "raw" | "big-endian":
            values.tofile(path)
        case "sigmf":
            values.tofile(path)
            path.with_suffix(".sigmf-meta").write_text(json.dumps({"global": {"core:datatype": "ci16_le"}}))
        case "wav" | "wav-24":
            soundfile.write(path, values, 48_000, "PCM_16" if name == "wav" else "PCM_24")
        case "npy" | "npy-rows":
            np.save(path, values if name == "npy" else values.T.copy())
        case "npz-deflate":
            np.savez_compressed(path, data=values)
        case "hdf5" | "hdf5-gzip" | "hdf5-scaled":
            with h5py.File(path, "w") as file:
                options = {"compression": 1, "chunks": (1 << 15, CHANNELS)} if name == "hdf5-gzip" else {}
                data = file.create_dataset("data", data=values, **options)
                data.attrs["scale_factor"] = 0.001 if name == "hdf5-scaled" else 1
        case "mat":
            scipy.io.savemat(path, {"data": values})
        case "tdms" | "tdms-segments":
            write_tdms(path, values, 1 << 20 if name == "tdms" else 4096)
        case "csv":
            write_csv(path, values[: len(values) // TEXT_SHARE])
        case "tiff" | "tiff-deflate":
            options = {"compression": "zlib", "compressionargs": {"level": 1}} if name == "tiff-deflate" else {}
            tifffile.imwrite(path, images, photometric="minisblack", **options)
        case "folder":
            path.mkdir()
            for number, image in enumerate(images):
                tifffile.imwrite(path / f"shot_{number:05}.tif", image)


def read_all(options):
    with closing(open_source(settings(**options))) as source:
        form = source.info.format
        into = np.empty(READ_BYTES, np.uint8)
        step = form.frames_in(READ_BYTES)
        for frame in range(0, source.info.frames, step):
            source.read(frame, into[: form.nbytes(min(step, source.info.frames - frame))])


def cpu_s(act, *arguments):
    start_s = time.process_time()
    act(*arguments)
    return time.process_time() - start_s


def compare(name, path, size):
    program = FORMATS[name][1]
    options = {"source": path, "source_options": "byte-order=big" if name == "big-endian" else None}
    flags = [word for key, value in options.items() if value for word in (f"--{key.replace('_', '-')}", value)]
    ours = command("run", *flags, "--workload", "copy", "--rate", "max", "--batch", "auto")
    theirs = cost(call, sys.executable, "-c", f"path = {str(path)!r}; {program}")
    reader_s, library_s = in_turn(
        3, lambda: cpu_s(read_all, options), lambda: cpu_s(exec, program, {"path": str(path)})
    )
    nbytes = sum(one.stat().st_size for one in (path.iterdir() if path.is_dir() else [path]))
    return Row(
        f"{name}, {size} ({format_bytes(nbytes)})",
        f"{ours}; reader {format_ns(reader_s * 1e9)}",
        f"{theirs}; library {format_ns(library_s * 1e9)}",
        f"{ours.cpu_s / theirs.cpu_s:.1f}×; reader {reader_s / library_s:.2f}×",
        "",
        None,
    )


def measure(name, options):
    for size in [options.size] if options.size else FRAMES:
        values = np.random.default_rng(0).integers(0, 200, (FRAMES[size], CHANNELS), "i2")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, FORMATS[name][0])
            write(name, path, values)
            yield compare(name, path, size)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", choices=FRAMES)
    run_parts(parser, FORMATS, measure, lambda options: 600)

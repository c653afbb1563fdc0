"""Version 1 of the shared ring, and both writers as they were released with a4a8a1f."""

import gzip
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from qmon import ring
from qmon.sources.processes.shared_ring import RingReader
from tests.sources.programs import compile_c

FOLDER = Path(__file__).parents[1] / "fixtures" / "a4a8a1f"


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex}"


def test_the_python_writer_and_its_example(start, name, tmp_path):
    (tmp_path / "qmon").mkdir()
    (tmp_path / "qmon" / "__init__.py").touch()
    shutil.copy(FOLDER / "qmon_ring.py", tmp_path / "qmon" / "ring.py")
    session = start(source=f"shm:{name}", workload="copy", output=tmp_path / "out.bin")
    command = [sys.executable, FOLDER / "ring_writer.py", name, "--frames", "5"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    session.wait()
    frames = np.fromfile(tmp_path / "out.bin", np.uint16).reshape(5, 256, 256)
    assert frames[0, 128, 205] > 3000 and frames[:, 0, 0].max() < 110
    assert session.history.totals.ledger.lost == 0


def test_the_c_writer_and_its_example(start, name, tmp_path):
    program = compile_c(FOLDER / "ring_writer.c", tmp_path)  # which finds the header that lies beside it first
    session = start(source=f"shm:{name}", workload="copy", output=tmp_path / "out.bin")
    subprocess.run([program, name, "1000", "20"], check=True)
    session.wait()
    records = np.fromfile(tmp_path / "out.bin", np.int16).reshape(20, 32768).astype(float)
    assert np.abs(np.fft.rfft(records)[:, 1:]).argmax(1).tolist() == [32768 // 64 - 1] * 20


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the ring's file is not its memory")
def test_a_ring_with_five_records(settings, name):
    stored = gzip.decompress((FOLDER / "five.ring.gz").read_bytes())
    ring.path_of(name).write_bytes(stored)
    with closing(ring.RingFile(ring.path_of(name))) as writer:
        writer.lock(ring.WRITER_LOCK)
        source = RingReader(settings(source=f"shm:{name}"))
    with closing(source):
        assert (source.start(), source.slots, source.info.format.dtype) == (0, 8, "u16")
        [span] = source.take()
        assert (span.count, span.dropped, span.after_gap) == (5, 0, False)
        assert bytes(source.records[: 5 * 64]) == stored[65536 : 65536 + 5 * 64] != bytes(5 * 64)
        assert not source.losses

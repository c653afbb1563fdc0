"""The examples for scripts, under the real programs that they are for."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import zmq

from tests.stations import eventually

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples" / "scripts"
PATH = {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}


def installed(*names):
    return pytest.mark.skipif(not all(map(find_spec, names)), reason=f"needs {' and '.join(names)}")


def python(*arguments, **more):
    environment = os.environ | PATH | more
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False)


@installed("bluesky", "ophyd")
def test_a_bluesky_scan_gets_new_frames_at_each_position():
    done = python(EXAMPLES / "scan.py", OPHYD_CONTROL_LAYER="dummy")
    assert done.returncode == 0, done.stderr
    positions, first_frames, brightness = np.loadtxt(done.stdout.splitlines()).T
    assert positions.tolist() == [-1, -0.5, 0, 0.5, 1]
    assert (np.diff(first_frames) >= 5).all() and (brightness > 0).all()


NOTEBOOK = """
import json, sys, nbclient, nbformat
book = nbformat.read(sys.argv[1], 4)
interrupted = nbformat.v4.new_code_cell(sys.argv[2], metadata={"tags": ["raises-exception"]})
book.cells.insert(4, interrupted)
nbclient.execute(book)
outputs = [output for cell in book.cells for output in cell.get("outputs", ())]
print(json.dumps([one.get("ename") or one.get("data", {}).get("text/plain") for one in outputs]))
"""
INTERRUPTED = "import _thread, threading; threading.Timer(0.3, _thread.interrupt_main).start(); run.acquire(10_000)"


@installed("nbclient", "ipykernel")
def test_a_notebooks_run_goes_on_between_cells_and_after_an_interrupt(tmp_path):
    done = python("-c", NOTEBOOK, EXAMPLES / "camera.ipynb", INTERRUPTED, IPYTHONDIR=str(tmp_path))
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)[-3:] == ["KeyboardInterrupt", "(128, 128)", "'stopped'"]


def test_the_relay_publishes_results_until_the_run_ends(serve):
    station = serve(workload="spectrum", fft_size=64)
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        address = f"tcp://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}"
        socket.unbind(address)
        socket.subscribe(b"")
        socket.connect(address)
        with subprocess.Popen(
            [sys.executable, EXAMPLES / "relay.py", "bench", address], env=os.environ | PATH
        ) as relay:
            eventually(lambda: socket.poll(10))
            _, header, data = socket.recv_multipart()
            station.session.stop()
        assert relay.returncode == 0
    header = json.loads(header)
    spectra = np.frombuffer(data, header["dtype"]).reshape(header["shape"])
    assert spectra.shape == (len(header["record"]), 1, 33) and spectra.max() > 0

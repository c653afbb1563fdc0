"""Programs, command lines and scripts that were written for 8500914 still work."""

import json
import re
import socket
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
import typer

from qmon.cli import app
from qmon.client.views.opening import open_trace
from qmon.experiments.compare.compare import compare
from qmon.experiments.doctor.checks import judge
from qmon.experiments.job import Job
from qmon.experiments.tune.tune import Goal, tune
from qmon.model.doctor.measurements import Advertised, ProbeFailed
from qmon.model.messages import DeviceInfo, Measurement
from qmon.model.settings import find_option
from tests.released.fixtures import FOLDER, INTERFACE, missing_keys


def test_every_command_keeps_its_flags():
    app._register("")
    commands = typer.main.get_command(app.app).commands
    for name, flags in INTERFACE["flags"].items():
        assert set(flags.split()) <= {flag for one in commands[name].params for flag in one.opts + one.secondary_opts}


def test_every_option_keeps_its_default_and_its_choices(run):
    ran = run(records=1).history.setup.resolved
    defaults = replace(ran, records=None)
    for key, text in INTERFACE["defaults"].items():
        option = find_option(key)
        assert getattr(defaults, option.name) == (None if text is None else option.parse(text)), key
    for key, choices in INTERFACE["choices"].items():
        assert [find_option(key).parse(one) for one in choices.split()] == choices.split()


def test_a_run_that_loses_records_keeps_its_status_and_keys(qmon):
    done = qmon(
        "run", "--rate", "100", "--sample-rate", "1e4", "--record-size", "512B", "--fft-size", "64", "--buffers", "2",
        "--host-time", "30ms", "--records", "40", "--output", "out.bin", "--record", "out.qmon", "--json",
    )  # fmt: skip
    assert done.returncode == 3
    assert missing_keys("run", done.json) == {"notes.text", "notes.time_s"}  # only a window takes notes


def test_bad_input_keeps_its_status_and_devices_their_keys(qmon):
    done = qmon("run", "--queues", "0", "--json")
    assert (done.returncode, done.json["ended"]) == (2, "error") and "queues" in done.json["error"]
    assert not missing_keys("devices", qmon("devices", "--json").json)


def test_compare_and_tune_keep_their_keys(settings):
    sides = (settings(workload="copy", records=2, host_time=time) for time in ("5ms", "0"))
    assert not missing_keys("compare", compare(*sides, Job()).as_json())
    goal = Goal(locked=frozenset({"queues", "buffers", "batch", "layout"}))
    assert not missing_keys("tune", tune(settings(workload="copy"), goal, Job(), 1).as_json())


def test_doctor_keeps_its_checks_and_keys():
    advertised = Advertised(DeviceInfo(0, "Card", "GPU", "Maker", "1", 1, 1, 1), False, None, 1, 0, frozenset())
    failures = [ProbeFailed(kind, "No.") for kind in Measurement.__subclasses__() if kind is not Advertised]
    printed = judge([*failures, advertised], 1.0).as_json()
    assert set(INTERFACE["doctor_checks"].split()) <= set(printed["checks"])
    missing = missing_keys("doctor", printed | {"checks": {"*": list(printed["checks"].values())}})
    assert not {key for key in missing if ".bars." not in key}  # a probe that failed has no bars


def test_every_metric_keeps_its_name_and_type(start, until):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    session = start(workload="copy", buffers=512, metrics_port=port)
    until(session, lambda: session.history.totals.ledger.processed > 10)
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    assert INTERFACE["metrics"].items() <= dict(re.findall(r"# TYPE (\S+) (\S+)", text)).items()


@pytest.mark.parametrize("module", ["qmon.mock_card", FOLDER / "tone_card.py"])
def test_a_plug_in_delivers_its_tone(run, tmp_path, module):
    run(
        source=f"py:{module}:MockCard", source_options="sample_rate=1e5,tone_hz=1e3,fifo_s=100", workload="copy",
        record_size=512, records=20, output=tmp_path / "tone.bin",
    )  # fmt: skip
    tone = 16384 * np.sin(2 * np.pi * np.arange(20 * 256) / 100)
    assert np.allclose(np.fromfile(tmp_path / "tone.bin", np.int16), tone, atol=1)


def test_the_tracers_example_records_every_command(tmp_path):
    code = """
import runpy, sys, pyopencl as cl
from qmon.engine.opencl.pocl_wheel import name_the_processor
name_the_processor(cl.create_some_context(False).devices[0])
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""
    arguments = [FOLDER / "double_buffer.py", tmp_path / "a.qmon", "--records", "20", "--stall-at", "0.05"]
    printed = subprocess.check_output([sys.executable, "-c", code, *arguments], cwd=Path(__file__).parents[2])
    processed, lost = map(int, re.findall(rb"\d+", printed))
    with closing(open_trace(tmp_path / "a.qmon")) as recording:
        summary = recording.summary()
    assert lost and (summary["commands"], summary["records"]["dropped"]) == (3 * processed, lost)
    assert set(json.loads((FOLDER / "tracer.report.json").read_text())) <= set(summary)

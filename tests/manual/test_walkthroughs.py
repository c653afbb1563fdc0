"""The commands and the code of the README and the walk-throughs, taken from those pages and run."""

import csv
import re
import shlex
import socket
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import qmon
from qmon.ipc.spawn import own_command
from qmon.programs.watch.loaders import is_elevated
from qmon.station.link import local
from tests.conftest import SharedEngine
from tests.manual.reader import PAGES, README, ROOT, Reader, blocks, command_line, commands, settings_of
from tests.stations import BorrowedEngine, eventually
from tests.systems import posix_only

SMALL_CAMERA = {"sim:camera": "sim:camera --shape 64x64"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One folder for all pages, as a reader would use. The shared engine keeps the folder in which it started."""
    SharedEngine.close()
    yield tmp_path_factory.mktemp("manual")
    SharedEngine.close()


@pytest.fixture
def reader(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("qmon.station.station.start_engine", lambda kind: BorrowedEngine(SharedEngine.get()))
    reader = Reader()
    yield reader
    reader.close_window()


def skip(command):
    pass


def rows_of(name):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_every_walk_through_has_a_test():
    section = README.read_text(encoding="utf-8").partition("## Walk-throughs")[2].partition("\n## ")[0]
    followed = re.findall(r'follow\(\s*"(docs/\w+\.md)"', Path(__file__).read_text(encoding="utf-8"))
    assert sorted(followed) == sorted(re.findall(r"^- .*\((docs/.*)\)", section, flags=re.MULTILINE))


def test_the_readmes_commands_are_those_that_ci_and_the_first_walk_through_run():
    ((_, block),) = blocks(README.read_text(encoding="utf-8"))
    launch, test, _, first_run = commands(block)
    ci = (ROOT / ".ci" / "run").read_text(encoding="utf-8")
    assert f"{launch} setup" in ci
    assert test in ci
    assert f"\n{first_run} " in (ROOT / "docs" / "overrun.md").read_text(encoding="utf-8")


def test_overrun(reader):
    reader.follow("docs/overrun.md", {"--record overrun.qmon": "--record overrun.qmon --buffers 2 --duration 0.5"})
    assert reader.failures() == {"qmon gui": 3}
    assert {"overrun", "command"} <= {row["type"] for row in rows_of("overrun.csv")}
    assert "data:image" in Path("overrun.html").read_text(encoding="utf-8")
    assert Path("trends.png").read_bytes().startswith(b"\x89PNG")


def test_camera(reader):
    reader.follow("docs/camera.md", {"(100, 1, 1)": "(63, 1, 1)"})
    assert reader.failures() == {}
    with h5py.File("flashes.h5") as file:
        corner = file["arrays/image"][0, :50, :50]
    assert corner.mean() == pytest.approx(100, abs=2)


def test_radio(reader):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def send(command):
        reader.type(f"{command} --port {port} --seconds 0.6")
        with qmon.attach("window") as run:
            eventually(lambda: run.summary()["losses"]["upstream"] == 50)
            assert run.status().state == "DATA LOST"

    shorter = {"127.0.0.1:5000": f"127.0.0.1:{port}", "--output burst.h5": "--output burst.h5 --rate max"}
    reader.follow("docs/radio.md", shorter, {"python examples/udp_sender.py --seconds 30 --skip 50": send})
    assert reader.failures() == {}


def test_pulses(reader):
    reader.follow("docs/pulses.md")
    assert reader.failures() == {}
    shots = rows_of("heights.csv")
    assert len(shots) == 2000
    centres, counts = np.loadtxt("spectrum.csv", delimiter=",", skiprows=1, unpack=True)
    assert counts.sum() == sum(row["accepted"] == "1" for row in shots)
    assert centres[128:][counts[128:].argmax()] == pytest.approx(3000, abs=150)


@posix_only("nohup")
def test_overnight(reader, tmp_path, monkeypatch):
    (tmp_path / "qmon").write_text(f'#!/bin/sh\nexec {shlex.join(own_command())} "$@"\n')
    (tmp_path / "qmon").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))

    def list_once_started(command):
        eventually(Path("night-0001.h5").exists)
        reader.type(command)

    def await_the_alarm(command):
        eventually(lambda: Path("alarms.log").exists() and "overrun" in Path("alarms.log").read_text())

    instead = {"qmon list": list_once_started, "sleep 6": await_the_alarm, "sleep 3": skip}
    # Each of these takes seconds, and another walk-through runs it on its own recording.
    instead |= {"qmon report night.qmon --html night.html": skip, "qmon open night.qmon": skip}
    try:
        reader.follow("docs/overnight.md", {"buffers = 32": "buffers = 4"}, instead)
    finally:
        if "night" in local.names():
            reader.type("qmon stop night")
    assert reader.background.wait() == 3
    assert reader.failures() == {"qmon stop": 3}
    assert "night" in reader.output_of("qmon list")
    assert " overrun " in reader.output_of("cat")
    assert "That overrun was the alarm test." in " ".join(reader.output_of("qmon report").split())


def test_scripts(reader):
    names = reader.follow("docs/scripts.md", {"256, 256": "136, 136", "+ 300": "+ 30"})
    assert len(names["signal"]) == 10
    with h5py.File("frames.h5") as file:
        assert len(file["record"]) == 50


def test_numpy(reader):
    reader.follow("docs/numpy.md", SMALL_CAMERA | {"--rate 20 --records": "--rate max --records"})
    assert reader.failures() == {}
    assert [float(row["centre"]) for row in rows_of("centres.csv")] == pytest.approx([32] * 20, abs=8)


def test_kernels(reader):
    reader.follow("docs/kernels.md", SMALL_CAMERA)
    assert reader.failures() == {}
    with h5py.File("bright.h5") as file:
        assert np.array_equal(file["results"], np.maximum(file["input"][:] - 1000.0, 0))


@pytest.mark.skipif(is_elevated(), reason="OpenCL ignores the layer in an administrator's terminal")
def test_watch(reader):
    example = "python examples/watch/row_by_row.py"
    shorter = {example: f"{example} --seconds 0.4", "qmon watch -- python": "qmon watch --no-window -- python"}
    reader.follow("docs/watch.md", shorter)
    assert reader.failures() == {}
    assert "row_by_row.py" in reader.output_of("qmon watch --no-window --record before")
    assert "times as fast" in reader.output_of("qmon compare")


@pytest.mark.parametrize(("page", "workload"), [("workloads", "hold.toml"), ("stages", "spots.toml")])
def test_the_workloads_of_the_reference(reader, page, workload):
    reader.follow(f"docs/reference/{page}.md")
    reader.type(f"qmon run --source sim:camera --shape 64x64 --workload {workload} --rate max --records 2")
    assert reader.failures() == {}


def test_every_command_of_the_manual_has_options_that_exist(tmp_path, monkeypatch):
    """This includes those that need an instrument."""
    monkeypatch.chdir(tmp_path)
    Path("lab.toml").touch()
    found = []
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        found += re.findall(r"`(qmon --source [^`]+)`", text)
        found += [command for language, block in blocks(text) if language == "sh" for command in commands(block)]
    ours = [match[1] for command in found if (match := re.match(r"(?:.* \| )?qmon (.*?)(?: &)?$", command))]
    assert len(ours) > 50
    for arguments in map(shlex.split, ours):
        if arguments[0].startswith("--"):
            settings_of(arguments)
        else:
            command_line().commands[arguments[0]].make_context("qmon", arguments[1:])

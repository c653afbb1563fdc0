"""A note or a file's name with a byte that is not UTF-8 reaches every format."""

import json
import socket
from contextlib import closing
from urllib.request import ProxyHandler, build_opener
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
import soundfile
from PySide6.QtWidgets import QLabel

from qmon.client.export.page import write_page
from qmon.client.export.rows import export_rows
from qmon.client.views.opening import open_trace
from qmon.gui.export import widget_picture
from qmon.gui.parts.theme import load_theme
from qmon.station.link import local
from qmon.storage.settings_file import load_settings, save_settings
from tests.systems import linux_only

pytestmark = linux_only("other systems keep names as Unicode")

NAME = "caf\udce9"  # in Latin-1
WORKLOAD = """
version = 1
program = "step.cl"
stages = [
    { name = "upload", upload = "input" },
    { name = "step", kernel = "advance", args = ["input"], global_size = "batch * record_bytes" },
    { name = "download", download = "input" },
]
[buffers]
input = "batch * record_bytes"
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / NAME).mkdir()
    return tmp_path / NAME


def test_a_run_among_such_files_is_saved_recorded_and_exported(run, folder):
    samples = np.arange(2048, dtype=np.int16)
    soundfile.write(bytes(folder / f"{NAME}.wav"), samples, 8000)
    source, output, path = (folder / f"{NAME}.{suffix}" for suffix in ("wav", "h5", "qmon"))
    run(source=source, workload="copy", record_size=512, rate="max", output=output, record=path)
    with h5py.File(output) as results:
        assert json.loads(results.attrs["settings"])["source"] == str(source)
        assert results["results"][:].tobytes() == samples.tobytes()

    with closing(open_trace(path)) as recording:
        recording.note(NAME)
        summary = recording.summary()
        assert recording.history.setup.settings.source == str(source)
        assert [note["text"] for note in summary["notes"]] == [NAME]
        export_rows(recording, folder / "rows.csv")
        export_rows(recording, folder / "trace.json")
    write_page(folder / "page.html", path, recording.history, summary)
    for name in ("rows.csv", "trace.json", "page.html"):
        assert "caf?" in (folder / name).read_text("utf-8")


def test_such_a_workload_finds_its_header_and_is_named_in_the_metrics(start, until, folder):
    (folder / f"{NAME}.toml").write_text(WORKLOAD)
    (folder / "step.h").write_text("#define STEP 1\n")
    (folder / "step.cl").write_text(
        '#include "step.h"\nkernel void advance(global uchar *bytes) { bytes[get_global_id(0)] += STEP; }\n'
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    session = start(workload=folder / f"{NAME}.toml", record_size=64, buffers=512, metrics_port=port)
    until(session, lambda: session.history.totals.ledger.processed)
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as answer:
        assert 'workload="caf?' in answer.read().decode()


def test_a_settings_file_keeps_such_names(settings, folder, tmp_path):
    chosen = settings(source=folder / "100%25.bin", table=f"dark={folder / 'dark.npy'}")
    save_settings(chosen, tmp_path / "lab.toml")
    loaded = load_settings(tmp_path / "lab.toml")
    assert (loaded.source, loaded.table) == (chosen.source, chosen.table)


def test_stations_are_found_in_such_a_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("QMON_STATIONS", str(tmp_path_factory.mktemp("s") / NAME))
    with closing(local.Listener("bench")):
        local.connect("bench").close()
        assert local.names() == ["bench"]


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_a_picture_is_saved_under_such_a_name(qtbot, folder, suffix, start):
    qtbot.addWidget(label := QLabel(NAME))
    path = folder / f"{NAME}.{suffix}"
    widget_picture(label, [NAME], load_theme("dark")).save(path)
    assert path.read_bytes().startswith(start) and list(folder.iterdir()) == [path]
    if suffix == "svg":
        assert "caf" in "".join(ElementTree.fromstring(path.read_bytes()).itertext())

"""What users stored with a4a8a1f opens whole, and its scripts find the same flags, keys and metrics."""

import csv
import gzip
import itertools
import json
import re
import socket
import sys
import time
from contextlib import closing
from http.client import HTTPConnection

import h5py
import numpy as np
import pytest
import typer

from qmon.cli import app
from qmon.cli.output import print_summary
from qmon.client.export.rows import export_rows
from qmon.client.views.opening import open_trace
from tests.released import fixtures
from tests.released.fixtures import key_paths
from tests.released.test_files import known_part
from tests.stations import eventually
from tests.systems import posix_only

FOLDER = fixtures.FOLDER.with_name("a4a8a1f")
INTERFACE = json.loads((FOLDER / "interface.json").read_text())


@pytest.fixture
def night():
    with closing(open_trace(FOLDER / "night.qmon")) as recording:
        yield recording


@pytest.fixture
def in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def unzipped(name, folder):
    path = folder / name
    path.write_bytes(gzip.decompress((FOLDER / f"{name}.gz").read_bytes()))
    return path


def printed(summary, capsys, as_json):
    print_summary(summary, as_json)
    return capsys.readouterr().out


def text_rows(report):
    """Each row on one line, without the spaces that align it."""
    return [" ".join(row.split()) for row in re.split(r"\n(?=\S)", report)]


@posix_only("sets the time zone")
def test_the_recording_gives_the_same_json(in_utc, night, capsys):
    old = json.loads((FOLDER / "night.report.json").read_text("utf-8"))
    new = json.loads(printed(night.summary(), capsys, as_json=True))
    del old["settings"]["on-alarm"]  # a command can hold a secret, so reports leave it out
    assert known_part(new, old) == old


@posix_only("sets the time zone")
def test_the_recording_gives_every_row_of_its_report(in_utc, night, capsys):
    old = text_rows((FOLDER / "night.report.txt").read_text("utf-8"))
    new = text_rows(printed(night.summary(), capsys, as_json=False))
    assert len(old) == 32 and [row for row in old if row not in new] == []


def test_the_recording_exports_the_same_rows(night, tmp_path):
    export_rows(night, tmp_path / "new.csv")
    old, new = (
        list(csv.DictReader(path.read_text("utf-8").splitlines()))
        for path in (unzipped("night.csv", tmp_path), tmp_path / "new.csv")
    )
    assert len(old) > 1316 and known_part(new, old) == old


def test_the_results_play(run, tmp_path):
    path = unzipped("night.h5", tmp_path)
    run(source=path, source_options="dataset=results", workload="copy", rate="max", output=tmp_path / "copy.bin")
    with h5py.File(path) as old:
        assert np.array_equal(np.fromfile(tmp_path / "copy.bin", "<f4"), old["results"][:].ravel())


def test_the_workload_with_a_table_gives_the_stored_values(run, tmp_path):
    count = 40  # the records before the first lost packet
    frames = np.arange(count)[:, None, None] + np.arange(32).reshape(4, 8)
    np.save(tmp_path / "frames.npy", frames.astype(np.uint16))
    options = {"workload": FOLDER / "gain.toml", "table": f"dark={FOLDER / 'dark.npy'}", "rate": "max"}
    run(source=tmp_path / "frames.npy", **options, output=tmp_path / "new.h5")
    with h5py.File(unzipped("night.h5", tmp_path)) as old, h5py.File(tmp_path / "new.h5") as new:
        for name in ("results", "arrays/image", "arrays/sums"):
            np.testing.assert_allclose(new[name], old[name][:count], rtol=1e-5, atol=1e-5, strict=True, err_msg=name)


def test_every_stage_gives_the_stored_values(run, tmp_path):
    options = {"source": "sim:camera", "shape": "2x40", "records": 6, "rate": "max"}
    run(workload=FOLDER / "every_stage.toml", **options, output=tmp_path / "new.h5")
    with h5py.File(unzipped("every_stage.h5", tmp_path)) as old, h5py.File(tmp_path / "new.h5") as new:
        assert set(old.attrs) <= set(new.attrs) and set(old) <= set(new) and len(old["arrays"]) == 14
        for name, stored in old["arrays"].items():
            made = new["arrays"][name]
            limit = 1e-5 * np.abs(stored).max()
            np.testing.assert_allclose(made, stored, rtol=1e-4, atol=limit, strict=True, err_msg=name)
            assert made.attrs.get("unit") == stored.attrs.get("unit")
            axes = json.loads(stored.attrs["axes"])
            assert known_part(json.loads(made.attrs["axes"]), axes) == axes


def test_every_command_keeps_its_flags():
    app._register("")
    commands = typer.main.get_command(app.app).commands
    for name, flags in INTERFACE["flags"].items():
        assert set(flags.split()) <= {flag for one in commands[name].params for flag in one.opts + one.secondary_opts}


def test_a_station_keeps_its_keys_and_metrics(serve, qmon, night, capsys):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with socket.socket(type=socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        address = free.getsockname()
    station = serve(
        source=f"udp://127.0.0.1:{address[1]}", header="seq", record_size=64, sample_rate=3200, metrics_port=port
    )
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        numbers = itertools.count()

        def has_processed_some():
            sender.sendto(next(numbers).to_bytes(8, "little") + bytes(64), address)
            return station.session.history.totals.ledger.processed > 10

        eventually(has_processed_some)
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        metrics = dict(re.findall(r"# TYPE (\S+) (\S+)", connection.getresponse().read().decode()))
    reported = key_paths(json.loads(printed(night.summary(), capsys, as_json=True)))
    status = key_paths(qmon("status", "bench", "--json").json)
    old = {command: set(keys.split()) for command, keys in INTERFACE["json"].items()}

    unmeasured = set() if sys.platform == "linux" else {("qmon_packets_socket_dropped_total", "counter")}
    assert INTERFACE["metrics"].items() - metrics.items() == unmeasured
    assert old["run"] <= reported
    assert {key for key in old["status"] if "." not in key} <= status  # the nested keys are those of a report
    assert old["list"] <= key_paths(qmon("list", "--json").json)

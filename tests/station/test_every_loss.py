"""Every kind of loss reaches every surface. The tests of each source and sink show that real losses are counted."""

import json
import shutil
import socket
import subprocess
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection

import h5py
import pytest
from prometheus_client.parser import text_string_to_metric_families

from qmon.analysis.summary import LOST_DATA, exit_status
from qmon.analysis.summary_text import summary_rows
from qmon.client.views.opening import open_trace
from qmon.engine import run
from qmon.model.counts import PacketCounts
from qmon.model.files import RESOURCES
from qmon.model.losses import LOSS_KINDS, Place
from qmon.results.sink import Sink
from qmon.station.engines import ThreadEngine
from qmon.station.link import protocol
from qmon.station.station import Station
from tests.station.test_alarms import append_to
from tests.stations import BorrowedEngine, eventually

LOST = 7


def with_loss(totals, name):
    if name in ("dropped", "overwritten", "aborted"):
        ledger = replace(totals.ledger, produced=totals.ledger.produced + LOST, **{name: LOST})
        return replace(totals, ledger=ledger)
    if name in ("socket_dropped", "unplaced"):
        return replace(totals, packets=PacketCounts(**{name: LOST}))
    if name in ("holed", "unwritten", "unsaved"):
        return replace(totals, **{name: LOST})
    if name == "upstream":
        return replace(totals, lost_upstream=LOST)
    return totals.with_losses({name: LOST})


@pytest.fixture(scope="module")
def engine():
    with closing(ThreadEngine()) as engine:
        yield BorrowedEngine(engine)


@pytest.fixture
def plant(monkeypatch):
    """Makes the engine count a loss, as a source or a sink would."""

    def plant(name):
        class Losing(Sink):
            def put(self, result):
                pass

            def add_to(self, report):
                return replace(report, totals=with_loss(report.totals, name))

        class Reporter(run.Reporter):
            def __init__(self, producer, scheduler, sinks, *rest):
                super().__init__(producer, scheduler, [*sinks, Losing()], *rest)

        monkeypatch.setattr(run, "Reporter", Reporter)

    return plant


def obey(station, command):
    answers = []
    station.obey(command, answers.append)
    eventually(lambda: answers, station)
    station.session.take_told()
    assert answers[0].error is None


def finish(station):
    eventually(lambda: not (station.session.running or station.state(0, False).saving), station)


def scrape(port):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return [sample for family in families for sample in family.samples]


def fires_a_rule(samples, folder):
    """Whether the shipped rules fire for these counters, which were 0 until a minute ago."""
    series = []
    for sample in samples:
        if sample.name.endswith("_total"):
            labels = ",".join(f'{name}="{value}"' for name, value in sample.labels.items())
            series.append({"series": f"{sample.name}{{{labels}}}", "values": f"0x9 {sample.value:.0f}"})
    firing = 'count(ALERTS{alertstate="firing",severity="critical"})'
    case = {"expr": firing, "eval_time": "10m", "exp_samples": [{"labels": "{}", "value": 1}]}
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": [case]}]
    rules = str(RESOURCES / "prometheus" / "qmon-alerts.yml")
    (folder / "cases.yml").write_text(json.dumps({"rule_files": [rules], "tests": tests}))
    return subprocess.run(["promtool", "test", "rules", folder / "cases.yml"], capture_output=True).returncode == 0


@pytest.mark.parametrize("kind", LOSS_KINDS, ids=lambda kind: kind.name)
def test_a_loss_reaches_every_surface(kind, engine, plant, settings, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    alarm = append_to(tmp_path / "alarms", "QMON_EVENT", "QMON_MESSAGE")
    plain = settings(workload="copy", record_size=64, rate="max", records=3, on_alarm=alarm)
    first = replace(plain, output=str(tmp_path / "a.h5"), record=str(tmp_path / "a.qmon"), metrics_port=port)
    counts = {one.name: LOST if one is kind else 0 for one in LOSS_KINDS}
    sentence = kind.describe(LOST, "packet")
    plant(kind.name)
    with closing(Station(first, "bench", False, engine)) as station:
        finish(station)
        status = station.glance().status
        assert status.state == ("OVERRUN" if kind.place == Place.RING else "DATA LOST")
        assert (f"{LOST} records lost" if kind.place == Place.RING else sentence) in status.reason

        summary = json.loads(json.dumps(station.session.summary()))
        assert summary["losses"] == counts and exit_status(summary) == LOST_DATA
        rows = summary_rows(summary)
        assert any(
            f"{LOST} " in text for label, text in rows if label in (kind.label, "Records", "Lost upstream", "Packets")
        )

        with closing(open_trace(tmp_path / "a.qmon")) as recording:
            assert recording.summary()["losses"] == counts and summary_rows(recording.summary()) == rows
        with h5py.File(tmp_path / "a.h5") as file:
            planted = {name: count for name, count in counts.items() if name != "unwritten"}  # the file counts that
            assert {name: file.attrs[f"lost_{name}"] for name in planted} == planted
            assert "lost_unwritten" in file.attrs

        event, message = (tmp_path / "alarms").read_text().split(" ", 1)
        assert event == ("failure" if kind.name == "aborted" else kind.place) and f"{LOST} " in message

        samples = scrape(port)
        assert {one.labels["kind"]: one.value for one in samples if one.name == "qmon_losses_total"} == counts
        if shutil.which("promtool"):
            assert fires_a_rule(samples, tmp_path)

        obey(station, protocol.StartRun(plain))
        finish(station)
        assert f"An earlier run lost data. {sentence}" in station.session.summary()["notices"]

        obey(station, protocol.Acknowledge())
        assert station.glance().status.state == "STOPPED" and station.session.summary()["losses"] == counts
        obey(station, protocol.StartRun(plain))
        finish(station)
        assert not any("earlier run" in text for text in station.session.summary()["notices"])

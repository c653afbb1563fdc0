import json
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from qmon.model.counts import Ledger
from qmon.model.endings import Ending
from qmon.model.errors import Failure
from qmon.model.files import RESOURCES
from qmon.model.messages import Finished, Report, Started, Totals
from qmon.station.metrics import Metrics

RULES = RESOURCES / "prometheus" / "qmon-alerts.yml"


def get(port, path):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}") as reply:
        return reply.read().decode()


def scrape(port):
    return {
        sample.name: sample.labels if sample.name == "qmon_info" else sample.value
        for family in text_string_to_metric_families(get(port, "/metrics"))
        for sample in family.samples
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def report(time_s, used, earlier=None, **counts):
    before = earlier.totals if earlier else Totals()
    totals = Totals(Ledger(**counts), before.latency_ns.copy(), before.deadline_used.copy())
    totals.deadline_used.add(np.array([used]), np.array([100]))
    totals.latency_ns.add(np.array([used * 1e7]), np.array([100]))
    return Report(time_ns=time_s * 10**9, totals=totals)


@pytest.fixture
def metrics():
    with closing(Metrics("127.0.0.1", 0, clock=lambda: 5.0)) as metrics:
        yield metrics


def test_nothing_is_invented_before_the_first_report(metrics):
    seen = scrape(metrics.port)
    assert set(seen.values()) == {0}
    assert not {"qmon_headroom_ratio", "qmon_lost_upstream_total", "qmon_records_per_second"} & set(seen)


def test_gauges_forget_an_old_spell_and_counters_do_not(metrics):
    metrics.update(last := report(1, 0.9, produced=105, processed=100, dropped=5))
    assert scrape(metrics.port)["qmon_headroom_ratio"] == pytest.approx(0.1, abs=0.02)
    for second in range(2, 30):
        metrics.update(last := report(second, 0.2, last, produced=100 * second + 5, processed=100 * second, dropped=5))
    seen = scrape(metrics.port)
    assert seen["qmon_headroom_ratio"] == pytest.approx(0.8, abs=0.01)
    assert seen["qmon_latency_p99_seconds"] == pytest.approx(0.002, rel=0.02)
    assert (seen["qmon_records_per_second"], seen["qmon_records_lost_total"]) == (100, 5)


def test_a_failure_aborts_what_was_in_flight(metrics):
    metrics.update(last := report(1, 0.5, produced=2**33 + 3, processed=2**33, in_flight=3))
    metrics.update(Finished(Ending.ERROR, Failure("The engine died.")))
    seen = scrape(metrics.port)
    assert (seen["qmon_failed"], seen["qmon_records_aborted_total"], seen["qmon_records_in_flight"]) == (1, 3, 0)
    assert seen["qmon_records_produced_total"] == 2**33 + 3
    assert "qmon_headroom_ratio" not in seen
    assert last.totals.ledger.in_flight == 3


def test_names_stay_text(metrics, run):
    setup, name = run(records=1, workload="copy").history.setup, 'a"} 1\nqmon_failed 1\\'
    metrics.update(Started(replace(setup, device=replace(setup.device, name=name)), 0))
    seen = scrape(metrics.port)
    assert (seen["qmon_info"]["device"], seen["qmon_failed"], seen["qmon_running"]) == (name, 0, 1)


def test_a_taken_port_is_refused_and_a_closed_one_is_free(metrics):
    with pytest.raises(Failure, match="metrics-port"):
        Metrics("127.0.0.1", metrics.port)
    port = free_port()
    for _ in range(2):
        with closing(Metrics("127.0.0.1", port)):
            assert scrape(port)["qmon_running"] == 0


def test_a_live_run_is_served(start, until):
    session = start(workload="copy", buffers=1, rate=200, metrics_port=(port := free_port()))
    until(session, lambda: session.history.totals.ledger.dropped)
    seen = scrape(port)
    assert seen["qmon_records_dropped_total"] >= session.history.totals.ledger.dropped
    parts = ("processed_total", "lost_total", "in_flight")
    assert seen["qmon_records_produced_total"] == sum(seen[f"qmon_records_{part}"] for part in parts)


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_each_rule_fires_for_its_cause_alone(tmp_path):
    # Each goes between the quotes after `__name__=`.
    ring, upstream, results = (f'qmon_losses_total",place="{place}' for place in ("ring", "upstream", "results"))
    failures = "qmon_failures_total"
    healthy = {
        "up": "1x20", "qmon_running": "1x20", "qmon_records_processed_total": "0+100x20",
        "qmon_headroom_ratio": "0.9x20", ring: "0x20", upstream: "0x20", results: "0x20", failures: "0x20",
    }  # fmt: skip
    cases = [
        (None, {}),
        (None, {ring: "0 7x19"}),  # long ago
        ("QmonRecordsLost", {ring: "0x18 1 1"}),
        ("QmonRecordsLost", {ring: "_x18 4 4 4"}),
        ("QmonLostUpstream", {upstream: "0x18 1 1"}),
        ("QmonResultsLost", {results: "0x18 1 1"}),
        ("QmonFailure", {failures: "0x18 1 1"}),
        ("QmonLowHeadroom", {"qmon_headroom_ratio": "0.1x20"}),
        ("QmonNoRecords", {"qmon_records_processed_total": "100x20"}),
        ("QmonDown", {"up": "0x20"}),
        ("QmonDown", {"qmon_running": "0x20"}),
    ]
    tests = [
        {
            "interval": "1m",
            "input_series": [
                {"series": f'{{job="qmon",instance="a",__name__="{name}"}}', "values": values}
                for name, values in (healthy | changes).items()
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "20m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
                }
            ],
        }
        for alert, changes in cases
    ]
    (tmp_path / "cases.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    done = subprocess.run(["promtool", "test", "rules", tmp_path / "cases.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(not (shutil.which("prometheus") and shutil.which("promtool")), reason="Prometheus is not installed")
def test_prometheus_raises_the_alarm_for_a_real_overrun(start, until, tmp_path):
    station, port = free_port(), free_port()
    session = start(workload="copy", buffers=1, rate=50, metrics_port=station)
    until(session, lambda: session.history.totals.ledger.dropped)
    lint = subprocess.run(
        ["promtool", "check", "metrics"], input=get(station, "/metrics"), capture_output=True, text=True
    )
    assert lint.returncode == 0, lint.stdout + lint.stderr
    config = {
        "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "qmon", "static_configs": [{"targets": [f"127.0.0.1:{station}"]}]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    command = ["prometheus", f"--config.file={tmp_path / 'prometheus.yml'}", f"--storage.tsdb.path={tmp_path / 'data'}"]
    firing, end_s = [], time.monotonic() + 90
    with subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"], stderr=subprocess.DEVNULL) as server:
        try:
            while not firing and server.poll() is None and time.monotonic() < end_s:
                session.pump()
                time.sleep(0.1)
                with suppress(OSError):  # it is still starting
                    alerts = json.loads(get(port, "/api/v1/alerts"))["data"]["alerts"]
                    firing = [one["labels"]["alertname"] for one in alerts if one["state"] == "firing"]
        finally:
            server.kill()
    assert firing == ["QmonRecordsLost"]

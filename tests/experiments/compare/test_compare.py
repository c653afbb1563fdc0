import socket
from contextlib import closing
from dataclasses import replace

import pytest

from qmon.experiments.compare.compare import compare
from qmon.experiments.job import Cancelled, Job
from qmon.experiments.trials import Bench, Trial, as_seen, for_trials
from qmon.model.settings import MAX_RATE


def test_trials_alternate_and_bytes_are_compared(monkeypatch, run, settings):
    history, order = run(records=1, workload="copy").history, []

    def pretend(self, tried):
        order.append("A" if tried.record_size == 1024 else "B")
        assert tried.rate == MAX_RATE
        setup = replace(history.setup, settings=tried, record_bytes=tried.record_size or 65536)
        return Trial(setup, history, length_s=1, records=1000 if order[-1] == "A" else 500)

    monkeypatch.setattr(Bench, "run", pretend)
    result = compare(settings(record_size=1024), settings(record_size=4096), Job())
    assert "".join(order) == "AB" + "ABBA" * 4
    assert (result.verdict, result.ratio, result.records_per_s) == ("b", pytest.approx(2), (1000, 500))
    assert "2.00 times as many bytes" in result.sentence


def test_the_timelines_come_from_a_pair_that_agrees_with_the_verdict(monkeypatch, run, settings):
    setup = run(records=1, workload="copy").history.setup
    b_rates = iter([2000, 500, 1900, 2100, 3000, 2000, 1800, 2200, 1950, 2050, 1700, 2300, 2400, 1600, 2500, 1850, 700])

    def pretend(self, tried):
        records = 1000 if tried.queues == 1 else next(b_rates)
        return Trial(setup, f"a trial of {records}", length_s=1, records=records)

    monkeypatch.setattr(Bench, "run", pretend)
    result = compare(settings(queues=1), settings(queues=2), Job())
    assert (result.verdict, result.trials[-1]) == ("b", (1000, 700))
    a_per_s, b_per_s = result.trials[result.typical_pair]
    assert b_per_s / a_per_s == pytest.approx(result.ratio, rel=0.03)
    assert result.histories == ("a trial of 1000", f"a trial of {b_per_s:.0f}")


def test_of_pairs_with_the_same_ratio_the_one_nearest_the_medians_is_shown(monkeypatch, run, settings):
    setup = run(records=1, workload="copy").history.setup
    rates = {queues: iter([500, 100, 200, 900, 800, 300, 500, 700, 500]) for queues in (1, 2)}

    def pretend(self, tried):
        return Trial(setup, None, length_s=1, records=tried.queues * next(rates[tried.queues]))

    monkeypatch.setattr(Bench, "run", pretend)
    result = compare(settings(queues=1), settings(queues=2), Job())
    assert result.trials[result.typical_pair] == (500, 1000)


def test_trials_touch_no_instrument_file_or_port(settings, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        asked = settings(
            source="cmd:this-must-not-run", dtype="cu8", sample_rate="2M", workload="copy", records=4, rate="max",
            output=tmp_path / "out.bin", record=tmp_path / "run.qmon", trigger="overrun", trigger_folder=tmp_path,
            metrics_port=taken.getsockname()[1],
        )  # fmt: skip
        safe, notices = for_trials(asked)
        with closing(Bench(Job())) as bench:
            trial = bench.run(safe)
    source = trial.setup.source
    assert (trial.records, source.kind, source.format.dtype, source.sample_rate) == (4, "SIMULATED", "cu8", 2e6)
    assert "simulator in place of cmd:this-must-not-run" in notices[0]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "used"),
    [("-", "sim"), ("udp://127.0.0.1:1", "sim"), ("py:a:b", "sim"), ("sim:peer", "sim:peer"), ("a.wav", "a.wav")],
)
def test_only_live_sources_are_replaced(settings, source, used):
    assert for_trials(settings(source=source))[0].source == used


def test_the_simulator_can_imitate_what_a_live_source_showed(run, settings):
    history = run(records=1, workload="copy", dtype="cf32", channels=2, rate=250).history
    seen = as_seen(history, settings(source="py:card:Card"))
    assert (seen.dtype, seen.channels, seen.rate) == ("cf32", 2, 250)


def test_cancelling_ends_a_long_trial_and_its_engine(settings):
    asked = iter([False] * 5)
    with pytest.raises(Cancelled):
        compare(settings(), settings(), Job(cancelled=lambda: next(asked, True)), trial_s=600)


def test_the_command_finds_planted_host_work(qmon):
    options = ("--workload", "copy", "--record-size", "4KiB", "--records", 2)
    done = qmon("compare", *options, "--a", "host-time=50ms,queues=1", "--b", "", "--json")
    result = done.json
    assert done.returncode == 0
    assert result["verdict"] in ("b", "inconclusive")  # a loaded machine can widen the interval
    assert result["interval"][0] <= result["ratio"] <= result["interval"][1]
    assert max(result["a"]["trials_records_per_s"]) <= 20
    assert (result["a"]["settings"]["queues"], result["b"]["settings"]["queues"]) == (1, 2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "nothing to compare"),
        (["--b", "quues=2"], "Did you mean queues"),
        (["--a", "queues"], "NAME=VALUE"),
        (["--a", "queues=1", "--smallest", "5"], "smallest"),
    ],
)
def test_bad_sides_are_named(qmon, arguments, words):
    done = qmon("compare", *arguments)
    assert done.returncode == 2
    assert words in done.stderr

from dataclasses import replace

import pytest

from qmon.analysis.advice.analyst import predictor_for, window
from qmon.analysis.events import describe_event
from qmon.analysis.summary import summarise
from qmon.analysis.summary_text import in_words
from qmon.model.messages import Report, Started
from tests.analysis.constructed import Rig, Run, kernel, replay


def untimed(run):
    """The same run as the engine reports it from a driver with unusable timestamps: without command rows."""

    def strip(message):
        if isinstance(message, Started):
            return replace(message, setup=replace(message.setup, timed=False))
        return replace(message, commands=message.commands[:0]) if isinstance(message, Report) else message

    return replay(map(strip, run.messages))


def test_an_untimed_overload_is_counted_and_blamed_on_nothing():
    run = Run(kernel(15_000), rate=100, queues=1)
    history, analyst = untimed(run)
    summary, timed = summarise(history, analyst.overall), summarise(run.history, run.analyst.overall)
    assert (summary["device_timed"], timed["device_timed"]) == (False, True)
    assert (summary["bottleneck"], summary["overlap"], summary["advice"]) == (None, None, [])
    assert all(summary[key] == timed[key] for key in ("records", "latency_s", "headroom"))
    assert "cannot be trusted" in dict(in_words(summary))["Device times"]
    assert "Device times" not in dict(in_words(timed))
    assert "cannot be trusted" in analyst.current.outlook
    assert describe_event(history.episodes.all[0]).line == f"Overrun: {run.lost} records lost (cause unknown)"
    assert predictor_for(history, window(history)) is None


@pytest.mark.parametrize(
    ("rig", "options", "cause"), [(Rig(stalls=[(500_000, 300_000)]), {}, "stall"), (Rig(), {"host_time": 0.02}, "host")]
)
def test_the_hosts_own_delays_are_still_named_without_a_prediction(rig, options, cause):
    _, analyst = untimed(Run(rig, rate=100, buffers=8, **options))
    (advice,) = analyst.overall.advice
    assert (advice.cause, advice.bottleneck, advice.gain, advice.predicted_records_per_s) == (cause, "host", "", None)


@pytest.mark.parametrize("rate", [100, "max"])
def test_an_untimed_run_without_losses_has_no_advice_and_no_bottleneck(rate):
    history, analyst = untimed(Run(rate=rate, duration=1.1))
    summary = summarise(history, analyst.overall)
    assert (summary["bottleneck"], summary["advice"], summary["device_timed"]) == (None, [], False)

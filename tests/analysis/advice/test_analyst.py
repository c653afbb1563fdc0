import json
import random
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.advice.analyst import predictor_for, window
from qmon.analysis.summary import summarise
from qmon.model.endings import Ending
from qmon.model.errors import Failure
from qmon.model.messages import Changed, ExternalTraceInfo, Finished, Report
from qmon.model.trace import NONE
from tests.analysis.constructed import STAGES, UPLOAD, Rig, Run, command, kernel, piece, replay

BOTTLENECKS = {"none", "source", "upload", "kernel", "download", "host", "allocation", "ring", "output"}


def promised_buffers(episode):
    return int(re.search(r"(\d+) buffers would have prevented this loss", episode.explanation)[1])


@pytest.mark.parametrize("options", [{"rate": 500}, {"rate": 0.1, "duration": 300}, {"rate": 100, "records": 1}])
def test_a_healthy_run_never_gets_advice(options):
    noise, seen = random.Random(1), set()
    rig = kernel(lambda record: noise.lognormvariate(7, 0.5), stalls=[(900_000, 8000)])
    Run(rig, watch=lambda run: seen.add(run.analyst.current), **options)
    assert seen == {Assessment()}


@pytest.mark.parametrize("policy", ["drop", "overwrite", "stop"])
def test_a_brief_stall_names_the_buffer_and_a_count_that_suffices(policy):
    run = Run(Rig(stalls=[(500_000, 300_000)]), rate=100, buffers=8, on_overrun=policy)
    (episode,) = run.history.episodes.all
    assert (run.first.cause, run.first.bottleneck, run.analyst.overall.sustained) == ("stall", "host", False)
    assert episode.explanation.startswith("Cause: brief stall.")
    assert "Record 49 occupied buffer 1 for " in episode.explanation
    assert not run.again(buffers=promised_buffers(episode)).lost
    assert run.again(buffers=promised_buffers(episode) // 2).lost


def test_an_episode_says_what_held_the_buffer():
    (episode,) = Run(Rig(stalls=[(500_000, 300_000)]), rate=100, buffers=8).history.episodes.all
    assert episode.explanation == (
        "Cause: brief stall. A ring of 48 buffers would have prevented this loss (predicted). Record 49 occupied "
        "buffer 1 for 301 ms, 231 ms past its deadline. Longest step (300 ms): upload 0 waiting to be enqueued "
        "(the host was paused by the operating system)."
    )


def test_the_count_covers_the_worst_of_several_stalls():
    run = Run(Rig(stalls=[(500_000, 600_000), (5_000_000, 200_000)]), rate=100, buffers=8, duration=7)
    assert len(run.history.episodes.all) == 2
    assert not run.again(**run.first.options).lost


@pytest.mark.parametrize(("rate", "slow"), [(100, range(50, 110)), (5000, range(1000, 2500))])
def test_a_slow_spell_that_passes_is_no_sustained_overload(rate, slow):
    rig = kernel(lambda record: (3e6 if record in slow else 2e5) / rate)
    run = Run(rig, rate=rate, queues=1, buffers=8, duration=300 / rate + 0.9)
    assert run.lost and not run.analyst.overall.sustained
    assert run.first.options.keys() <= {"buffers", "batch"}


def test_a_slow_spell_is_absorbed_by_the_count_offered():
    def rig():
        done = iter(range(10**6))
        return kernel(lambda record: 18_000 if 20 <= next(done) < 50 else 2000)

    run = Run(rig(), rate=100, queues=1, buffers=8, duration=3)
    assert run.lost
    assert not Run(rig(), **run.options | run.first.options).lost


@pytest.mark.parametrize(
    ("time", "options"),
    [
        (15_000, {"rate": 100, "duration": 3}),
        (10_500, {"rate": 100, "duration": 6}),
        (1500, {"rate": 1000, "buffers": 1024, "duration": 4}),
        (15_000, {"rate": 100, "on_overrun": "overwrite"}),
        (15e6, {"rate": 0.1, "buffers": 3, "duration": 200}),
    ],
)
def test_a_sustained_overload_names_the_stage_and_a_rate_that_holds(time, options):
    run = Run(kernel(time), queues=1, **options)
    explanation = run.history.episodes.all[0].explanation
    assert explanation.startswith("Cause: kernel too slow. Stage 'kernel 0' takes")
    assert "This overload is sustained, so more buffers would only delay it." in explanation
    rate = float(re.search(r"sustainable rate is about ([\d.]+) records/s", explanation)[1])
    assert 0.8e6 / time < rate < 1e6 / time
    assert not run.again(rate=rate).lost


def test_advice_comes_while_the_ring_is_still_filling():
    run = Run(kernel(11_000), rate=100, queues=1, buffers=200, duration=3)
    assert not run.lost
    assert (run.first.cause, run.analyst.overall.sustained) == ("kernel", True)


def test_a_held_source_gets_advice():
    run = Run(kernel(15_000), rate=100, queues=1, on_overrun="wait")
    assert (run.lost, run.first.cause) == (0, "kernel")


def test_a_pipe_that_is_always_ahead_is_judged_as_full_speed():
    run = Run(kernel(15_000, live=True), rate=1000, queues=1, buffers=128, records=100, on_overrun="wait")
    assert (run.first.cause, run.analyst.overall.outlook) == ("kernel", "")


def test_the_silence_after_a_stream_does_not_lower_the_rate_that_advice_is_for():
    messages = Run(Rig(live=True, stalls=[(200_000, 100_000)]), rate=1000, records=500, buffers=8).messages[:-1]
    last = messages[-1]
    silent = Report(last.time_ns, 2_000_000_000, 2_000_000_000, last.totals)
    _, analyst = replay([*messages, silent])
    assert analyst.current.advice[0].predicted_records_per_s == pytest.approx(1000, rel=0.05)


def test_a_change_clears_the_advice_and_the_summary_keeps_what_cost_records():
    run = Run(kernel(15_000), then=(0.8, Rig()), rate=100, queues=1, buffers=4, duration=4)
    assert not run.analyst.current.advice and "before the last change" in run.analyst.current.outlook
    assert run.first.cause == "kernel"


@pytest.mark.parametrize("batch", [1, "auto"])
@pytest.mark.parametrize("then", [None, (1.0, Rig())])
def test_a_run_that_has_lost_records_always_has_advice_or_says_why_not(batch, then):
    seen = []
    Run(
        Rig(stalls=[(500_000, 300_000)]), then, lambda run: run.lost and seen.append(run.analyst.current),
        rate=100, buffers=8, batch=batch, duration=3,
    )  # fmt: skip
    assert all(one.advice or one.outlook for one in seen)
    assert "working out" in seen[0].outlook and bool(seen[-1].advice) == (then is None)


def test_losses_that_are_reported_after_a_change_are_not_blamed_on_the_new_settings():
    messages = Run(Rig(stalls=[(500_000, 300_000)]), (1.5, Rig()), rate=100, buffers=8, duration=4).messages
    (changed,) = (message for message in messages if isinstance(message, Changed))
    _, analyst = replay([messages[0], changed, *(message for message in messages[1:] if message is not changed)])
    assert not analyst.current.advice and "before the last change" in analyst.current.outlook


def test_a_change_for_the_worse_is_judged_by_the_new_stages():
    run = Run(then=(1.5, Rig((("download", 20_000),))), rate=100, duration=3)
    assert (run.analyst.current.bottleneck, run.first.evidence[:30]) == ("download", "Stage 'download 0' takes 20 ms")


def test_a_run_that_fails_at_any_moment_still_has_a_summary():
    messages = Run(kernel(200_000), rate=100, queues=1, buffers=2, duration=0.5).messages[:-1]
    found = set()
    for count in range(len(messages)):
        history, analyst = replay([*messages[:count], Finished(Ending.ERROR, Failure("The engine died."))])
        found.add(summarise(history, analyst.overall)["bottleneck"])
    assert found == {"none", "kernel"}


def test_another_program_gets_no_advice_and_no_prediction():
    rows = piece(0, 0, [command(NONE, UPLOAD, 100, 200)]).commands
    report = Report(0, 2_000_000_000, 2_000_000_000, commands=rows)
    history, analyst = replay([ExternalTraceInfo("theirs", STAGES, ("queue",)), report, Finished(Ending.END_OF_TRACE)])
    assert analyst.overall == Assessment()
    assert len(window(history).commands) == 1
    assert predictor_for(history, window(history)) is None


def test_the_analysis_window_of_a_long_ring_stays_small():
    history = Run(rate="max", buffers=1024, duration=2).history
    assert history.totals.commands > 12_000
    assert 4000 <= len(window(history).commands) < 4100


ANY_STAGE = st.tuples(st.sampled_from(["upload", "kernel", "download"]), st.sampled_from([0, 3, 900, 70_000]))


@settings(max_examples=60)
@given(
    st.lists(ANY_STAGE, min_size=1, max_size=4),
    st.sampled_from([{}, {"call": 15, "take": 30, "launch": 20}, {"stalls": [(0, 400_000)]}, {"live": True}]),
    st.fixed_dictionaries({
        "rate": st.sampled_from(["max", 0.1, 30, 2000, 1e7]), "records": st.sampled_from([1, 3, 200]),
        "queues": st.sampled_from([1, 3, 16]), "buffers": st.sampled_from([1, 2, 1024, "auto"]),
        "batch": st.sampled_from([1, 7, 65536, "auto"]),
        "on_overrun": st.sampled_from(["drop", "overwrite", "stop", "wait"]),
        "layout": st.sampled_from(["per-buffer", "per-stage"]), "submit": st.sampled_from(["on-arrival", "blocking"]),
        "memory": st.sampled_from(["pinned", "pageable"]), "host_time": st.sampled_from([0, 0.003]),
        "burst": st.sampled_from([1, 50]), "fill": st.sampled_from([1, 0.3]),
    }),
)  # fmt: skip
def test_any_run_gets_advice_that_can_be_applied(stages, more, options):
    rig = Rig(tuple(stages), **more)
    if options["rate"] == "max":
        rig, options["on_overrun"], options["burst"] = replace(rig, live=False), "wait", 1
    if options["batch"] in (65536, "auto"):  # or one buffer would take an hour
        rig = replace(rig, stages=tuple((kind, min(time, 3)) for kind, time in stages))
    run = Run(rig, **options | {"duration": 25 if options["rate"] == 0.1 else 1.2})
    assessment = run.analyst.overall
    assert assessment.bottleneck in BOTTLENECKS
    json.dumps(summarise(run.history, assessment), allow_nan=False)
    for advice in assessment.advice:
        assert (run.settings.with_options(advice.options) != run.settings) == bool(advice.options)


def test_a_real_run_with_one_buffer_is_short_of_buffers_or_of_speed(run):
    summary = run(workload="busy", kernel_time="1ms", rate=20, queues=1, buffers=1, records=8).summary()
    assert summary["records"]["dropped"] >= 4
    assert "buffers" in summary["advice"][0]["options"]
    assert "Record 0 occupied buffer 0 for " in summary["episodes"][0]["explanation"]


@pytest.mark.parametrize("cured_s", [2.0, 2.37, 3.05])
@pytest.mark.parametrize("policy", ["drop", "overwrite"])
def test_a_cured_overload_keeps_its_verdict_and_its_backlog_earns_no_advice(cured_s, policy):
    run = Run(kernel(70_000), then=(cured_s, Rig()), rate=20, queues=1, buffers=8, duration=8, on_overrun=policy)
    (episode,) = run.history.episodes.all
    assert "This overload is sustained" in episode.explanation
    assert not run.analyst.current.advice and "before the last change" in run.analyst.current.outlook


def test_a_change_that_does_not_cure_an_overload_is_advised_on_again():
    run = Run(kernel(70_000), then=(2, kernel(60_000)), rate=20, queues=1, buffers=8, duration=4)
    assert (run.analyst.current.sustained, run.analyst.current.bottleneck) == (True, "kernel")

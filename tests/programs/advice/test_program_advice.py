"""Advice for constructed programs, whose true gains can be worked out by hand. Times here are in microseconds."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from qmon.analysis.history.history import History
from qmon.analysis.summary_text import in_words
from qmon.client.views.static import StaticView
from qmon.model.endings import Ending
from qmon.model.messages import ExternalTraceInfo, Finished, Report, Totals
from qmon.model.program.calls import activity_of, kind_of
from qmon.model.program.info import Acquisition, Program, QueueTraits, StageTraits
from qmon.model.trace import COMMAND, NEVER, NONE, SPAN, Activity, Stage, to_rows
from qmon.programs.advice.comparison import compare_summaries
from qmon.programs.cycles.records import Records
from qmon.programs.view import ProgramView

WRITE, READ, LAUNCH = "clEnqueueWriteBuffer", "clEnqueueReadBuffer", "clEnqueueNDRangeKernel"
MB = 1_000_000


class View(ProgramView, StaticView):
    pass


class Script:
    """A program on a driver that runs every queue in order, and each kind of large command one at a time."""

    def __init__(self, out_of_order=False):
        self.now, self.out_of_order = 0, out_of_order
        self.stages, self.commands, self.spans, self.free = {}, [], [], defaultdict(int)

    def stage(self, name, traits):
        return self.stages.setdefault((Stage(name, kind_of(name, traits.call == LAUNCH)), traits), len(self.stages))

    def enqueue(self, name, queue, lasts, nbytes=NONE, after=(), blocking=False, pageable=False, groups=NONE):
        traits = StageTraits(name if nbytes > 0 else LAUNCH, 0, blocking, pageable, max(NONE, groups), groups)
        line = object() if 0 < groups < 100 else traits.call
        start = max(self.now + 3, self.free[queue], self.free[line], *(end for _, end in after))
        called, self.free[queue], self.free[line] = self.now, start + lasts, start + lasts
        self.now = start + lasts + 1 if blocking or pageable else called + 2
        self.spans += [(NONE, NONE, NONE, NONE, Activity.LINK, 1000 * at, 1000 * called) for at, _ in after]
        times = (1000 * time for time in (called, self.now, called, called, start, start + lasts))
        self.commands.append((NONE, NONE, queue, self.stage(name, traits), nbytes, *times))
        self.now += 1
        return called, start + lasts

    def call(self, name, lasts=1, event=None):
        end = max(self.now + lasts, event[1] + 1 if event else 0)
        stage = self.stage(name, StageTraits(name))
        self.spans.append((NONE, NONE, NONE, stage, activity_of(name), 1000 * self.now, 1000 * end))
        if event:
            self.spans.append((NONE, NONE, NONE, NONE, Activity.LINK, 1000 * event[0], 1000 * self.now))
        self.now = end + 1

    def sleep(self, lasts):
        self.spans.append((NONE, NONE, NONE, NONE, Activity.SLEEP, 1000 * self.now, 1000 * (self.now + lasts)))
        self.now += lasts

    def summary(self, acquisition=None, as_the_tracer_sees_it=False, is_cpu=False, role="queue"):
        stages, traits = zip(*self.stages, strict=True)
        commands, spans, records = to_rows(self.commands, COMMAND), to_rows(self.spans, SPAN), Records(acquisition)
        if as_the_tracer_sees_it:
            commands["call_start"] = commands["call_end"] = NONE
            spans, traits = spans[:0], ()
        queues = (QueueTraits("Card", self.out_of_order, 100, is_cpu, role),) * 4
        program = Program(traits, queues, acquisition, missed=0, pinned_bytes_per_s=50e9)
        info, end_ns = ExternalTraceInfo("script", stages, tuple("abcd"), program=program), int(commands["end"].max())
        commands, fills = records.add(commands, info, NEVER)
        history = History()
        history.add(replace(info, program=records.describe(program)))
        totals = records.count_into(Totals())
        history.add(Report(0, end_ns, end_ns, totals, commands=commands, fills=fills, spans=spans))
        history.add(Finished(Ending.END_OF_TRACE))
        return View(history).summary()


def blocking(cured, turns=40):
    script, last = Script(), None
    for _ in range(turns):
        up = script.enqueue(WRITE, 0, 500 if cured else 3000, 25 * MB, blocking=not cured, pageable=not cured)
        script.enqueue("filter", 1, 1000, after=[up], groups=800)
        down = script.enqueue(READ, 1, 5, 64, blocking=not cured)
        if cured and last:
            script.call("clWaitForEvents", event=last)
        last = down
    return script


def pageable(cured):
    script, last = Script(), None
    for _ in range(40):
        up = script.enqueue(WRITE, 0, 500 if cured else 3000, 25 * MB, pageable=not cured)
        kernel = script.enqueue("filter", 1, 1000, after=[up], groups=800)
        if last:
            script.call("clWaitForEvents", event=last)
        last = kernel
    return script


def double_buffer(cured, idle=0):
    script, last = Script(), None
    for turn in range(40):
        script.enqueue(WRITE, turn % 2, 300, 16 * MB)
        script.enqueue("transform", turn % 2, 1200, groups=800)
        down = script.enqueue(READ, turn % 2, 300, 16 * MB)
        if awaited := last if cured else down:
            script.call("clWaitForEvents", event=awaited)
        last, script.now = down, script.now + 400 + idle
    return script


def chains(cured, lasts=40, groups=1):
    script = Script()
    for turn in range(200):
        if not cured:
            script.call("clCreateBuffer", 200)
        for name in "abcd":
            script.enqueue(name, turn % 2, lasts, groups=groups)
        if not cured:
            script.call("clReleaseMemObject", 100)
    return script


def branches(cured):
    script = Script(out_of_order=not cured)
    for _ in range(40):
        ends = []
        for queue in (0, 1, 2) if cured else (0, 0, 0):
            first = script.enqueue("window", queue, 500, groups=1)
            ends.append(script.enqueue("transform", queue, 500, after=[first], groups=1))
        script.call("clWaitForEvents", event=script.enqueue("reduce", 0, 50, after=ends, groups=1))
    return script


def compiling(cured):
    script = Script()
    for _ in range(40):
        if not cured:
            script.call("clBuildProgram", 5000)
        script.enqueue("filter", 0, 1000, groups=800)
        script.enqueue(READ, 0, 5, 64, blocking=True)
    return script


def tiny_transfers(cured):
    script = Script()
    for _ in range(12):
        for _ in range(1 if cured else 500):
            script.enqueue(WRITE, 0, 8 if cured else 6, 128_000 if cured else 256)
        script.enqueue("filter", 0, 1000, groups=800)
        script.enqueue(READ, 0, 5, 64, blocking=True)
    return script


@pytest.mark.parametrize(
    ("program", "cause", "named"),
    [
        (blocking, "blocking", WRITE),
        (pageable, "pageable", WRITE),
        (double_buffer, "blocking", "clWaitForEvents"),
        (chains, "allocation", "clCreateBuffer"),
        (compiling, "compilation", "clBuildProgram"),
        (branches, "queues", "out-of-order"),
        (tiny_transfers, "batch", WRITE),
    ],
)
def test_the_planted_fault_comes_first_with_its_true_gain_and_is_gone_once_cured(program, cause, named):
    before, after = program(False).summary(), program(True).summary()
    first, comparison = before["advice"][0], compare_summaries(before, after)
    assert first["cause"] == cause and named in first["evidence"] and "(predicted)" in first["gain"]
    assert comparison.cured[0] == cause
    assert comparison.predicted_ratio == pytest.approx(comparison.ratio, rel=0.1)


def test_more_queues_are_advised_only_for_kernels_that_leave_room():
    assert chains(True).summary()["advice"][0]["cause"] == "queues"
    (advice,) = chains(False, lasts=500, groups=800).summary()["advice"]
    assert advice["cause"] == "kernel" and "more queues cannot help" in advice["evidence"]
    assert advice["gain"].startswith("No change")


def test_a_wait_is_found_without_the_hosts_calls():
    first = double_buffer(False).summary(as_the_tracer_sees_it=True)["advice"][0]
    assert first["cause"] == "blocking" and first["evidence"].startswith("The program waits for the device for")
    assert first["predicted_records_per_s"] == pytest.approx(double_buffer(True).summary()["records_per_s"], rel=0.1)


def test_there_is_no_advice_without_evidence_or_for_a_program_that_keeps_up():
    short = blocking(False, turns=2).summary()
    assert short["advice"] == [] and "none was found" in dict(in_words(short))["No advice"]
    calm = double_buffer(False, idle=1000).summary(Acquisition(3_300_000, 4))
    assert calm["advice"] == [] and "keeps up" in calm["why_no_advice"] and "Too slow" not in dict(in_words(calm))
    late = double_buffer(False).summary(Acquisition(1_500_000, 4))
    assert (late["headroom"], late["advice"][0]["cause"]) == (0, "blocking")
    assert "68% of that rate" in dict(in_words(late))["Too slow"] and late["why_no_advice"] is None


def test_a_program_that_waits_for_its_instrument_is_asked_for_the_period():
    (advice,) = double_buffer(True, idle=20_000).summary()["advice"]
    assert advice["cause"] == "host" and "period and buffer count" in advice["evidence"]


def test_a_gain_on_a_cpu_comes_with_a_warning():
    assert "On a CPU" in double_buffer(False).summary(is_cpu=True)["advice"][0]["gain"]
    assert "On a CPU" not in double_buffer(False).summary()["advice"][0]["gain"]


def test_allocation_is_advised_if_it_would_set_the_pace_after_the_first_change():
    script = Script()
    for _ in range(40):
        script.call("clCreateBuffer", 500)
        script.enqueue(WRITE, 0, 700, 16 * MB, blocking=True)
        script.enqueue("filter", 0, 700, groups=800)
        script.enqueue(READ, 0, 700, 16 * MB, blocking=True)
        script.now += 2600
    first, second = script.summary()["advice"]
    assert (first["cause"], second["cause"]) == ("blocking", "allocation") and "Together with" in second["gain"]
    assert second["predicted_records_per_s"] == pytest.approx(1e6 / 2600, rel=0.05)


def paced(seed, late=25_000):
    """Sleeps until each record of a 10 ms instrument. One kernel in twenty runs late."""
    script, random = Script(), np.random.default_rng(seed)
    for turn in range(200):
        script.sleep(max(0, 10_000 * turn - script.now))
        script.enqueue(WRITE, 0, 100, MB)
        script.enqueue("filter", 0, late if random.random() < 0.05 else 500, groups=800)
        script.enqueue(READ, 0, 100, MB, blocking=True)
    return script


@pytest.mark.parametrize("seed", range(3))
def test_sleeping_is_not_host_work(seed):
    (advice,) = paced(seed).summary(Acquisition(10_000_000, 2))["advice"]
    assert advice["cause"] == "ring" and "keeps up on average" in advice["evidence"]
    unpaced = paced(seed, late=500).summary()
    assert unpaced["advice"] == [] and "sleeps" in unpaced["why_no_advice"]


def dependent(seed, in_flight=False):
    """A loop on a busy machine, where any call or command may be interrupted. Its allocation costs nothing."""
    script, random, last = Script(), np.random.default_rng(seed), None

    def delay():
        return int(random.exponential(3000)) * (random.random() < 0.04)

    for _ in range(300):
        script.call("clCreateBuffer", 1 + delay())
        script.now += 300 + delay()
        script.enqueue("step", 0, 400 + delay(), groups=800)
        kernel = script.enqueue("norm", 0, 50, groups=800)
        if awaited := last if in_flight else kernel:
            script.call("clWaitForEvents", event=awaited)
        last = kernel
    return script


def test_ten_noisy_runs_give_one_answer_with_its_condition():
    answers = [dependent(seed).summary()["advice"] for seed in range(10)]
    assert {tuple(one["cause"] for one in advice) for advice in answers} == {("blocking",)}
    assert answers[0][0]["action"].startswith("If a record does not need the result of the one before")


@pytest.mark.parametrize("seed", range(4))
def test_a_program_with_two_records_in_flight_is_not_told_to_have_them(seed):
    assert "blocking" not in [one["cause"] for one in dependent(seed, in_flight=True).summary()["advice"]]


def test_a_program_with_no_loop_still_gets_its_top_its_idle_time_and_its_longest_kernel():
    script = Script()
    script.enqueue(WRITE, 0, 100, MB, blocking=True)
    script.now += 1000
    script.enqueue("solve", 0, 8900, groups=800)
    summary = script.summary()
    assert (summary["loops"], summary["top"][0]["name"], summary["advice"][0]["cause"]) == ([], "solve", "kernel")
    assert (summary["idle"][0]["cause"], summary["device_busy"]) == ("not_enqueued", pytest.approx(0.9, abs=0.01))


def test_a_device_that_idles_with_commands_enqueued_is_the_drivers_delay():
    script = Script()
    script.enqueue("first", 0, 100, groups=800)
    script.free[0] = 20_000
    for name in "abcde":
        last = script.enqueue(name, 0, 100, groups=800)
    script.call("clFinish", event=last)
    assert script.summary()["idle"][0]["cause"] == "driver"


@pytest.mark.parametrize(
    ("role", "before_each", "before_all", "cause"),
    [("stream", 60, 0, "graph"), ("queue", 60, 0, "host"), ("stream", 0, 9000, "host")],
)
def test_a_graph_is_advised_only_where_cudas_launches_take_the_time(role, before_each, before_all, cause):
    script = Script()
    for _ in range(40):
        script.now += before_all
        for layer in range(30):
            script.now += before_each
            script.enqueue(f"layer{layer}", 0, 25, groups=800)
    assert [advice["cause"] for advice in script.summary(role=role)["advice"]] == [cause]

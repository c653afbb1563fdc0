from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qmon.analysis.explain.load import measure_load
from qmon.analysis.explain.path import critical_path
from qmon.analysis.explain.waits import Cause, explain
from qmon.analysis.history.intervals import Track
from qmon.model.trace import NONE, Activity
from tests.analysis.constructed import DOWNLOAD, KERNEL, STAGES, UPLOAD, US, Rig, Run, command, fill, piece, span


def named(by_cause_ns):
    return {Cause(at).name: int(time_ns) // US for at, time_ns in enumerate(by_cause_ns) if time_ns}


def idle(trace):
    return named(explain(trace).idle_ns())


def wait(trace, index):
    waits = explain(trace)
    return named(np.bincount(waits.causes[index], np.diff(waits.edges[index]), len(Cause)))


def test_an_idle_gap_is_split_between_its_three_causes():
    trace = piece(0, 1200, [command(0, UPLOAD, 1100, 1200, call=1080)], [fill(0, 0, 1000, 1210)])
    assert idle(trace) == {"NO_RECORD": 1000, "NOT_ENQUEUED": 80, "LAUNCH": 20}
    assert wait(trace, 0) == {"NOT_ENQUEUED": 80, "LAUNCH": 20}
    assert explain(trace).main_cause(0) == Cause.NOT_ENQUEUED
    assert explain(trace).idle["command"].tolist() == [0, 0, 0]


def test_the_time_of_a_dropped_record_has_the_cause_no_free_buffer():
    commands = [command(0, UPLOAD, 1000, 1100, call=1000), command(2, UPLOAD, 3000, 3100, call=3000)]
    trace = piece(1000, 3100, commands, [fill(0, 0, 1000, 1100, buffer=0), fill(2, 2000, 3000, 3100, buffer=0)])
    assert idle(trace) == {"NO_RECORD": 900, "NO_BUFFER": 1000}


def test_a_held_source_has_the_cause_no_free_buffer():
    commands = [command(0, UPLOAD, 1000, 1100, call=1000), command(1, UPLOAD, 2500, 2600, call=2500)]
    fills = [fill(0, 0, 1000, 1500, buffer=0), fill(1, 1500, 2500, 2600, buffer=0)]
    trace = piece(1000, 2600, commands, fills, [span(Activity.HELD, 1000, 1500)])
    assert idle(trace) == {"NO_RECORD": 900, "NO_BUFFER": 500}


def test_at_full_speed_a_record_only_ever_waits_for_a_buffer():
    commands = [command(0, UPLOAD, 0, 100, call=0), command(1, UPLOAD, 400, 500, call=400)]
    fills = [fill(0, 0, 0, 400, buffer=0), fill(1, 400, 400, 500, buffer=0)]
    assert idle(piece(0, 500, commands, fills, flat_out=True)) == {"NO_BUFFER": 300}


@pytest.mark.parametrize("activity", [Activity.ALLOCATE, Activity.CALL])
def test_an_allocation_or_a_long_call_blocks_the_host(activity):
    commands, fills = [command(0, UPLOAD, 1000, 1100, call=1000)], [fill(0, 0, 100, 1100)]
    trace = piece(100, 1100, commands, fills, [span(activity, 110, 990)])
    assert idle(trace) == wait(trace, 0) == {"HOST_BLOCKED": 900}


def test_a_blocking_call_holds_up_the_next_record():
    commands = [command(0, KERNEL, 0, 900, call=0, call_end=1000), command(1, KERNEL, 1000, 1900, call=1000, queue=1)]
    trace = piece(0, 1900, commands, [fill(0, 0, 0, 1000), fill(1, 0, 200, 1900)])
    assert wait(trace, 1) == {"HOST_BLOCKED": 800}
    assert idle(trace) == {"HOST_BLOCKED": 100}


def test_a_command_waits_for_its_dependency_in_any_queue():
    for queue in (0, 1):
        commands = [command(0, UPLOAD, 0, 500, call=0), command(0, KERNEL, 510, 900, call=10, queue=queue)]
        trace = piece(0, 900, commands, [fill(0, 0, 0, 900)])
        assert wait(trace, 1) == {"DEPENDENCY": 500, "LAUNCH": 10}
        assert explain(trace).dependency.tolist() == [NONE, 0]


def two_uploads(queue, **more):
    commands = [command(0, UPLOAD, 0, 500, call=0), command(1, UPLOAD, 500, 900, call=100, queue=queue)]
    return piece(0, 900, commands, [fill(0, 0, 0, 500), fill(1, 0, 100, 900)], **more)


def test_an_unrelated_command_ahead_is_the_queue():
    assert wait(two_uploads(queue=0), 1) == {"QUEUE": 400}


def test_a_new_fit_of_the_clock_does_not_turn_the_command_ahead_into_another_queue():
    trace = two_uploads(queue=0)
    trace.commands["end"][0] += 740
    assert wait(trace, 1) == {"QUEUE": 400}


def test_a_ready_command_behind_another_queue_is_device_busy():
    assert wait(two_uploads(queue=1), 1) == {"DEVICE_BUSY": 350, "LAUNCH": 50}


def test_an_out_of_order_queue_is_blamed_only_if_nothing_ever_overlaps_in_it():
    trace = two_uploads(queue=0, in_order=False)
    assert wait(trace, 1) == {"QUEUE": 400}
    overlapping = np.append(trace.commands, piece(0, 0, [command(2, KERNEL, 600, 700, call=600)]).commands)
    assert wait(replace(trace, commands=overlapping), 1) == {"DEVICE_BUSY": 350, "LAUNCH": 50}


def test_a_long_wait_on_an_idle_device_is_unexplained():
    commands = [command(at, UPLOAD, 100 * at + 10, 100 * at + 100, call=100 * at) for at in range(3)]
    trace = piece(300, 5400, [*commands, command(3, UPLOAD, 5300, 5400, call=300)])
    assert idle(trace) == wait(trace, 3) == {"UNEXPLAINED": 4950, "LAUNCH": 50}


def test_a_gated_command_waits_for_its_record_and_then_for_the_signal():
    commands, fills = [command(0, UPLOAD, 1040, 1100, call=100, queued=1035)], [fill(0, 0, 1000, 1100)]
    trace = piece(0, 1100, commands, fills, [span(Activity.GATE, 100, 1030, record=0)])
    assert wait(trace, 0) == {"NO_RECORD": 900, "NOT_ENQUEUED": 30, "LAUNCH": 10}


def test_after_the_last_command_only_one_period_is_explained():
    trace = piece(1000, 2500, [command(0, UPLOAD, 1000, 1100, call=1000)], [fill(0, 0, 1000, 1100)])
    assert idle(trace) == {"NO_RECORD": 900, "UNEXPLAINED": 500}


def test_waits_are_cut_to_a_window():
    assert named(explain(two_uploads(queue=0)).waited_ns(200 * US, 250 * US)) == {"QUEUE": 50}


def test_a_trace_of_bare_stamps_explains_nothing():
    trace = piece(0, 1000, [command(NONE, UPLOAD, 100, 200), command(NONE, KERNEL, 700, 900)])
    waits = explain(trace)
    assert idle(trace) == {"UNEXPLAINED": 700}
    assert not waits.waited_ns(0, 1000 * US).any()
    assert (waits.dependency == NONE).all()
    assert waits.main_cause(1) == Cause.UNEXPLAINED


def test_a_queued_stamp_stands_in_for_the_call():
    commands = [command(NONE, UPLOAD, 100, 200, queued=90), command(NONE, KERNEL, 200, 900, queued=120)]
    trace = piece(0, 900, commands)
    assert idle(trace) == {"NOT_ENQUEUED": 90, "LAUNCH": 10}
    assert wait(trace, 1) == {"QUEUE": 80}


@pytest.mark.parametrize(("end", "expected"), [(0, {}), (700, {"UNEXPLAINED": 700})])
def test_an_empty_slice(end, expected):
    assert idle(piece(0, end, stages=())) == idle(piece(0, end)) == expected
    assert not explain(piece(0, end)).waited_ns(0, end).any()


def test_a_healthy_run_is_idle_only_for_records_and_launches():
    history = Run(Rig(launch=20), rate=100, duration=1).history
    assert idle(history.slice(100_000_000, 600_000_000)) == {"NO_RECORD": 50 * 8780, "LAUNCH": 50 * 20}


def check_sums(trace):
    waits, window = explain(trace), (trace.start_ns, trace.end_ns)
    busy = Track.of(trace.commands)
    assert waits.idle_ns().sum() + busy.covered(*window) == trace.end_ns - trace.start_ns
    assert (waits.idle["start"][1:] >= waits.idle["end"][:-1]).all()
    assert not busy.covered(waits.idle["start"], waits.idle["end"]).any()
    assert (np.diff(waits.edges) >= 0).all()
    assert (waits.edges[:, -1] == trace.commands["start"]).all()
    assert waits.waited_ns(-(1 << 50), 1 << 50).sum() == (trace.commands["start"] - waits.edges[:, 0]).sum()
    return waits


TIME, LENGTH, RECORD = st.integers(0, 5000), st.integers(0, 900), st.integers(NONE, 4)
COMMANDS = st.builds(
    lambda record, stage, start, length, call, calling, queue, queued: command(
        record, stage, start, start + length, call, call and call + calling, queue, queued
    ),
    RECORD, st.sampled_from([UPLOAD, KERNEL, DOWNLOAD]), TIME, LENGTH, st.none() | TIME, LENGTH, st.integers(0, 2),
    st.none() | TIME,
)  # fmt: skip
FILLS = st.builds(
    lambda record, start, one, two: fill(record, start, start + one, start + one + two, record % 2),
    st.integers(0, 4), TIME, LENGTH, TIME,
)  # fmt: skip
SPANS = st.builds(
    lambda kind, at, length, record: span(kind, at, at + length, record),
    st.sampled_from(Activity),
    TIME,
    LENGTH,
    RECORD,
)


@given(
    TIME, TIME, st.lists(COMMANDS, max_size=10), st.lists(FILLS, max_size=5, unique_by=lambda row: row[0]),
    st.lists(SPANS, max_size=5), st.booleans(), st.booleans(),
)  # fmt: skip
def test_the_shares_add_up_in_any_trace(start, length, commands, fills, spans, in_order, flat_out):
    trace = piece(start, start + length, commands, fills, spans, in_order=in_order, flat_out=flat_out)
    waits, load = check_sums(trace), measure_load(trace)
    assert all(0 <= share <= 1 for share in (load.busy, *load.stages.values(), *load.host.values()))
    for row in trace.fills[np.isin(trace.fills["record"], trace.commands["record"])]:
        legs = critical_path(trace, waits, int(row["record"]))
        assert sum(leg.length_ns for leg in legs) == row["end"] - row["complete"]


@pytest.mark.parametrize("options", [{}, {"submit": "pre-armed"}, {"workload": "mixed", "layout": "out-of-order"}])
def test_the_shares_add_up_in_a_real_run(run, options):
    history = run(rate=500, records=40, buffers=64, **options).history
    assert len(check_sums(history.slice(0, history.now_ns)).edges) == history.totals.commands


def test_under_an_automatic_batch_a_chain_waits_from_its_first_record():
    chain = 0, 10, 0, 0, 0, 1000 * US, 1210 * US, NONE  # ten records, of which the first is complete at 100
    trace = piece(0, 1200, [command(0, UPLOAD, 1100, 1200, call=1080)], [chain], gathers=True)
    assert idle(trace) == {"NO_RECORD": 100, "NOT_ENQUEUED": 980, "LAUNCH": 20}
    assert wait(trace, 0) == {"NOT_ENQUEUED": 980, "LAUNCH": 20}
    assert critical_path(trace, explain(trace), 0)[0].start_ns == 100 * US
    assert idle(replace(trace, gathers=False)) == {"NO_RECORD": 1000, "NOT_ENQUEUED": 80, "LAUNCH": 20}


def test_a_kernel_with_state_depends_on_that_of_the_chain_before():
    stages = STAGES[0], replace(STAGES[1], follows=(KERNEL,)), STAGES[2]
    commands = [
        command(0, KERNEL, 0, 500, call=0),
        command(1, UPLOAD, 100, 200, call=100, queue=1),
        command(1, KERNEL, 500, 900, call=100, queue=1),
    ]
    trace = piece(0, 900, commands, [fill(0, 0, 0, 500), fill(1, 0, 100, 900)], stages=stages)
    assert wait(trace, 2) == {"DEPENDENCY": 400}
    assert [(leg.text, leg.length_ns // US) for leg in critical_path(trace, explain(trace), 1)] == [
        ("upload running", 100),
        ("kernel waiting for an earlier stage", 300),
        ("kernel running", 400),
    ]

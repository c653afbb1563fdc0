from types import SimpleNamespace

import numpy as np
import pytest

from qmon.model.messages import ExternalTraceInfo, Totals
from qmon.model.program.info import Acquisition, Program, StageTraits
from qmon.model.trace import COMMAND, NEVER, NONE, Stage, join
from qmon.programs.cycles.records import Records

LETTERS = "WRabcMwr"  # small letters are kernels, except the transfers of a few bytes, w and r
KINDS = ("upload", "download", "kernel", "kernel", "kernel", "other", "upload", "download")
THREADS = 4
TRAITS = tuple(StageTraits(thread=thread) for thread in range(THREADS) for _ in LETTERS)
STAGES = tuple(map(Stage, "WRabcMWR", KINDS)) * THREADS
INFO = ExternalTraceInfo("test", STAGES, (), program=Program(TRAITS))
MS, FRAME_BYTES = 1_000_000, 1 << 20


def commands(text, step_ns=MS, thread=0, heavy="a"):
    rows = np.full(len(text), NONE, COMMAND)
    stages = np.array(list(map(LETTERS.index, text)))
    rows["stage"], rows["queue"] = stages + thread * len(LETTERS), thread
    rows["bytes"] = np.select([stages < 2, stages > 5], [FRAME_BYTES, 4], NONE)
    rows["call_start"] = rows["call_end"] = rows["start"] = step_ns * np.arange(len(text))
    rows["end"] = rows["start"] + np.where(stages == LETTERS.index(heavy), step_ns // 2, step_ns // 100)
    return rows


def together(*threads):
    rows = join(list(threads))
    return rows[np.argsort(rows["call_start"], kind="stable")]


def through(rows, pieces=7, acquisition=None, cycle=None):
    records = Records(acquisition, cycle=cycle)
    given = [records.add(part, INFO, int(part["call_start"][-1]) + 1) for part in np.array_split(rows, pieces)]
    given.append(records.add(rows[:0], INFO, NEVER))
    rows, fills = (join(list(column)) for column in zip(*given, strict=True))
    program, totals = records.describe(INFO.program), records.count_into(Totals())
    return SimpleNamespace(
        rows=rows,
        fills=fills,
        totals=totals,
        count=totals.ledger.processed,
        pace=program.pace,
        per_s=program.pace.per_s(program.pace.records),
        loops=[(loop.name, loop.records) for loop in program.loops],
    )


@pytest.mark.parametrize("pieces", [1, 7, 40])
@pytest.mark.parametrize(
    ("before", "cycle", "turns"),
    [
        ("", "WaR", 900),
        ("aaaaaaMM", "WaR", 30),
        ("MWWWWW", "WbRa", 300),
        ("", "W" * 200 + "aR", 12),
        ("", "WaaaaR", 400),
        ("M", "abababc", 300),
        ("", "a", 2000),
    ],
    ids=lambda value: str(value)[-8:],
)
def test_a_record_is_one_turn_of_the_cycle(before, cycle, turns, pieces):
    seen = through(commands(before + cycle * turns), pieces)
    assert len(seen.rows) == len(before) + len(cycle) * turns
    assert seen.count == turns <= len(seen.fills)
    assert seen.per_s == pytest.approx(1000 / len(cycle), rel=0.01)


def frames(seed, before, inner, after, passes=(3, 9), count=200):
    return "".join(before + inner * one + after for one in np.random.default_rng(seed).integers(*passes, count))


@pytest.mark.parametrize("heavy", "ab")
@pytest.mark.parametrize(
    ("before", "inner", "after", "passes"),
    [
        ("Wa", "b", "R", (3, 9)),
        ("Wa", "b", "R", (0, 4)),
        ("Wa", "wbr", "cR", (2, 30)),  # an iteration with a flag that the host reads
        ("WW", "ab", "RR", (2, 5)),
        ("Wc", "abr", "R", (40, 90)),
    ],
)
def test_a_frame_may_have_an_inner_loop_of_any_length(before, inner, after, passes, heavy):
    text = frames(1, before, inner, after, passes, 100)
    seen = through(commands(text, heavy=heavy))
    assert seen.count == 100 and seen.loops[1:] == []
    assert seen.pace.commands / seen.pace.records == pytest.approx(len(text) / 100, rel=0.02)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (("WaR" * 100 + "b") * 10, 1000),
        (("ab" * 250 + "w") * 4, 1000),
        (("abr" * 50 + "acR") * 20, 1020),  # a simulation that reports every 50 steps
        (("Wbr" * 6 + "cR") * 100, 600),  # a preview of every sixth frame
    ],
    ids=lambda value: str(value)[-8:],
)
def test_rare_extra_commands_do_not_lengthen_the_cycle(text, count):
    assert through(commands(text)).count == count


def test_a_rare_kernel_is_an_extra_even_if_it_is_the_heaviest():
    rows = commands(("WbR" * 20 + "a") * 30)
    assert through(rows).count == 600


def test_a_kernel_that_serves_each_plane_of_a_picture_runs_three_times_a_frame():
    rows = commands("WWWaaaRRR" * 50)
    rows["bytes"] = np.tile([4, 1, 1], 150) * FRAME_BYTES
    assert through(rows).count == 50


@pytest.mark.parametrize("seed", range(5))
def test_commands_in_no_order_have_no_records_but_a_byte_rate(seed):
    seen = through(commands("".join(np.random.default_rng(seed).choice(list("WRabcM"), 3000))))
    assert (len(seen.fills), set(seen.rows["record"]), seen.pace.records) == (0, {NONE}, 0)
    assert seen.pace.uploaded_bytes == FRAME_BYTES * (seen.rows["stage"] == 0).sum()


def test_a_result_read_a_turn_later_stays_with_its_record():
    rows = commands("Wa" + "WaR" * 100)
    rows["queue"] = [0, 0, *(queue % 2 for turn in range(1, 101) for queue in (turn, turn, turn - 1))]
    rows = through(rows).rows
    assert all(len(set(rows["queue"][rows["record"] == record])) == 1 for record in range(90))


@pytest.mark.parametrize("pieces", [1, 30])
@pytest.mark.parametrize(
    ("text", "loops", "per_s"),
    [
        ("WaR" * 1000 + "WabcR" * 2000, [("a", 2000), ("a", 1000)], 200),
        ("WaR" * 3000 + "r" * 80_000, [("a", 3000), ("R", 80_000)], 333),
        ("bc" * 500 + "WaR" * 300 + "cr" * 100, [("a", 300), ("b", 500), ("c", 100)], 333),
        ("WaR" * 40_000, [("a", 40_000)], 333),
    ],
    ids=["changed", "tail", "three", "long"],
)
def test_the_main_loop_is_the_phase_with_the_most_device_time(text, loops, per_s, pieces):
    seen = through(commands(text), pieces)
    assert [count for _, count in seen.loops] == [count for _, count in loops]
    assert (seen.loops[0], seen.per_s) == (loops[0], pytest.approx(per_s, rel=0.01))


@pytest.mark.parametrize(("outer", "middle", "pieces"), [(40, 40, 1), (20, 200, 7), (40, 20, 30), (9000, 12_000, 9)])
@pytest.mark.parametrize("heavy", "ab")
def test_a_phase_that_returns_is_one_loop_without_the_time_between(outer, middle, pieces, heavy):
    seen = through(commands("WaR" * outer + "WbR" * middle + "WaR" * outer, heavy=heavy), pieces)
    assert sorted(seen.loops) == [("a", 2 * outer), ("b", middle)]
    assert seen.per_s == pytest.approx(1000 / 3, rel=0.02) and seen.pace.commands == 3 * seen.pace.records
    assert seen.totals.latency_ns.maximum < 3 * MS


def test_latency_leaves_out_the_first_record():
    rows = commands("WaR" * 50)
    for name in ("call_start", "call_end", "start", "end"):
        rows[name][2:] += 700 * MS
    seen = through(rows)
    assert seen.count == 50 and 2 * MS <= seen.totals.latency_ns.maximum < 3 * MS


def test_a_slow_loop_is_counted_from_its_first_frame():
    seen = through(commands(frames(0, "Wc", "ab", "R", count=5), step_ns=200 * MS), pieces=40)
    assert seen.loops == [("c", 5)]


@pytest.mark.parametrize("preview", ["b", "bR", "a"])
def test_a_thread_with_a_loop_of_its_own_is_kept_apart(preview):
    beside = commands(preview * 90, 20 * MS // len(preview), thread=1, heavy="c")
    seen = through(together(commands("WaR" * 600), beside), acquisition=Acquisition(3 * MS, 8))
    assert [count for _, count in seen.loops] == [600, 90] and len(seen.fills) == 600
    assert seen.totals.latency_ns.maximum < 3 * MS


def test_threads_that_each_do_a_part_of_the_frame_share_one_loop():
    rows = commands("WaR" * 200)
    rows["stage"][::3] += len(LETTERS)
    seen = through(rows)
    assert (seen.loops, seen.pace.uploaded_bytes) == ([("a", 200)], 199 * FRAME_BYTES)


@pytest.mark.parametrize(("cycle", "count"), [("a", 203), ("b", 1000), ("c", 1)])
def test_each_launch_of_the_chosen_kernel_is_one_record(cycle, count):
    assert through(commands("caaa" + "WabbbbbR" * 200), cycle=cycle).loops[0] == (cycle, count)


def test_a_stall_shows_as_latency_against_the_instruments_schedule():
    rows, period_ns = commands("WaR" * 100, 1000), 10 * MS
    due_ns = np.repeat(np.arange(100) * period_ns, 3)
    for name in ("call_start", "call_end", "start", "end"):
        rows[name] += np.where(due_ns // period_ns // 3 == 20, 625 * MS, due_ns)
    seen = through(rows, acquisition=Acquisition(period_ns, 6))
    latency_ms = (seen.fills["end"] - seen.fills["complete"]) / MS
    assert latency_ms[59:64] == pytest.approx([0, 25, 15, 5, 0], abs=0.1)
    assert seen.totals.deadline_used.maximum == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("knows_threads", [False, True])
def test_threads_with_a_queue_each_may_call_in_any_order(knows_threads):
    queues = np.random.default_rng(0).permutation(np.repeat(range(3), 900))
    turns = [iter("WaR" * 300) for _ in range(3)]
    rows = commands("".join(next(turns[queue]) for queue in queues))
    rows["queue"] = queues
    rows["stage"] += knows_threads * len(LETTERS) * queues
    assert through(rows).loops == [("a", 900)]


def test_two_queues_in_step_make_two_records_a_turn():
    rows = commands("WWaaRR" * 100)
    rows["queue"] = np.arange(600) % 2
    assert through(rows).count == 200


def test_commands_that_were_only_counted_give_exact_counts_and_estimated_times():
    rows = commands("WabR" * 20_000, step_ns=10_000)
    rows["end"] += np.random.default_rng(0).integers(0, 50, len(rows))
    whole = through(rows.copy()).totals.stage_times
    for name in ("start", "end"):
        rows[name][np.arange(len(rows)) % 25_000 > 2001] = NONE
    seen = through(rows, pieces=20)
    assert (seen.count, seen.per_s) == (20_000, pytest.approx(25_000, rel=0.001))
    assert seen.totals.stage_times.counts == whole.counts and len(seen.fills) == 2000
    assert seen.totals.stage_times.totals_ns == pytest.approx(whole.totals_ns, rel=0.02)


def test_branches_on_queues_of_their_own_make_one_record():
    rows = commands("abababc" * 100)
    rows["queue"] = np.tile([0, 0, 1, 1, 2, 2, 0], 100)
    assert through(rows).count == 100


@pytest.mark.parametrize(("frame", "count"), [("WaR", 200), ("w" * 500 + "ar", 5)], ids=["long", "short"])
def test_trial_launches_on_the_upload_queue_do_not_split_the_loop(frame, count):
    rows = commands("a" * 6 + frame * count)
    rows["queue"][6:] = np.isin(rows["stage"][6:], list(map(LETTERS.index, "aRr")))
    assert through(rows).loops[0] == ("a", count) and through(rows).pace.uploaded_bytes > 0

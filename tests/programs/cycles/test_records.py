import numpy as np
import pytest

from qmon.model.messages import Totals
from qmon.model.program.info import Acquisition
from qmon.model.trace import COMMAND, NEVER, NONE, Stage, join
from qmon.programs.cycles.records import Records

LETTERS = "WRabcM"
STAGES = tuple(map(Stage, LETTERS, ("upload", "download", "kernel", "kernel", "kernel", "other")))
MS = 1_000_000


def commands(text, step_ns=MS):
    rows = np.full(len(text), NONE, COMMAND)
    rows["stage"], rows["queue"], rows["bytes"] = list(map(LETTERS.index, text)), 0, 100
    rows["call_start"] = rows["call_end"] = rows["start"] = step_ns * np.arange(len(text))
    rows["end"] = rows["start"] + step_ns // 2
    return rows


def through(rows, pieces=7, acquisition=None):
    records = Records(acquisition)
    given = [records.add(part, STAGES, int(part["call_start"][-1]) + 1) for part in np.array_split(rows, pieces)]
    given.append(records.add(rows[:0], STAGES, NEVER))
    return records, *(join(list(column)) for column in zip(*given, strict=True))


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
    records, rows, fills = through(commands(before + cycle * turns), pieces)
    assert len(rows) == len(before) + len(cycle) * turns
    assert turns - 1 <= len(fills) == records.count_into(Totals()).ledger.processed <= turns + 1
    assert records.pace.per_s(records.pace.records) == pytest.approx(1000 / len(cycle), rel=0.01)


def test_rare_housekeeping_does_not_lengthen_the_cycle():
    assert len(through(commands(("WaR" * 100 + "b") * 10))[2]) == 1000


def test_commands_in_no_order_have_no_records_but_a_byte_rate():
    records, rows, fills = through(commands("".join(np.random.default_rng(0).choice(list(LETTERS), 3000))))
    assert (len(fills), set(rows["record"]), records.pace.records) == (0, {NONE}, 0)
    assert records.pace.uploaded_bytes == 100 * (rows["stage"] == 0).sum()


def test_a_result_read_a_turn_later_stays_with_its_record():
    rows = commands("Wa" + "WaR" * 100)
    rows["queue"] = [0, 0, *(queue % 2 for turn in range(1, 101) for queue in (turn, turn, turn - 1))]
    rows = through(rows)[1]
    assert all(len(set(rows["queue"][rows["record"] == record])) == 1 for record in range(90))


def test_the_rate_is_that_of_the_latest_cycle():
    records, *_ = through(commands("WaR" * 1000 + "WabcR" * 2000), pieces=100)
    assert records.pace.per_s(records.pace.records) == pytest.approx(200, rel=0.01)


def test_a_stall_shows_as_latency_against_the_instruments_schedule():
    rows, period_ns = commands("WaR" * 100, 1000), 10 * MS
    due_ns = np.repeat(np.arange(100) * period_ns, 3)
    for name in ("call_start", "call_end", "start", "end"):
        rows[name] += np.where(due_ns // period_ns // 3 == 20, 625 * MS, due_ns)
    records, _, fills = through(rows, acquisition=Acquisition(period_ns, 6))
    latency_ms = (fills["end"] - fills["complete"]) / MS
    assert latency_ms[59:64] == pytest.approx([0, 25, 15, 5, 0], abs=0.1)
    assert records.count_into(Totals()).deadline_used.maximum == pytest.approx(0.5, abs=0.01)


def test_threads_with_a_queue_each_may_call_in_any_order():
    queues = np.random.default_rng(0).permutation(np.repeat(range(3), 900))
    turns = [iter("WaR" * 300) for _ in range(3)]
    rows = commands("".join(next(turns[queue]) for queue in queues))
    rows["queue"] = queues
    assert len(through(rows)[2]) == 900


def test_two_queues_in_step_make_two_records_a_turn():
    rows = commands("WWaaRR" * 100)
    rows["queue"] = np.arange(600) % 2
    assert len(through(rows)[2]) == 200

"""Saves that are started by hand, and what a slow disk does to them and to the output."""

import json
import re
import threading
from dataclasses import replace

import h5py
import numpy as np
import pytest

from qmon.analysis.saving import saves_of
from qmon.analysis.status import State, status
from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.messages import Notice
from qmon.model.processing import StateRestarted
from qmon.model.results.saving import StopSaving, save_request
from qmon.model.samples import SampleFormat
from qmon.results.formats.hdf5 import H5File
from qmon.results.saving import memory
from tests.results.bench import IMAGE, PEAK, PERIOD_NS, Bench, checked_records, eventually, lists_of
from tests.systems import WINDOWS

MIB = 1 << 20
LARGE = ArrayInfo("large", "int32", (Axis("column", MIB // 4),))


@pytest.fixture
def disk_runs(monkeypatch):
    """Writes wait until this event is set."""
    runs = threading.Event()
    write = H5File.write
    monkeypatch.setattr(H5File, "write", lambda *arguments: runs.wait(60) and write(*arguments))
    return runs


def test_a_stalled_disk_holds_no_block_and_what_is_skipped_is_listed(tmp_path, disk_runs):
    bench = Bench(results=(LARGE,))
    bench.save(path := tmp_path / "s.h5", keep_memory="8MiB")
    for record in (*range(10, 25), *range(27, 30)):  # two are lost to an overrun
        result = bench.put(record)
        eventually(lambda result=result: not result.users)
        result.parts[0][:] = 255
    assert (bench.status().skipped, bench.status().why_skipped) == (10, memory.SLOW_DISK)
    disk_runs.set()
    bench.settle()
    bench.put(30, 2)
    bench.close(42)
    lists = lists_of(path)
    assert checked_records(path, MIB // 4) == [*range(10, 18), 30, 31]
    assert (lists["gaps"], lists["unwritten"]) == ([[18, 12], [32, 10]], [[18, 7], [27, 3]])
    assert (bench.status().state, bench.status().missing, bench.totals.unsaved) == ("closed", 2, 10)


def test_an_output_with_input_has_no_room_while_the_disk_is_stalled_and_skips_nothing(tmp_path, disk_runs):
    bench = Bench(record_bytes=MIB, output=(path := tmp_path / "o.h5"), arrays="input", keep_memory="4MiB")
    for record in range(4):
        assert bench.sink.holds_the_ring and bench.sink.has_room(1)
        bench.put(record, taken_ns=10**9)
    assert not bench.sink.has_room(1)
    disk_runs.set()
    eventually(lambda: bench.sink.has_room(4))
    bench.close()
    assert checked_records(path, MIB // 4) == [0, 1, 2, 3]


def test_the_history_goes_on_while_an_event_waits_for_the_disk(tmp_path, disk_runs):
    options = {"keep": "peak", "keep_before": "10records", "keep_memory": "24KiB", "arrays": "input"}
    bench = Bench(results=(IMAGE, PEAK), record_bytes=1024)
    bench.save(path := tmp_path / "s.h5", **options)
    for record in range(300):
        bench.put(record, peaks=record in (20, 299))
    disk_runs.set()
    bench.close()
    assert (checked_records(path, 256), bench.totals.unsaved) == ([*range(10, 21), *range(289, 300)], 0)


def test_large_input_is_not_copied_when_the_deadline_is_near(tmp_path):
    bench = Bench(record_bytes=4 * MIB)
    bench.save(path := tmp_path / "s.h5", arrays="image,input")
    for record, late_ms in enumerate((9, 1, 9, 1)):
        bench.put(record, taken_ns=late_ms * 10**6, deadline_ns=10**7)
    bench.close()
    with h5py.File(path) as file:
        assert file["input"].shape == (2, MIB)
        assert (file["input"][:] == [[1], [3]]).all()
        assert file["unwritten"][:].tolist() == file["gaps"][:].tolist() == [[0, 1], [2, 1]]
    assert bench.status().why_skipped == memory.NO_HEADROOM


@pytest.mark.parametrize(
    ("options", "saved"),
    [
        ({"records": 500}, [*range(7, 107), *range(110, 510)]),
        ({"duration": "1.5s"}, [*range(7, 107), *range(110, 157)]),
        ({"keep": "peak", "records": 5}, [8, 10, 12, 14, 16]),
    ],
)
def test_a_save_ends_at_its_limit_exactly(tmp_path, options, saved):
    bench = Bench(results=(IMAGE, PEAK))
    bench.put(0, 7)
    assert bench.save(path := tmp_path / "s.npy", **options).first_record == 7
    for record in (7, *range(110, 900, 100)):
        bench.put(record, 100, np.arange(100) % 2)
    eventually(lambda: bench.status().state == "closed")
    assert (checked_records(path), lists_of(path)["record"], bench.status().saved) == (saved, saved, len(saved))
    assert sum(lists_of(path)["gaps"][-1]) <= saved[-1]
    bench.close()


def test_a_timed_save_ends_while_the_source_is_silent(tmp_path):
    bench = Bench()
    bench.save(path := tmp_path / "s.h5", duration="1s")
    bench.put(0)
    eventually(lambda: bench.status().state == "closed")
    assert checked_records(path) == [0]
    bench.close()


def test_a_save_begins_in_the_past_that_the_run_keeps(tmp_path):
    bench = Bench(keep_before="0.5s", arrays="image,input")
    for record in range(0, 200, 8):
        bench.put(record, 8)
    bench.time_ns = 200 * PERIOD_NS
    assert "less than 2s" in str(bench.save(tmp_path / "far.h5", keep_before="2s").error)
    for name, options, first in (("a.h5", {}, 149), ("b.npy", {"keep_before": "5records", "arrays": "input"}, 199)):
        assert bench.save(tmp_path / name, records=3, **options).first_record == first
        end = bench.put(bench.ledger.produced, 4).block.record + 3
        assert bench.ask(StopSaving()).error is None
        assert checked_records(tmp_path / name) == list(range(first, end))
    bench.close()


def test_a_past_that_the_run_does_not_keep_is_refused(tmp_path):
    for options, words in (({}, "keeps no history"), ({"keep_before": "1s"}, "does not hold these arrays")):
        bench = Bench(**options)
        bench.put(0)
        assert words in str(bench.save(tmp_path / "s.h5", keep_before="1s", arrays="input").error)
        bench.close()
    assert not list(tmp_path.iterdir())


def test_typed_results_keep_their_shapes_axes_and_flags(tmp_path):
    depth = Axis("depth", 3, "µm", 5, 0.5)
    arrays = (
        ArrayInfo("image", "float32", (Axis("row", 2), depth), "dB"),
        ArrayInfo("field", "complex64", (depth,)),
        ArrayInfo("record", "uint32"),
    )
    bench = Bench(results=arrays, source={"shape": (3, 2)})
    bench.save(tmp_path / "s.h5", arrays="results,input")
    bench.put(3, 2)
    bench.sink.hear(StateRestarted((7,)))
    bench.put(7, 2)
    bench.close()
    with h5py.File(tmp_path / "s.h5") as file:
        assert file["results"] == file["arrays/image"]
        assert (file["results"].attrs["unit"], file["input"].shape) == ("dB", (4, 3, 2))
        for array in arrays:
            stored = file["arrays"][array.name]
            assert (stored.shape, stored.dtype) == ((4, *array.shape), array.dtype)
            assert (stored[:].view("<i4").reshape(4, -1) == [[3], [4], [7], [8]]).all()
        assert [dimension.label for dimension in file["results"].dims] == ["record", "row", "depth"]
        scale = file["arrays/field"].dims[1][0]
        assert (scale[:].tolist(), scale.attrs["unit"]) == ([5, 5.5, 6], "µm")
        assert file["restarted"][:].tolist() == [7]


def test_a_measure_that_is_removed_reads_as_not_measured(tmp_path):
    bench = Bench(results=(IMAGE, PEAK), output=(path := tmp_path / "o.csv"))
    bench.put(0, peaks=2.5)
    bench.change(replace(bench.setup, plan=replace(bench.setup.plan, results=(IMAGE,))))
    bench.put(1)
    bench.close()
    assert [line.split(",")[-2:] for line in path.read_text().splitlines()] == [
        ["image[5]", "peak"],
        ["0", "2.5"],
        ["1", "nan"],
    ]


def test_a_measure_that_is_added_too_late_for_a_file_is_named(tmp_path):
    bench = Bench(results=(IMAGE,), output=tmp_path / "o.h5")
    bench.put(0)
    bench.change(replace(bench.setup, plan=replace(bench.setup.plan, results=(IMAGE, PEAK))))
    bench.put(1, peaks=2.5)
    bench.close()
    assert sum("peak was added after" in getattr(message, "text", "") for message in bench.sent) == 1


def test_iq_input_is_a_sigmf_recording_with_a_capture_after_each_gap(tmp_path):
    source = {"format": SampleFormat("ci16"), "sample_rate": 1000, "centre_frequency": 1e6}
    bench = Bench(source=source)
    bench.save(tmp_path / "s.h5", arrays="image,input")
    records = list(range(0, 240, 2))
    for record in records:
        bench.put(record)
    bench.close()
    meta = json.loads((tmp_path / "s.sigmf-meta").read_text())
    assert (meta["global"]["core:datatype"], meta["global"]["core:sample_rate"]) == ("ci16_le", 1000)
    assert meta["captures"][5] == {"core:sample_start": 30, "core:global_index": 60, "core:frequency": 1e6}
    assert checked_records(tmp_path / "s.sigmf-meta") == checked_records(tmp_path / "s.h5") == records


def test_saving_starts_and_stops_within_a_run(start, until, tmp_path):
    data = np.random.default_rng(0).integers(0, 256, (64, 4096), np.uint8)
    data.tofile(source := tmp_path / "in.h5.bin")
    (tmp_path / "taken.h5").write_text("mine")
    session = start(source=source, workload="copy", record_size=4096, rate=400, loop="true", batch=4, on_overrun="wait")
    answers = []
    until(session, lambda: session.history.totals.ledger.processed)
    session.send(save_request(str(tmp_path / "taken.h5"), {}), answers.append)
    until(session, lambda: answers)
    assert "already exists" in str(answers[0].error) and (tmp_path / "taken.h5").read_text() == "mine"
    session.send(request := save_request(str(tmp_path / "s.h5"), {"arrays": "results,input"}), answers.append)
    session.send(save_request(str(tmp_path / "one.h5"), {}, snapshot=True))
    until(session, lambda: (found := saves_of(session.history).find(request.key)) and found.saved > 20)
    session.send(StopSaving(request.key), answers.append)
    until(session, lambda: len(answers) == 3)
    for name, rows in (("s.h5", saves_of(session.history).find(request.key).saved), ("one.h5", 1)):
        with h5py.File(tmp_path / name) as file:
            records = file["record"][:]
            assert records[0] > 0 and records.tolist() == list(range(records[0], records[0] + rows))
            assert (len(file["gaps"]), file.attrs["produced"]) == (0, records[-1] + 1)
            np.testing.assert_array_equal(file["results"], data[records % 64])
    assert lists_of(tmp_path / "s.h5")["record"][0] == answers[1].first_record
    assert sorted(one.name for one in tmp_path.iterdir()) == ["in.h5.bin", "one.h5", "s.h5", "taken.h5"]


def test_a_failure_of_saving_raises_the_alarm_and_the_run_goes_on(start, until, tmp_path):
    session = start(record_size=4096, rate=100, on_overrun="wait")
    history = session.history
    until(session, lambda: history.setup)
    session.send(save_request(str(path := tmp_path / "s.h5"), {}))
    until(session, lambda: any(one.saved for one in saves_of(history).statuses))
    path.write_bytes(b"") if WINDOWS else path.unlink()  # Windows deletes no open file
    until(session, lambda: history.account.new_faults and history.totals.unsaved)
    assert f"{path} was {'overwritten' if WINDOWS else 'deleted'}" in status(history).reason
    assert status(history).reason.count(str(path)) == 1
    assert [(one.saved, one.saved_bytes) for one in saves_of(history).statuses] == [(0, 0)]
    assert (status(history).state, session.running) == (State.NOT_SAVING, True)
    session.send(save_request(str(tmp_path / "again.h5"), {}))
    until(session, lambda: not history.account.new_faults)


@pytest.mark.parametrize("block", [1, 7, 100])
@pytest.mark.parametrize(
    ("records", "saved"),
    [(1, [*range(10, 21)]), (3, [*range(10, 23)]), (4, [*range(10, 23), *range(40, 51)])],
)
def test_the_history_of_an_event_comes_on_top_of_the_count(tmp_path, block, records, saved):
    bench = Bench(results=(IMAGE, PEAK))
    bench.save(path := tmp_path / "s.h5", keep="peak", keep_before="10records", keep_after="2records", records=records)
    for first in range(0, 100, block):
        bench.put(first, block, np.isin(np.arange(first, first + block), (20, 50, 80)))
    bench.close()
    assert (checked_records(path), bench.status().wanted) == (saved, len(saved))


@pytest.mark.parametrize("suffix", [".h5", ".npy"])
def test_a_single_file_replaces_an_old_series_only_with_consent_and_spares_other_files(tmp_path, suffix):
    bench = Bench()

    def save(stem, **options):
        if not (error := bench.save(tmp_path / f"{stem}{suffix}", records=2, **options).error):
            bench.put(bench.ledger.produced, 2)
            eventually(lambda: bench.status().state == "closed")
        return error

    assert save("s", split="1records") is None and save("s-2026") is None
    (tmp_path / f"s-2027{suffix}").write_text("mine")
    assert f"s-0001{suffix} already exists" in str(save("s"))
    assert save("s", force="true") is None
    assert {one.name.partition(".")[0] for one in tmp_path.iterdir()} == {"s", "s-2026", "s-2027"}
    bench.close()


@pytest.mark.parametrize("name", ["s.h5", "s.tif", "s.npy", "s.bin"])
def test_a_size_with_no_room_for_a_record_is_refused_and_the_advised_one_is_met(tmp_path, name):
    bench = Bench(results=(LARGE,))
    error = bench.save(tmp_path / name, split="100KiB").error
    assert not list(tmp_path.iterdir())
    least = int(re.search(r"Set split to (\d+)KiB", str(error))[1])
    assert bench.save(tmp_path / name, split=f"{least}KiB").error is None
    bench.put(0, 2)
    bench.close()
    assert MIB <= max(one.stat().st_size for one in tmp_path.iterdir()) <= least << 10


@pytest.mark.parametrize(("name", "remark"), [("y.tff", " as raw bytes"), ("y.bin", ""), ("y.tif", "")])
def test_raw_bytes_under_another_name_are_pointed_out(tmp_path, name, remark):
    bench = Bench()
    bench.save(path := tmp_path / name)
    bench.put(0)
    bench.close()
    assert bench.last_sent(Notice).text == f"Saved 1 record to {path}{remark}."

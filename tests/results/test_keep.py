"""Keeping records by a condition, and splitting a save into files."""

import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qmon.acquisition.buffers import Block
from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.errors import BadInput
from qmon.model.results.columns import parts_read
from qmon.model.results.condition import Condition
from qmon.model.results.file_names import series_of
from qmon.model.results.saving import save_request
from qmon.model.results.spans import Span
from qmon.results.saving.keeper import Keeper
from qmon.results.saving.past import Past
from qmon.results.saving.piece import Piece
from tests.results.bench import (
    FORMATS,
    IMAGE,
    PEAK,
    PERIOD_NS,
    Bench,
    checked_records,
    expand,
    lists_of,
    make_setup,
)

# For each block: how many records were lost before it, and whether the condition holds for each of its own.
BLOCKS = st.lists(
    st.tuples(st.sampled_from([0, 0, 0, 1, 4]), st.lists(st.sampled_from([0, 0, 0, 0, 1]), min_size=1, max_size=12)),
    min_size=1,
    max_size=14,
)
MARGINS = st.tuples(st.integers(0, 9), st.booleans())  # in records, and whether it is given as a time


def span_of(margin):
    return Span(margin[0] * PERIOD_NS / 1e9, "s") if margin[1] else Span(margin[0], "records")


def numbered_blocks(blocks):
    record = 0
    for lost, hits in blocks:
        yield record + lost, np.array(hits, bool)
        record += lost + len(hits)


def expected(blocks, before, after):
    """For each processed record, its event's first hit, or None if it is left out."""
    hits = {first + at: hit for first, some in numbered_blocks(blocks) for at, hit in enumerate(some)}
    fates = {}
    for is_kept, run in itertools.groupby(hits, lambda one: any(map(hits.get, range(one - after, one + before + 1)))):
        records = list(run)
        fates |= dict.fromkeys(records, next(filter(hits.get, records)) if is_kept else None)
    return fates


class Told(list):
    def keep(self, piece):
        triggers = np.broadcast_to(piece.triggers, piece.count)
        for at in range(piece.count):
            self.append((piece.record + at, triggers[at] if piece.chosen is None or piece.chosen[at] else None))

    def leave_out(self, record, count):
        self.extend((one, None) for one in range(record, record + count))


@settings(max_examples=150)
@given(BLOCKS, MARGINS, MARGINS, st.integers(1, 12))
def test_each_record_is_kept_or_left_out_once_and_in_order(blocks, before, after, piece_records):
    past = Past(span_of(before))
    keeper = Keeper(past, span_of(after))
    told = Told()
    for first, hits in numbered_blocks(blocks):
        block = Block(first, len(hits), first * PERIOD_NS, (first + len(hits)) * PERIOD_NS)
        chosen = keeper.choose(block, hits)
        for at in range(0, len(hits), piece_records):
            past.add(Piece(block, first + at, min(piece_records, len(hits) - at), None))
        keeper.settle(block, hits, chosen, told)
    keeper.finish(told)
    assert told == list(expected(blocks, before[0], after[0]).items())


@settings(max_examples=14)
@given(BLOCKS, MARGINS, MARGINS, st.sampled_from(FORMATS), st.booleans(), st.sampled_from([7, 1000]))
def test_the_files_hold_the_kept_records_and_list_the_events(blocks, before, after, name, is_output, per_file):
    options = {"keep": "peak > 0", "keep_before": span_of(before), "keep_after": span_of(after)}
    options |= {"split": f"{per_file}records", "arrays": "input" if per_file == 7 or "sigmf" in name else "image"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        bench = Bench(results=(IMAGE, PEAK), **options | {"output": path} if is_output else {})
        assert is_output or bench.save(path, **options).error is None
        for first, hits in numbered_blocks(blocks):
            bench.put(first, len(hits), hits)
        bench.close()
        saved = [checked_records(member) for member in series_of(path)]
        lists = [lists_of(member) for member in series_of(path)]
    fates = expected(blocks, before[0], after[0])
    kept = [record for record, trigger in fates.items() if trigger is not None]
    assert saved == ([kept[at : at + per_file] for at in range(0, len(kept), per_file)] or [[]])
    assert [record for one in lists for record in expand(one["left_out"])] == sorted(fates.keys() - kept)
    events = {record: event[2] for one in lists for event in one["events"] for record in expand([event])}
    assert {record: events[record] for record in events if record in fates} == {one: fates[one] for one in kept}
    status = bench.status()
    assert (status.events, status.skipped, bench.totals.unwritten) == (len(set(fates.values()) - {None}), 0, 0)


@pytest.mark.parametrize("batch", [1, 12])
@pytest.mark.parametrize(("record_frames", "kept"), [(0, [3, 4, 5, 6, 7]), (6, [4, 5, 6])], ids=["signal", "shots"])
def test_the_records_of_a_signal_cover_all_the_time_around_a_match(tmp_path, batch, record_frames, kept):
    options = {"keep": "peak > 0", "keep_before": "25ms", "keep_after": "2ms", "output": tmp_path / "o.h5"}
    bench = Bench(results=(IMAGE, PEAK), source={"record_frames": record_frames}, **options)
    for first in range(0, 12, batch):
        bench.put(first, batch, np.arange(first, first + batch) == 6)
    bench.close()
    assert checked_records(tmp_path / "o.h5") == kept


@pytest.mark.parametrize(
    ("formula", "holds"),
    [
        ("a > 1", [0, 1, 0]),
        ("a", [1, 1, 0]),
        ("0 < a <= 1 or b[1] == 7", [1, 0, 1]),
        ("not a > 1 and abs(-b[0]) ** 2 % 5 != 1", [0, 0, 1]),
        ("a / 0 > 0", [1, 1, 0]),
        ("b[0] - 2 < 0", [1, 0, 0]),
        ("max( b ) >= 3", [0, 1, 1]),
    ],
)
def test_a_formula_is_evaluated_for_each_record(formula, holds):
    values = {"a": np.float32([[1], [2], [np.nan]]), "b": np.uint8([[1, 0], [3, 0], [5, 7]])}
    assert Condition(formula).holds(values | {"max(b)": values["b"].max(1, keepdims=True)}).tolist() == holds


@pytest.mark.parametrize(
    "texts",
    [
        *({"keep": text} for text in ("", "1 > 0", "a >", "a.b", "f(a)", "max(a, b)", "a[b]", "'a'", "a" * 400)),
        *({"keep": text} for text in ("a\0", "-" * 290, "a > " + "9" * 290 + "j", "__import__('os')", "a is 1")),
        *({"keep-before": text} for text in ("5", "4GiB", "-1s", "1.5records", "nan s", "1e99s")),
        *({"split": text} for text in ("1000", "4G", "4M", "10B", "records")),
        {"arrays": " , "},
        {"records": "0"},
        {"buffers": "4"},
    ],
)
def test_bad_options_are_refused(texts):
    with pytest.raises(BadInput):
        save_request("a.h5", texts)


@pytest.mark.parametrize(
    ("keep", "words"), [("peek > 1", "Did you mean peak"), ("image > 1", r"max\(image\)"), ("image[6] > 1", r"\[5\]")]
)
def test_a_formula_must_name_scalars(tmp_path, keep, words):
    with pytest.raises(BadInput, match=words):
        Bench(results=(IMAGE, PEAK), output=tmp_path / "o.h5", keep=keep)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("keep", ["peak > -30", "-30.0 < peak", "peak[0] <= -30", "-30 < peak < 1", "not peak > -30"])
def test_a_threshold_in_db_on_linear_power_is_refused_with_its_linear_value(tmp_path, keep):
    with pytest.raises(BadInput, match=r"For -30 dB, write 0\.001\.$"):
        Bench(results=(replace(PEAK, is_power=True),), output=tmp_path / "o.h5", keep=keep)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("keep", "is_power"), [("peak > -30", False), ("peak > 1e-3", True), ("peak - 5 > -3", True), ("-peak < 3", True)]
)
def test_other_thresholds_are_accepted(keep, is_power):
    setup = make_setup((IMAGE, replace(PEAK, is_power=is_power)))
    assert parts_read(Condition(keep), setup) == {"peak": 1}


def test_a_measure_of_a_spectrum_is_linear_power_too(start, tmp_path):
    session = start(workload="spectrum", output=tmp_path / "o.h5", keep="max(spectra) > -20", records=4)
    session.wait()
    assert str(session.history.finished.error).endswith("For -20 dB, write 0.01.")
    assert not list(tmp_path.iterdir())


def test_a_measure_is_computed_for_the_formula_of_the_output_and_of_a_later_save(start, until, tmp_path):
    shots = np.zeros((40, 64), "<i2")
    shots[[10, 12, 30], 5] = 900
    shots[20] = -7
    shots.tofile(source := tmp_path / "in.bin")
    options = {"keep": "max(input) > 500", "keep_before": "2records", "keep_after": "1records", "arrays": "input"}
    options |= {"workload": "copy", "record_size": 128, "rate": 400, "batch": 4, "on_overrun": "wait", "loop": "true"}
    session = start(source=source, output=tmp_path / "o.h5", **options)
    until(session, lambda: session.history.totals.ledger.processed > 40)
    session.send(save_request(str(tmp_path / "dips.npy"), {"keep": "mean(input) < -5", "records": "2"}))
    until(session, lambda: [one for one in session.summary()["saves"] if one["closed"]])
    session.stop()
    session.wait()
    lists = lists_of(tmp_path / "o.h5")
    assert lists["events"][:2] == [[8, 6, 10], [28, 4, 30]]
    np.testing.assert_array_equal(lists["results"], shots[np.array(lists["record"]) % 40])
    np.testing.assert_array_equal(np.load(tmp_path / "dips.npy").view("<i2"), shots[[20, 20]])
    assert not any(session.summary()["losses"].values())


@pytest.mark.parametrize("is_output", [True, False])
def test_only_the_last_record_can_be_kept(tmp_path, is_output):
    path = tmp_path / "o.tif"
    bench = Bench(**{"output": path, "keep": "last"} if is_output else {})
    assert is_output or bench.save(path, keep="last", records=8).error is None
    for record in (0, 3, 6, 9):
        bench.put(record, 3)
    bench.close()
    last = 11 if is_output else 7
    assert (checked_records(path), lists_of(path)["left_out"]) == ([last], [[0, last]])


def test_a_history_that_cannot_fit_is_refused(tmp_path):
    options = {"results": (IMAGE, PEAK), "record_bytes": 1 << 20, "arrays": "input", "output": tmp_path / "o.h5"}
    with pytest.raises(BadInput, match=r"takes 200 MiB of memory, which keep-memory does not allow"):
        Bench(keep="peak", keep_before="2s", keep_memory="100MiB", **options)
    with pytest.raises(BadInput, match=r"takes 8\.24 TiB of memory, and qmon takes at most half"):
        Bench(keep_before="24h", **options)
    assert not list(tmp_path.iterdir())


def test_a_history_that_outgrows_its_memory_is_a_listed_loss(tmp_path):
    options = {"keep": "peak", "keep_before": "1s", "keep_memory": "16KiB", "arrays": "input"}
    setup = make_setup((IMAGE, PEAK), 1024, {"kind": "LIVE"}, output=(path := tmp_path / "o.h5"), **options)
    bench = Bench(replace(setup, rate=None))
    for record in range(200):
        bench.put(record, peaks=record == 150)
        bench.settle()
    bench.close()
    assert checked_records(path, 256) == list(range(135, 151))
    assert (lists_of(path)["unwritten"], bench.totals.unsaved) == ([[50, 85]], 85)
    assert "keep-memory" in bench.status().why_skipped


@pytest.mark.parametrize("name", FORMATS)
def test_a_split_by_size_keeps_each_file_within_it(tmp_path, name):
    bench = Bench(output=(path := tmp_path / name), split="600KiB" if name == "o.h5" else "20KiB")
    count = 25_000 if name == "o.h5" else 2000
    for record in range(0, count, 500):
        bench.put(record, 500)
    bench.close()
    assert [record for member in series_of(path) for record in checked_records(member)] == list(range(count))
    sizes = [one.stat().st_size for one in tmp_path.iterdir() if "about" not in one.name]
    limit = (600 if name == "o.h5" else 20) << 10
    assert len(series_of(path)) > 2 and limit / 2 < max(sizes) <= limit


def test_a_split_by_time_has_no_file_for_a_period_with_no_record(tmp_path):
    bench = Bench(output=(path := tmp_path / "night.h5"), split="1s")
    bench.put(0, 130)
    bench.put(420, 100)
    bench.close(530)
    lists = [lists_of(member) for member in series_of(path)]
    assert [(one["record"][0], len(one["record"])) for one in lists] == [(0, 100), (100, 30), (420, 80), (500, 20)]
    assert [one["gaps"] for one in lists] == [[], [[130, 290]], [], [[520, 10]]]
    assert [one.name for one in series_of(path)] == [f"night-000{number}.h5" for number in (1, 2, 3, 4)]


def test_a_new_series_replaces_all_of_an_old_one_but_only_with_consent(run, tmp_path):
    options = {"workload": "copy", "rate": "max", "output": (path := tmp_path / "o.npy"), "split": "2records"}
    run(records=6, **options)
    assert "already exists" in str(run(records=2, **options).history.finished.error)
    assert "is the source" in str(run(source=series_of(path)[2], force=True, **options).history.finished.error)
    assert run(records=2, force=True, **options).history.finished.error is None
    assert sorted(one.name for one in tmp_path.iterdir()) == ["o-0001.npy", "o-0001.npy.about.h5"]


def test_a_change_of_shape_begins_the_next_file_of_a_save_by_hand(tmp_path):
    bench = Bench()
    (tmp_path / "s-0002.h5").write_text("mine")
    bench.save(tmp_path / "s.h5")
    bench.put(0, 2)
    bench.change(make_setup((IMAGE, PEAK)))  # a measure that is added later changes nothing
    bench.put(2, 2)
    bench.change(make_setup((ArrayInfo("line", "int32", (Axis("column", 4),)),)))
    bench.put(5, 2)
    bench.close()
    assert (checked_records(tmp_path / "s.h5"), checked_records(tmp_path / "s-0003.h5", 4)) == ([0, 1, 2, 3], [5, 6])
    assert (bench.status().error, bench.status().files, (tmp_path / "s-0002.h5").read_text()) == (None, 2, "mine")


def test_retuning_begins_the_next_file_at_the_first_retuned_record(start, until, tmp_path):
    session = start(source="sim:radio", workload="radio", param="tune_khz=300", on_overrun="wait")
    until(session, lambda: session.history.setup)
    session.send(save_request(str(tmp_path / "s.h5"), {}))
    until(session, lambda: [one for one in session.summary()["saves"] if one["records"]])
    session.change(session.settings.with_options({"param": "tune_khz=550"}))
    until(session, lambda: session.summary()["saves"][0]["files"] == 2)
    session.stop()
    session.wait()
    with h5py.File(tmp_path / "s.h5") as first, h5py.File(tmp_path / "s-0002.h5") as second:
        assert [one["arrays/baseband"].attrs["centre_frequency"] for one in (first, second)] == [100.3e6, 100.55e6]
        assert first["record"][-1] + 1 == second["record"][0] == second["changes"]["record"][0]

"""Files must survive a kill between any two writes, or at any page boundary within a write, and a full disk."""

import errno
import os
import shutil
from contextlib import closing
from dataclasses import replace

import h5py
import numpy as np
import pytest

from qmon.model.counts import Ledger
from qmon.model.errors import Failure
from qmon.model.messages import Totals
from qmon.model.processing import ResultsChanged
from qmon.model.results.file_names import about_path, gaps_path, series_of
from qmon.results.formats import hdf5_layout
from qmon.results.formats.disk import PAGE_BYTES, DiskFile, split
from qmon.results.saving import space
from qmon.results.saving.mend import mend_output
from qmon.station.session import Session
from tests.results.bench import (
    FORMATS,
    IMAGE,
    PEAK,
    Bench,
    checked_records,
    expand,
    listed,
    lists_of,
    read,
    read_lists,
)


def put_batches(bench, counts, seed=0, hit_share=0.0):
    """Blocks of those sizes with gaps and holes among them, written a list at a time. Returns their records."""
    random = np.random.default_rng(seed)
    records = []
    for sizes in counts:
        for count in sizes:
            record = bench.ledger.produced + int(random.integers(0, 3))
            bench.put(record, count, random.random(count) < hit_share, holed=(record,) * (record % 7 == 0))
            records += range(record, record + count)
        bench.settle()
    return records


@pytest.fixture
def after_each_write(monkeypatch):
    """Makes every write stop where a page ends, and calls a check after each change to a file."""

    def install(check):
        write = DiskFile._write_some
        resize = DiskFile.resize

        def write_some(self, offset, buffers):
            written = write(self, offset, split(buffers, PAGE_BYTES - offset % PAGE_BYTES)[0])
            if not self.path.name.endswith(".new"):
                check()
            return written

        def resized(self, nbytes):
            resize(self, nbytes)
            check()

        monkeypatch.setattr(DiskFile, "_write_some", write_some)
        monkeypatch.setattr(DiskFile, "resize", resized)

    return install


def test_hdf5_is_valid_after_every_write(tmp_path, monkeypatch, after_each_write):
    monkeypatch.setattr(hdf5_layout, "_ARRAY_CHUNK_BYTES", 2 * IMAGE.nbytes)  # so that the index grows to three levels
    bench = Bench(output=(path := tmp_path / "o.h5"))
    seen = []
    after_each_write(lambda: seen.append(len(checked_records(path))))
    bench.sink.hear(ResultsChanged(0, "reloaded"))
    records = put_batches(bench, [[1], [2, 1], [124], [1], [3, 130], [7900, 30], [1, 1]])
    bench.close(9000)
    assert checked_records(path) == records
    assert len(seen) > 200 and seen == sorted(seen)


@pytest.mark.parametrize("name", FORMATS)
def test_a_series_with_events_is_valid_after_every_write(tmp_path, after_each_write, name):
    options = {"keep": "peak > 0", "keep_before": "2records", "keep_after": "1records", "split": "40records"}
    bench = Bench(results=(IMAGE, PEAK), output=(path := tmp_path / name), **options)
    seen = []

    def check():
        for member in series_of(path)[-1:]:
            records = checked_records(member)
            if name == "o.npy":  # the file beside it is the same for every format
                described = lists_of(member)["record"]
                assert described[: len(records)] == records[: len(described)]
            seen.append(member)

    after_each_write(check)
    put_batches(bench, [[9, 1, 30], [1, 1, 25], [40]], hit_share=0.15)
    bench.close()
    assert len(set(seen)) > 1 and len(seen) > 20


@pytest.mark.parametrize("name", ["o.bin", "o.sigmf-meta"])
def test_a_long_list_of_gaps_is_whole_after_every_write(tmp_path, after_each_write, name):
    bench = Bench(output=(path := tmp_path / name))
    after_each_write(lambda: checked_records(path))
    records = put_batches(bench, [[1, 2] * 20] * (14 if name == "o.bin" else 6))
    bench.close(9000)
    assert checked_records(path) == records
    assert (gaps_path(path) if name == "o.bin" else path).stat().st_size > 2 * PAGE_BYTES


def test_h5py_can_extend_and_edit_a_results_file(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5_layout, "_ARRAY_CHUNK_BYTES", IMAGE.nbytes)
    bench = Bench(output=(path := tmp_path / "o.h5"))
    bench.put(0, 4200)
    bench.close()
    with h5py.File(path, "r+") as edited:
        edited["results"].resize(9000, axis=0)
        edited["results"][4200:] = np.arange(4200, 9000).repeat(6).reshape(-1, 2, 3)
        edited["results"].attrs["note"] = "mine"
        edited.copy("record", "copied")
        del edited["time_s"]
    with h5py.File(path) as edited:
        assert (edited["results"][:] == np.arange(9000)[:, None, None]).all()
        assert (edited["results"].id.get_num_chunks(), len(edited["copied"][:])) == (9000, 4200)


@pytest.mark.parametrize("split_by", ["0", "3records"])
@pytest.mark.parametrize("name", FORMATS)
def test_the_output_of_a_killed_engine_is_repaired(tmp_path, name, split_by):
    (live := tmp_path / "live").mkdir()
    bench = Bench(output=live / name, split=split_by)
    bench.put(0, 2)
    bench.put(3, 2)
    bench.settle()
    path = shutil.copytree(live, tmp_path / "killed") / name
    bench.close()
    last = series_of(path)[-1] if split_by != "0" else path
    with (last.with_suffix(".sigmf-data") if "sigmf" in name else last).open("ab") as file:
        file.write(b"7,cut")
    setup = replace(bench.setup, settings=replace(bench.setup.settings, output=str(path)))
    totals = mend_output(setup, Totals(Ledger(produced=10, processed=7, dropped=1, in_flight=2)))
    lists = lists_of(last)
    assert (totals.unwritten, lists["gaps"][-1], lists["unwritten"]) == (3, [5, 5], [[5, 3]])
    assert checked_records(last) == lists["record"] == ([0, 1, 3, 4] if last == path else [4])
    assert name == "o.h5" or not any(one.read_bytes().endswith(b"cut") for one in path.parent.iterdir())
    with h5py.File(last if name == "o.h5" else about_path(last)) as file:
        assert [file.attrs[key] for key in ("produced", "lost_unwritten", "lost_aborted")] == [-1, 3, 2]
    if last.name == "o.bin":
        assert listed(path) == [("lost", 2, 1, 48), ("unwritten", 5, 3, 96), ("lost", 5, 5, 96)]


@pytest.mark.parametrize("name", ["o.bin", "o.h5"])
def test_a_real_kill_under_overload_leaves_every_row_with_its_number(settings, until, tmp_path, name):
    records = 4096
    np.repeat(np.arange(records, dtype="<i4"), 750).tofile(tmp_path / "in.bin")
    options = {"workload": "copy", "record_size": 3000, "rate": 100_000, "buffers": 4, "loop": "true"}
    options |= {"arrays": "input", "dtype": "i32", "split": "40records", "output": (path := tmp_path / name)}
    with closing(Session(settings(source=tmp_path / "in.bin", **options))) as session:
        until(session, lambda: session.history.totals.ledger.processed - session.history.totals.unwritten > 90)
        session.engine.process.kill()
        session.wait()
    parts = [read(member, 750) for member in series_of(path)]
    numbers = [number for _, some in parts for number in some]
    assert (np.concatenate([rows for rows, _ in parts]) == (np.array(numbers) % records)[:, None]).all()
    assert 90 < len(numbers) < numbers[-1] and numbers == sorted(set(numbers))
    totals = session.history.totals
    assert totals.unwritten == max(0, totals.ledger.processed - len(numbers))


def _used(folder):
    return sum(one.stat().st_size for one in folder.iterdir())


@pytest.mark.parametrize("is_foreseen", [True, False], ids=["foreseen", "a quota"])
@pytest.mark.parametrize("options", [{}, {"keep": "peak > 0", "split": "1500records"}], ids=["all", "events"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_full_disk_leaves_whole_files_that_list_the_rest(tmp_path, monkeypatch, name, options, is_foreseen):
    bench = Bench(results=(IMAGE, PEAK), output=(path := tmp_path / name), **options)
    first = put_batches(bench, [[1000]], hit_share=0.9)
    size = _used(tmp_path) + 150_000
    write = DiskFile._write_some

    def write_within(self, offset, buffers):
        if (room := max(0, size - _used(tmp_path)) + self.size - offset) <= 0:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        return write(self, offset, split(buffers, room)[0])

    if is_foreseen:
        monkeypatch.setattr(space, "_READ_S", 0)
        usage = shutil.disk_usage(tmp_path)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(total=8, free=size - _used(tmp_path)))
    else:
        monkeypatch.setattr(DiskFile, "_write_some", write_within)
    records = first + put_batches(bench, [[3000], [9000], [5]], seed=1, hit_share=0.9)
    with pytest.raises(Failure, match=r"the disk at .* is full" if is_foreseen else "quota"):
        bench.close()
    members = series_of(path) or [path]
    saved = [record for member in members for record in checked_records(member)]
    status = bench.status()
    assert len(saved) == status.saved > 1000
    assert len(saved) + bench.totals.unwritten + status.left_out == len(records)
    assert options or saved == records[: len(saved)]
    if is_foreseen or not options:
        lists = [lists_of(member) for member in members]
        assert [record for one in lists for record in one["record"]] == saved
        assert sum(len(expand(one["unwritten"])) for one in lists) == bench.totals.unwritten > 0


def test_a_file_that_a_power_cut_left_short_opens_once_it_is_lengthened(tmp_path):
    bench = Bench(output=(path := tmp_path / "o.h5"))
    bench.put(0, 20_000)
    bench.settle()
    synced_bytes = path.stat().st_size
    bench.put(20_000, 20_000)
    bench.close()
    os.truncate(path, synced_bytes)
    with pytest.raises(OSError, match="truncated"):
        read_lists(path)
    os.truncate(path, synced_bytes + (1 << 21))
    with h5py.File(path) as file:
        assert (file["results"][:20_000, 0, 0] == file["record"][:20_000]).all()

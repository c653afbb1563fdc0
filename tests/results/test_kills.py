"""Files must survive a kill between any two writes, or at any page boundary within a write."""

import io
from contextlib import closing

import h5py
import numpy as np
import pytest

from qmon.acquisition.buffers import Block
from qmon.results.formats import hdf5_layout
from qmon.results.formats.disk import DiskFile, split
from qmon.results.formats.file import PAGE_BYTES, Mark
from qmon.results.formats.hdf5 import H5File
from qmon.results.formats.hdf5_layout import EmptyFile
from qmon.results.formats.raw import BinFile, gaps_path
from qmon.results.sink import ResultBlock
from qmon.station.session import Session

ROW_BYTES = 24


def rows_for(records):
    """Each result holds its record's number."""
    return np.repeat(np.asarray(records, "<i8"), ROW_BYTES // 8).view(np.uint8).reshape(-1, ROW_BYTES)


def batches(counts, seed=0):
    """Lists of result blocks of those sizes, with gaps and holes among them."""
    random, record = np.random.default_rng(seed), 0
    for sizes in counts:
        batch = []
        for count in sizes:
            record += int(random.integers(0, 3))
            block = Block(record, count, record, record + count, holed=(record,) * (record % 7 == 0))
            batch.append(ResultBlock(block, [rows_for(range(record, record + count))]))
            record += count
        yield batch


@pytest.fixture
def after_each_write(monkeypatch):
    """Makes every write stop where a page ends, and calls a check after each change to a file."""

    def install(check):
        write, resize = DiskFile._write_some, DiskFile.resize

        def write_some(self, offset, buffers):
            written = write(self, offset, split(buffers, PAGE_BYTES - offset % PAGE_BYTES)[0])
            check()
            return written

        def resized(self, nbytes):
            resize(self, nbytes)
            check()

        monkeypatch.setattr(DiskFile, "_write_some", write_some)
        monkeypatch.setattr(DiskFile, "resize", resized)

    return install


def numbers_from_gaps(rows, gaps):
    kept = np.ones(rows + sum(count for _, count in gaps), bool)
    for first, count in gaps:
        kept[first : first + count] = False
    return np.flatnonzero(kept)[:rows].tolist()


def read_hdf5(source):
    """The rows and their record numbers, after checking that the datasets are consistent."""
    with h5py.File(source) as file:
        results, records, gaps = file["results"][:], file["record"][:].tolist(), file["gaps"][:].tolist()
        assert len(results) == len(records) == len(file["time_s"][:])
        assert records == numbers_from_gaps(len(records), gaps)
        assert set(file["holed"][:]) <= set(records)
        if (produced := file.attrs["produced"]) != -1:
            assert produced == len(records) + sum(count for _, count in gaps)
    return results, records


def read_raw(path, row_bytes):
    data = np.fromfile(path, np.uint8)
    results = data[: len(data) - len(data) % row_bytes].reshape(-1, row_bytes)
    text = gaps_path(path).read_text() if gaps_path(path).exists() else ""
    lines = [line for line in text.splitlines(keepends=True) if not line.startswith("#")][1:]
    assert all(line.endswith("\n") for line in lines)
    gaps = [tuple(map(int, line.split(",")[1:3])) for line in lines if line.startswith("lost,")]
    return results, numbers_from_gaps(len(results), gaps)


@pytest.fixture
def setup(run):
    return run(workload="copy", record_size=ROW_BYTES, records=1).history.setup


def test_hdf5_is_valid_after_every_write(setup, tmp_path, monkeypatch, after_each_write):
    monkeypatch.setattr(hdf5_layout, "_ARRAY_CHUNK_BYTES", 2 * ROW_BYTES)  # so that the index grows to three levels
    path, seen = tmp_path / "o.h5", []

    def check():
        if path.exists():
            results, records = read_hdf5(io.BytesIO(path.read_bytes()))
            np.testing.assert_array_equal(results, rows_for(records))
            seen.append(len(records))

    after_each_write(check)
    file = H5File(path, EmptyFile(setup, 0))
    counts = [[1], [2, 1], [124], [1], [3, 130], [7900, 30], [1, 1]]
    for batch in batches(counts):
        file.write(batch, [Mark("changed", batch[0].block.record, reason="reloaded")])
    file.close(9000, [Mark("unwritten", 8900, 2)])
    assert sorted(set(seen)) == [0, *np.cumsum([sum(sizes) for sizes in counts])]
    assert len(seen) > 250


def test_h5py_can_extend_and_edit_a_results_file(setup, tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5_layout, "_ARRAY_CHUNK_BYTES", ROW_BYTES)
    file = H5File(path := tmp_path / "o.h5", EmptyFile(setup, 0))
    file.write([ResultBlock(Block(0, 4200, 0, 1), [rows_for(range(4200))])], [])
    file.close(4200, [])
    with h5py.File(path, "r+") as edited:
        edited["results"].resize(9000, axis=0)
        edited["results"][4200:] = rows_for(range(4200, 9000))
        edited["results"].attrs["note"] = "mine"
        edited.copy("record", "copied")
        del edited["time_s"]
    with h5py.File(path) as edited:
        np.testing.assert_array_equal(edited["results"], rows_for(range(9000)))
        assert (edited["results"].id.get_num_chunks(), len(edited["copied"][:])) == (9000, 4200)


def test_raw_results_are_numbered_right_after_every_write(tmp_path, after_each_write):
    file, seen = BinFile(path := tmp_path / "o.bin", ROW_BYTES), []

    def check():
        results, records = read_raw(path, ROW_BYTES)
        np.testing.assert_array_equal(results, rows_for(records))
        seen.append(len(records))

    after_each_write(check)
    for batch in batches([[1, 2] * 40] * 16):
        file.write(batch, [])
    file.close(9000, [])
    assert seen[-1] == 1920
    assert gaps_path(path).stat().st_size > 3 * PAGE_BYTES
    assert gaps_path(path).read_text().count("#") == 1


@pytest.mark.parametrize("name", ["o.bin", "o.h5"])
def test_a_real_kill_under_overload_leaves_every_row_with_its_number(settings, until, tmp_path, name):
    records, row_bytes, path = 4096, 3000, tmp_path / name
    np.repeat(np.arange(records, dtype="<i8"), row_bytes // 8).tofile(tmp_path / "in.bin")
    options = {"workload": "copy", "record_size": row_bytes, "rate": 100_000, "buffers": 4, "loop": "true"}
    with closing(Session(settings(source=tmp_path / "in.bin", output=path, **options))) as session:
        until(session, lambda: session.history.totals.ledger.processed - session.history.totals.unwritten > 50)
        session.engine.process.kill()
        session.wait()
    results, numbers = read_hdf5(path) if name == "o.h5" else read_raw(path, row_bytes)
    assert (results.view("<i8") == (np.array(numbers) % records)[:, None]).all()
    assert 50 < len(numbers) < numbers[-1]
    assert name == "o.h5" or path.stat().st_size == results.nbytes
    totals = session.history.totals
    assert totals.unwritten == max(0, totals.ledger.processed - len(numbers))

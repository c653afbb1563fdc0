import json
import os
from contextlib import closing, suppress

import h5py
import numpy as np
import pytest

from qmon.analysis.summary import lost_anything
from qmon.analysis.summary_text import in_words
from qmon.model.errors import BadInput, Failure
from qmon.model.results.file_names import gaps_path
from qmon.model.settings import Settings
from qmon.results.formats.disk import DiskFile, Vanished, as_bytes
from qmon.results.saving.target import reserve_outputs
from tests.results.bench import IMAGE, PEAK, Bench, checked_records, listed
from tests.results.pipes import named_pipe
from tests.systems import WINDOWS, WINE, posix_only, windows_only

FILL = """
program = ["fill.cl"]
parameters.v = { default = 1.0, min = 0.0, max = 9.0 }
buffers = { samples = "input_bytes", out = "4 * batch" }
stages = [
    { name = "upload", upload = "samples" },
    { name = "fill", kernel = "fill", args = ["out", "v"], global_size = ["1"], after = ["upload"] },
    { name = "download", download = "out", after = ["fill"] },
]
"""


def refusal(**options):
    with pytest.raises(BadInput) as caught, reserve_outputs(Settings(**options)):
        pass
    return str(caught.value)


def link(path, soft, hard):
    """Wine 8 makes no symbolic links, and Windows needs Developer Mode. There both names are hard links."""
    hard.hardlink_to(path)
    with suppress(OSError):
        if not WINE:
            soft.symlink_to(path)
    if not soft.exists():
        soft.hardlink_to(path)


def test_a_reserved_output_is_refused_under_any_name(tmp_path):
    (path := tmp_path / "o.bin").touch()
    link(path, tmp_path / "soft", tmp_path / "hard")
    with reserve_outputs(Settings(output=str(path))):
        for name in ("o.bin", "soft", "hard", "o.bin.gaps.csv"):
            assert "another run" in refusal(output=str(tmp_path / name), force=True)
    with reserve_outputs(Settings(output=os.devnull)), reserve_outputs(Settings(output=os.devnull)):
        assert sorted(one.name for one in tmp_path.iterdir()) == ["hard", "o.bin", "soft"]


def test_an_output_is_reserved_while_the_run_waits_for_its_ring(start, until, tmp_path):
    first = start(source=f"shm:absent{os.getpid()}", output=tmp_path / "o.h5")
    until(first, lambda: first.history.log)
    assert "another run" in refusal(output=str(tmp_path / "o.h5"), force=True)
    first.stop()
    first.wait()
    assert not list(tmp_path.iterdir())


COMMANDS = ['dd if="my data.bin"', "cat *.bin"] + (
    ['type "my data.bin"', 'more<"my data.bin"|x', "type %PWD%\\hard", "powershell gc 'hard'"]
    if WINDOWS
    else ["cat my\\ data.bin", "cat<'my data.bin'|x", "sh -c 'cat $PWD/hard'"]
)


@pytest.mark.parametrize(
    "options",
    [
        {"source": "hard"}, {"source": "soft"}, *({"source": f"cmd:{command}"} for command in COMMANDS),
        {"source": "py:hard:Card"}, {"source": "mm:hard"}, {"workload": "hard"}, {"table": (("dark", "soft"),)},
        {"source_options": (("file", "hard"),)},
    ],
)  # fmt: skip
def test_an_input_of_the_run_is_refused_as_its_output(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PWD", str(tmp_path))
    (path := tmp_path / "my data.bin").write_bytes(b"precious")
    link(path, tmp_path / "soft", tmp_path / "hard")
    assert "Name another output file" in refusal(output=path.name, force=True, **options)


def test_redirected_input_and_the_settings_file_are_refused_as_outputs(qmon, tmp_path):
    (path := tmp_path / "in.toml").write_text("records = 1\n")
    with path.open("rb") as redirected:
        for arguments in (("--source", "-"), ("--config", path)):
            done = qmon("run", *arguments, "--output", path, "--force", stdin=redirected)
            assert (done.returncode, path.read_text()) == (2, "records = 1\n")
            assert "Name another output file" in done.stderr


def test_an_old_list_of_gaps_is_replaced_only_with_consent_and_never_if_it_is_the_source(run, tmp_path):
    gaps_path(path := tmp_path / "o.bin").write_text("1\n2\n")
    assert "gaps.csv already exists" in str(run(output=path, records=1).history.finished.error)
    assert "is the source" in refusal(output=str(path), source=str(gaps_path(path)), force=True)
    assert (gaps_path(path).read_text(), path.exists()) == ("1\n2\n", False)
    assert run(output=path, records=1, force=True).history.finished.error is None
    assert not gaps_path(path).exists()


@pytest.mark.parametrize(
    ("name", "what"), [("o.h5", "deleted"), ("o.bin", "replaced"), ("o.bin", "overwritten"), ("o.h5", "overwritten")]
)
def test_a_deleted_or_replaced_output_ends_the_run(start, until, tmp_path, name, what):
    session = start(output=(path := tmp_path / name), rate=100, record_size=4096)
    until(session, lambda: session.history.totals.ledger.processed)
    if WINDOWS and what != "overwritten":  # which refuses both, and the run goes on
        (tmp_path / "other").write_text("mine")
        with pytest.raises(PermissionError):
            path.unlink() if what == "deleted" else (tmp_path / "other").replace(path)
        session.stop()
        session.wait()
        assert (session.history.finished.error, session.history.totals.unwritten) == (None, 0)
        return
    if what == "deleted":
        path.unlink()
    elif what == "overwritten":
        path.write_text("mine")
    else:
        (tmp_path / "other").write_text("mine")
        (tmp_path / "other").replace(path)
    session.wait()
    assert f"{path} was {what}" in str(session.history.finished.error)
    assert session.history.totals.unwritten == session.history.totals.ledger.processed
    assert what != "replaced" or path.read_text() == "mine"


def test_the_null_device_takes_results(run):
    history = run(workload="copy", records=5, rate="max", output=os.devnull).history
    assert (history.finished.error, history.totals.ledger.processed, history.totals.unwritten) == (None, 5, 0)


@windows_only("only there does a reader's lock block writes")
def test_a_reader_cannot_lock_a_growing_hdf5_file(tmp_path):
    bench = Bench(output=(path := tmp_path / "o.h5"))
    bench.put(0, 2)
    bench.settle()
    with pytest.raises(OSError, match="lock"):
        h5py.File(path)
    with h5py.File(path, locking=False) as growing:
        assert len(growing["results"]) == 2
    bench.close()
    h5py.File(path).close()


@windows_only("only there does `stat` connect to a pipe")
def test_checking_the_output_does_not_use_up_the_sources_pipe(tmp_path):
    (path := tmp_path / "o.bin").write_text("old")
    with named_pipe(tmp_path) as (pipe, _):
        for source in (str(pipe), f"cmd:type {pipe}"):
            with reserve_outputs(Settings(source=source, output=str(path), force=True)):
                pass
        DiskFile(pipe).close()


def test_a_write_does_not_hide_that_the_file_was_emptied(tmp_path):
    with closing(DiskFile(path := tmp_path / "o.bin")) as file:
        file.append([as_bytes(b"one")])
        path.write_bytes(b"")
        for change in (lambda: file.append([as_bytes(b"two")]), lambda: file.resize(3), file.check):
            with pytest.raises(Vanished, match="overwritten"):
                change()
    assert path.read_bytes() == b""


@pytest.mark.parametrize("records", [40, 1000], ids=["while closing", "while draining"])
def test_a_run_that_is_cut_short_counts_and_lists_what_a_pipe_did_not_take(start, until, tmp_path, records):
    row_bytes = 1_000_000
    with named_pipe(tmp_path) as (path, pipe):
        session = start(workload="copy", rate="max", record_size=row_bytes, records=records, output=path)
        until(session, lambda: session.history.totals.ledger.processed >= min(records, 70))
        received = len(pipe.read(3 * row_bytes))
        session.stop()
        session.stop()
        session.wait()
        rows = (received + len(pipe.read())) // row_bytes
    ledger, summary = session.history.totals.ledger, session.summary()
    assert "cut short" in summary["error"]
    assert summary["unwritten_records"] == ledger.processed - rows
    assert lost_anything(summary) and "Unwritten" in dict(in_words(summary))
    assert WINDOWS or listed(path) == [  # nothing can be put beside a Windows pipe
        ("unwritten", rows, ledger.processed - rows, rows * row_bytes),
        ("lost", rows, ledger.produced - rows, rows * row_bytes),
    ]


def test_the_first_record_of_each_change_is_listed(start, until, tmp_path):
    (tmp_path / "fill.cl").write_text("kernel void fill(global float *out, float v) { out[0] = v; }")
    (workload := tmp_path / "fill.toml").write_text(FILL)
    session = start(workload=workload, rate=500, buffers=512, record_size=4096, output=tmp_path / "o.h5")

    def some_more():
        then = session.history.totals.ledger.processed
        until(session, lambda: session.history.totals.ledger.processed > then + 30)

    some_more()
    for value, reload in ((2, False), (2, True)):
        before = session.history.setup
        if reload:
            (tmp_path / "fill.cl").write_text("kernel void fill(global float *out, float v) { out[0] = -v; }")
        session.change(session.settings.with_options({"param": f"v={value}"}), reload)
        until(session, lambda before=before: session.history.setup is not before)
        some_more()
    session.stop()
    session.wait()
    with h5py.File(tmp_path / "o.h5") as file:
        values, records = file["results"][:].view("<f4")[:, 0], file["record"][:]
        firsts = np.searchsorted(records, file["changes"]["record"])
    assert firsts.tolist() == (np.flatnonzero(np.diff(values)) + 1).tolist()
    assert values[firsts].tolist() == [2, -2]


def test_records_at_which_filters_restart_are_listed(start, until, tmp_path):
    session = start(source="sim:radio", workload="radio", rate=20_000, buffers=1, output=tmp_path / "o.h5")
    until(session, lambda: session.history.totals.ledger.processed > 5)  # one buffer loses every second record
    session.stop()
    session.wait()
    with h5py.File(tmp_path / "o.h5") as file:
        records = file["record"][:]
        after_gaps = records[1:][np.diff(records) > 1]
        assert len(after_gaps) >= 5
        assert file["restarted"][:].tolist() == after_gaps.tolist()
        assert file["arrays/baseband"].dtype == np.complex64


@pytest.mark.parametrize("name", ["o.h5", "o.bin", "o.npy"])
@pytest.mark.parametrize("split", ["0", "5records"])
def test_an_old_output_stays_until_there_is_a_result(tmp_path, name, split):
    old = tmp_path / (name if split == "0" else name.replace(".", "-0001."))
    old.write_text("precious")
    Bench(output=tmp_path / name, force=True, split=split).close(produced=3)
    assert [(one.name, one.read_text()) for one in tmp_path.iterdir()] == [(old.name, "precious")]
    bench = Bench(results=(IMAGE, PEAK), output=tmp_path / name, force=True, split=split, keep="peak > 1")
    bench.put(0)
    bench.close()
    assert checked_records(old) == []


@posix_only("a pipe's reader cannot close it alone there")
def test_a_pipe_whose_reader_exits_is_named_as_the_cause(tmp_path):
    with named_pipe(tmp_path) as (path, pipe):
        bench = Bench(output=path)
        pipe.close()
        bench.put(0)
        with pytest.raises(Failure, match="The program that was reading it has exited or closed it") as caught:
            bench.close()
    assert "space" not in str(caught.value)


def test_the_axes_of_a_histogram_have_only_the_keys_that_earlier_releases_read(run, tmp_path):
    options = {"source": "sim:pulses", "workload": "pulses", "param": "low=0,high=80,bins=8", "arrays": "histogram"}
    run(output=tmp_path / "o.h5", records=2, **options)
    with h5py.File(tmp_path / "o.h5") as file:
        bins = json.loads(file["results"].attrs["axes"])[-1]
    assert bins == {"name": "value", "size": 8, "unit": "counts", "start": 5, "step": 10, "wraps": False}

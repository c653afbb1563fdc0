"""`--batch auto` and `--buffers auto` on the real device."""

import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest

from qmon.model.errors import BadInput
from qmon.model.settings import AUTO
from qmon.model.trace import Outcome
from tests.systems import shell_line

CAT = "import sys; sys.stdout.buffer.write(open(sys.argv[1], 'rb').read())"
DATA = np.random.default_rng(0).integers(-3000, 3000, (203, 5120), np.int16)
KERNEL = (
    "kernel void count(global int *data, uint values) { if (get_global_id(0) < values) data[get_global_id(0)] += 1; }"
)
WORKLOAD = """
program = "own.cl"
[defines]
RECORDS = "{define}"
[buffers]
data = "input_bytes"
[[stages]]
name = "upload"
upload = "data"
[[stages]]
name = "count"
kernel = "count"
args = ["data", "{values}"]
global_size = "{size}"
[[stages]]
name = "download"
download = "data"
"""


def own_workload(folder, define="1", values="input_bytes // 4", size="ceil(input_bytes / 4 / 1000) * 1000"):
    (folder / "own.cl").write_text(KERNEL)
    (folder / "own.toml").write_text(WORKLOAD.format(define=define, values=values, size=size))
    return folder / "own.toml"


def rows(session, table):
    return getattr(session.history.detail, table).rows


@pytest.mark.parametrize(
    ("source", "workload"),
    [
        ("file", "spectrum"),
        ("pipe", "spectrum"),
        ("sim", "spectrum"),
        ("file", "mixed"),
        ("pipe", "chain"),
        ("file", "own"),
    ],
)
def test_results_equal_those_of_batch_1_bit_for_bit(run, tmp_path, source, workload):
    DATA.tofile(path := tmp_path / "in.bin")
    cat = shell_line(sys.executable, "-S", "-c", CAT, path)
    options = {
        "source": {"file": path, "pipe": f"cmd:{cat}", "sim": "sim"}[source],
        "workload": own_workload(tmp_path) if workload == "own" else workload,
        "record_size": DATA[0].nbytes, "records": len(DATA), "kernel_time": "10us",
    } | ({} if source == "pipe" else {"rate": "max"})  # fmt: skip
    run(**options, output=tmp_path / "one.bin")
    session = run(**options, output=tmp_path / "auto.bin", batch="auto", buffers=50)
    assert session.history.totals.ledger.processed == len(DATA)
    assert (tmp_path / "auto.bin").read_bytes() == (tmp_path / "one.bin").read_bytes()
    counts, commands = rows(session, "fills")["count"], rows(session, "commands")
    assert counts.max() == 12
    assert len(set(counts)) > 1
    uploads = commands[commands["stage"] == (workload == "mixed")]
    assert sorted(uploads["bytes"]) == sorted(counts * DATA[0].nbytes)


def test_at_a_low_rate_each_chain_has_one_record_and_chains_grow_with_no_rebuild(start, until):
    session = start(workload="copy", record_size=1024, rate=20, batch="auto", buffers=1 << 16)
    until(session, lambda: session.history.totals.ledger.processed >= 5)
    assert np.median(rows(session, "fills")["count"]) == 1
    session.change(replace(session.settings, rate=100_000))
    until(session, lambda: rows(session, "fills")["count"].max() > 10)
    before, after = (setup for _, setup in session.history.setups)
    assert before.plan == after.plan
    assert session.summary()["settings"]["batch"] == "auto"


def test_the_batch_changes_to_and_from_auto_with_every_record_in_its_place(start, until, tmp_path):
    DATA.tofile(tmp_path / "in.bin")
    options = {"workload": "copy", "record_size": DATA[0].nbytes, "rate": 2000, "on_overrun": "wait", "loop": True}
    session = start(source=tmp_path / "in.bin", output=tmp_path / "out.bin", batch=3, **options)
    for changes in ({"batch": AUTO, "buffers": 40}, {"batch": 7}, {"batch": AUTO, "buffers": AUTO}):
        processed = session.history.totals.ledger.processed
        until(session, lambda before=processed: session.history.totals.ledger.processed > before + 50)
        session.change(wanted := replace(session.settings, **changes))
        until(session, lambda wanted=wanted: session.history.setup.settings == wanted)
    session.stop()
    session.wait()
    written = np.fromfile(tmp_path / "out.bin", np.int16).reshape(-1, DATA.shape[1])
    assert len(written) == session.history.totals.ledger.produced
    np.testing.assert_array_equal(written, DATA[np.arange(len(written)) % len(DATA)])


@pytest.mark.parametrize("policy", ["drop", "overwrite"])
def test_an_overload_keeps_the_ledger_exact_and_a_files_records_true(run, tmp_path, policy):
    h5py = pytest.importorskip("h5py")
    DATA.tofile(tmp_path / "in.bin")
    session = run(
        source=tmp_path / "in.bin", output=tmp_path / "out.h5", workload="copy", record_size=DATA[0].nbytes, loop=True,
        rate=50_000, records=20_000, batch="auto", buffers=64, host_time="5ms", on_overrun=policy,
    )  # fmt: skip
    ledger, fills = session.history.totals.ledger, rows(session, "fills")
    assert (ledger.produced, ledger.lost > 0) == (20_000, True)
    assert fills["count"][fills["outcome"] == Outcome.PROCESSED].sum() == ledger.processed
    with h5py.File(tmp_path / "out.h5") as file:
        assert len(file["record"]) == ledger.processed
        np.testing.assert_array_equal(file["results"][:].view(np.int16), DATA[file["record"][:] % len(DATA)])


@pytest.mark.parametrize(
    ("options", "workload", "words"),
    [
        ({"source": "py:qmon.mock_card:MockCard"}, None, "fills buffers of a fixed size"),
        ({"submit": "pre-armed"}, None, "needs a fixed batch"),
        ({}, {"define": "batch"}, "a define, a when or a lasts depends on batch"),
        ({}, {"values": "frames", "size": "frames"}, "stage 'count' cannot tell how many records"),
        ({"batch": 1, "buffers": 20_000}, None, "above 16,384 with a fixed batch"),
        ({"buffers": "auto", "max_memory": "64KiB"}, None, "more than max-memory"),
    ],
)
def test_settings_that_cannot_use_an_automatic_batch_are_refused_with_the_reason(
    run, tmp_path, options, workload, words
):
    own = {"workload": own_workload(tmp_path, **workload)} if workload else {}
    error = run(**{"batch": "auto", "records": 1} | options | own).history.finished.error
    assert isinstance(error, BadInput)
    assert words in str(error)


def test_a_ring_of_2048_buffers_runs(run):
    session = run(workload="copy", record_size=256, rate="max", buffers=2048, records=2100)
    assert rows(session, "fills")["buffer"].max() == 2047


def stall(session, seconds):
    psutil.Process(session.engine.process.pid).suspend()
    time.sleep(seconds)
    psutil.Process(session.engine.process.pid).resume()


def notices(session):
    return " ".join(entry.text for entry in session.history.log if entry.kind == "notice")


def test_the_ring_grows_after_a_stall_up_to_its_limit_and_says_why(start, until):
    session = start(workload="copy", record_size=1024, rate=40, buffers="auto", max_memory=40 * 3 * 1024)
    until(session, lambda: session.history.totals.ledger.processed > 2)
    assert session.history.setups[0][1].buffers == 16
    stall(session, 0.45)
    until(session, lambda: "The ring has grown from 16 to 40 buffers" in notices(session))
    assert "A stall delayed records by" in notices(session)
    assert (session.history.setup.buffers, session.summary()["settings"]["buffers"]) == (40, "auto")
    processed = session.history.totals.ledger.processed
    until(session, lambda: session.history.totals.ledger.processed > processed + 10)
    stall(session, 0.7)
    until(session, lambda: "at its limit of 40 buffers" in notices(session))


def test_the_ring_does_not_grow_against_an_overload(run):
    session = run(workload="copy", record_size=1024, rate=200, buffers="auto", host_time="15ms", duration=1.2)
    assert session.history.totals.ledger.dropped
    assert [setup.buffers for _, setup in session.history.setups] == [32]


@pytest.mark.parametrize(
    ("options", "define", "sizes"),
    [
        ({}, "1", (AUTO, AUTO)),
        ({"buffers": 8}, "1", (8, AUTO)),
        ({"batch": 2}, "1", (AUTO, 2)),
        ({"submit": "pre-armed"}, "1", (AUTO, 1)),
        ({}, "batch", (AUTO, 1)),
        ({"source": "sim", "records": 1}, "1", (16, 1)),
    ],
)
def test_a_live_source_is_automatic_wherever_that_is_allowed_and_not_set(run, tmp_path, options, define, sizes):
    DATA[:4].tofile(tmp_path / "in.bin")
    source = "cmd:" + shell_line(sys.executable, "-c", CAT, tmp_path / "in.bin")
    session = run(**{"source": source, "workload": own_workload(tmp_path, define), "max_memory": "8MiB"} | options)
    setup = session.history.setup
    assert session.history.totals.ledger.processed == 1
    assert (setup.resolved.buffers, setup.resolved.batch, setup.resolved.record_size) == (*sizes, 65536)
    assert setup.settings.record_size is None
    assert session.summary()["settings"]["batch"] == (sizes[1] or "auto")


def test_a_stream_of_unknown_rate_starts_with_room_for_the_time_that_measuring_takes(run):
    source = "cmd:" + shell_line(sys.executable, "-c", "")
    setup = run(source=source, workload="copy", record_size=256, on_overrun="drop").history.setups[0][1]
    assert setup.intake_records >= 0.3 * 1e6

import numpy as np
import pytest

from qmon.sources.sim import Simulator

RECORD = 4096
SMALL = {"record_size": RECORD, "fft_size": 256}


def results(run, path, **options):
    session = run(output=path, force="true", **SMALL | options)
    assert session.history.finished.error is None
    return session, path.read_bytes()


def assert_whole_records_in_order(session, data, settings):
    """Each result is a record of the simulator, intact, and later than the one before."""
    ledger = session.history.totals.ledger
    signal = np.resize(Simulator(settings()).period(), (ledger.produced, RECORD))
    records = iter(signal)
    rows = np.frombuffer(data, np.uint8).reshape(-1, RECORD)
    assert ledger.balanced and len(rows) == ledger.processed > 0
    assert all(any(np.array_equal(row, record) for record in records) for row in rows)


@pytest.mark.parametrize("workload", ["spectrum", "mixed"])
def test_results_equal_the_simulators_under_every_layout_and_submit_mode(run, tmp_path, workload):
    path, common = tmp_path / "out.bin", {"workload": workload, "records": 23, "kernel_time": "10us"}
    _, wanted = results(run, path, source="sim", rate="max", **common)
    assert any(wanted)
    modes = [
        {"layout": layout, "submit": submit}
        for layout in ("per-buffer", "per-stage", "out-of-order")
        for submit in ("on-arrival", "pre-armed", "blocking")
    ]
    modes += [{"allocate": "per-record", "submit": "pre-armed"}, {"threads": "per-queue", "memory": "pageable"}]
    for mode in [*modes, {"batch": 4}]:
        session, got = results(run, path, source="sim:peer", rate=1000, on_overrun="wait", buffers=3, **common | mode)
        assert got == wanted, mode
        assert "upload" not in {stage.kind for stage in session.history.setup.stages}


def test_the_upload_drops_out_of_the_trace(run):
    plain, peer = (run(source=source, workload="copy", records=10, rate="max") for source in ("sim", "sim:peer"))
    assert (plain.history.totals.commands, peer.history.totals.commands) == (20, 10)
    assert any("no waveform" in entry.text for entry in peer.history.log)


@pytest.mark.parametrize("submit", ["on-arrival", "pre-armed"])
@pytest.mark.parametrize("policy", ["drop", "overwrite", "stop"])
def test_an_overrun_never_passes_a_spoiled_record_on(run, tmp_path, settings, policy, submit):
    session, data = results(
        run, tmp_path / "out.bin", source="sim:peer", workload="busy", kernel_time="3ms", rate=2000, records=200,
        buffers=3, on_overrun=policy, submit=submit,
    )  # fmt: skip
    assert session.history.totals.ledger.lost > 0
    assert_whole_records_in_order(session, data, settings)


def test_live_changes_keep_every_record(start, until, tmp_path, settings):
    path = tmp_path / "out.bin"
    session = start(source="sim:peer", workload="copy", rate=500, on_overrun="wait", output=path, **SMALL)
    changes = [{"submit": "pre-armed"}, {"buffers": "3", "batch": "2"}, {"layout": "per-stage"}, {"workload": "busy"}]
    for change in [{}, *changes]:
        wanted = session.settings.with_options({"kernel-time": "10us"} | change)
        session.change(wanted)
        until(session, lambda wanted=wanted: session.history.setup and session.history.setup.settings == wanted)
        before = session.history.totals.ledger.processed
        until(session, lambda before=before: session.history.totals.ledger.processed > before + 10)
    session.stop()
    session.wait()
    assert session.history.totals.ledger.lost == 0
    assert_whole_records_in_order(session, path.read_bytes(), settings)


def test_stop_works_while_a_chain_waits_for_its_signal(start, until):
    session = start(source="sim:peer", submit="pre-armed", rate=0.001)
    until(session, lambda: session.history.setup)
    session.pump(0.1)
    session.stop()
    session.wait()
    assert (session.history.finished.ended, session.history.totals.ledger.produced) == ("stopped", 0)


def test_previews_hold_the_devices_spectra_and_no_input(start, until):
    session, previews = start(source="sim:peer"), []
    session.add_tap(lambda message: previews.extend(getattr(message, "previews", ())))
    until(session, lambda: previews)
    assert previews[0].data.size == 0
    assert previews[0].whole[0].argmax() == round(0.05 * 1024)


@pytest.mark.parametrize(
    ("stages", "cure"),
    [
        ('{name = "up", upload = "data"}', "Add another stage"),
        ('{name = "down", download = "data"}, {name = "up", upload = "data"}', "a buffer of its own"),
    ],
)
def test_a_workload_that_needs_its_upload_is_refused(run, tmp_path, stages, cure):
    (path := tmp_path / "own.toml").write_text(f'version = 1\nstages = [{stages}]\nbuffers = {{data = "input_bytes"}}')
    error = run(source="sim:peer", workload=path, records=1).history.finished.error
    assert error.exit_status == 2 and cure in str(error)


def test_an_unknown_simulator_is_refused(run):
    assert "sim:camera, sim:oct or sim:radio" in str(run(source="sim:pear").history.finished.error)

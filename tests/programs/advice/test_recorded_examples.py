"""The programs of examples/watch, as tests/benchmarks/watch.py recorded them on an NVIDIA H200."""

import time
from contextlib import closing
from pathlib import Path

import pytest

from qmon.client.export.rows import export_rows
from qmon.client.views.opening import open_trace
from qmon.model.errors import BadInput
from qmon.model.program.info import Acquisition
from qmon.programs.recounted import Recounted


@pytest.mark.parametrize(
    ("name", "cause", "cured_per_s"),  # the rate that the cured program printed
    [
        ("overlap", "blocking", 988),
        ("overlap-non-blocking", "pageable", 992),
        ("double_buffer", "blocking", 966),
        ("chains", "allocation", 12_246),
        ("chains-fill", "kernel", 465),
        ("branches", "queues", 885),
    ],
)
def test_the_planted_fault_comes_first_and_its_cure_is_predicted(name, cause, cured_per_s):
    with closing(open_trace(Path(__file__).parent / "h200" / f"{name}.qmon")) as recording:
        first = recording.summary()["advice"][0]
    assert (first["cause"], first["predicted_records_per_s"]) == (cause, pytest.approx(cured_per_s, rel=0.1))


def test_advice_that_takes_long_comes_later_with_a_message():
    with closing(open_trace(Path(__file__).parent / "h200" / "tiny_transfers.qmon")) as recording:
        recording.pump()
        assert not recording.assessment.advice
        while not recording.pump():
            time.sleep(0.02)
        first = recording.assessment.advice[0]
        assert (first.cause, first.predicted_records_per_s) == ("batch", pytest.approx(484, rel=0.1))
        assert recording.summary()["advice"][0]["cause"] == "batch"


@pytest.fixture
def exported(tmp_path):
    """The recording's summary, and that of its export."""

    def exported(shares=None, acquisition=None):
        with closing(open_trace(Path(__file__).parent / "h200" / "overlap.qmon")) as recording:
            pace = recording.history.observed.program.pace
            window_ns = shares and tuple(round(pace.since_ns + one * (pace.until_ns - pace.since_ns)) for one in shares)
            export_rows(recording, tmp_path / "out.json", window_ns)
            with closing(open_trace(tmp_path / "out.json", acquisition)) as again:
                # The latency that this recording stores includes its first record, so it is worked out from the rows.
                latency_s = Recounted(recording, None).summary()["latency_s"]
                return recording.summary() | {"latency_s": latency_s}, again.summary()

    return exported


def test_an_export_opens_with_the_same_figures_and_advice(exported):
    before, after = exported()
    for key in ("records", "records_per_s", "bytes_per_s", "latency_s", "missed_calls", "advice"):
        assert after[key] == before[key]


def test_an_exported_range_has_figures_of_its_own_and_takes_a_period(exported):
    before, after = exported((0.25, 0.75), Acquisition(1_000_000, 4))
    assert after["records"]["processed"] == pytest.approx(before["records"]["processed"] / 2, abs=2)
    assert after["records_per_s"] == pytest.approx(before["records_per_s"], rel=0.1)
    assert (after["headroom"], after["advice"][0]["cause"]) == (0, "blocking")


@pytest.mark.parametrize("damage", ['"acquisition":{"period_ns":0,"buffers":4}', '"acquisition":null,"missed":-1'])
def test_an_export_with_impossible_figures_is_refused(exported, tmp_path, damage):
    exported()
    path = tmp_path / "out.json"
    path.write_text(path.read_text().replace('"missed":0,', "").replace('"acquisition":null', damage))
    with pytest.raises(BadInput, match="out of range"):
        open_trace(path)


@pytest.mark.parametrize(("name", "printed_per_s"), [("branches-cured", 884), ("overlap-cured", 985)])
def test_a_record_that_spans_several_queues_is_one_record(name, printed_per_s):
    with closing(open_trace(Path(__file__).parent / "h200" / f"{name}.qmon")) as recording:
        summary = Recounted(recording, None).summary()
    assert (summary["records_per_s"], summary["bottleneck"]) == (pytest.approx(printed_per_s, rel=0.02), "kernel")

"""The programs of examples/watch, as tests/benchmarks/watch.py recorded them on an NVIDIA H200."""

import time
from contextlib import closing
from pathlib import Path

import pytest

from qmon.station.views.opening import open_trace


@pytest.mark.parametrize(
    ("name", "cause", "cured_per_s"),  # the rate that the cured program printed
    [
        ("overlap", "blocking", 988),
        ("overlap-non-blocking", "pageable", 992),
        ("double_buffer", "blocking", 966),
        ("chains", "allocation", 12_246),
        ("chains-fill", "kernel", 465),
        ("branches", "queues", 885),
        ("tiny_transfers", "batch", 484),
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
        assert recording.assessment.advice[0].cause == "batch"

"""The shipped kernels on Oclgrind's simulated device, which reports bad accesses and races."""

import pytest

from tests.oclgrind import oclgrind


@pytest.fixture(scope="module")
def complaints(tmp_path_factory):
    def complaints(**options):
        history, log = run(records=3, buffers=2, **options)
        assert history.totals.ledger.processed == 3
        return log

    with oclgrind(tmp_path_factory.mktemp("oclgrind"), group_size=1024) as run:
        yield complaints


@pytest.mark.parametrize(
    "options",
    [
        {"record_size": "4KiB", "fft_size": 256},
        {"record_size": 1500, "fft_size": 32, "dtype": "cu8", "channels": 3, "batch": 2},
        {"record_size": 32, "fft_size": 2, "dtype": "cf32"},
        {"record_size": 400, "fft_size": 48},
        {"workload": "busy", "kernel_time": "1ms", "record_size": 1000},
        {"workload": "mixed", "record_size": 1002, "batch": 2},
    ],
)
def test_the_shipped_kernels_are_clean(complaints, options):
    assert complaints(**options) == ""


def test_chain_is_clean(tmp_path):
    """Its kernels share nothing within a work-group, and calibrating them on large ones would take ten seconds."""
    with oclgrind(tmp_path, group_size=8) as run:
        history, log = run(workload="chain", kernel_time="1ms", record_size=1000, batch=2, buffers=2, records=3)
    assert (history.totals.ledger.processed, log) == (3, "")


def test_a_write_past_the_buffer_would_be_reported(complaints, tmp_path):
    (tmp_path / "past.cl").write_text("kernel void past(global char *data) { data[64] = 1; }")
    (tmp_path / "past.toml").write_text(
        'program = "past.cl"\nbuffers = { data = "input_bytes" }\nstages = [{ name = "up", upload = "data" },\n'
        '{ name = "past", kernel = "past", args = ["data"], global_size = 1 }]\n'
    )
    assert "Invalid write" in complaints(workload=tmp_path / "past.toml", record_size=64)

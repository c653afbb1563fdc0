"""The shipped kernels on Oclgrind's simulated device, which reports bad accesses and races."""

from pathlib import Path

import pytest

DRIVER = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
pytestmark = pytest.mark.skipif(not DRIVER.exists(), reason="Oclgrind is absent")


@pytest.fixture
def complaints(qmon, tmp_path):
    def complaints(arguments):
        (icd := tmp_path / "oclgrind.icd").write_text(f"{DRIVER}\n")
        env = {"OCL_ICD_VENDORS": str(icd), "OCLGRIND_DATA_RACES": "1", "OCLGRIND_LOG": str(tmp_path / "log")}
        done = qmon("run", "--device", "oclgrind", "--rate", "max", "--records", "3", "--buffers", "2", "--json",
                    "--memory", "pageable", *arguments.split(), env=env)  # fmt: skip
        assert done.json["records"]["processed"] == 3, done.stderr
        return (tmp_path / "log").read_text()

    return complaints


@pytest.mark.parametrize(
    "arguments",
    [
        "--record-size 4KiB --fft-size 256",
        "--record-size 1500 --fft-size 32 --dtype cu8 --channels 3 --batch 2",
        "--record-size 32 --fft-size 2 --dtype cf32",
        "--record-size 400 --fft-size 48",
        "--workload busy --kernel-time 1ms --record-size 1000",
        "--workload chain --kernel-time 1ms --record-size 1000 --batch 2",
        "--workload mixed --record-size 1002 --batch 2",
    ],
)
def test_the_shipped_kernels_are_clean(complaints, arguments):
    assert complaints(arguments) == ""


def test_a_write_past_the_buffer_would_be_reported(complaints, tmp_path):
    (tmp_path / "past.cl").write_text("kernel void past(global char *data) { data[64] = 1; }")
    (tmp_path / "past.toml").write_text(
        'program = "past.cl"\nbuffers = { data = "input_bytes" }\nstages = [{ name = "up", upload = "data" },\n'
        '{ name = "past", kernel = "past", args = ["data"], global_size = 1 }]\n'
    )
    assert "Invalid write" in complaints("--workload past.toml --record-size 64")

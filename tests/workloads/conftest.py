import os
from pathlib import Path

import numpy as np
import pytest

OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")


def read_results(path, plan):
    """An output file of raw bytes, as an array for each result."""
    return np.fromfile(path, [(one.name, one.dtype, one.shape) for one in plan.results])


@pytest.fixture
def results_of():
    return read_results


@pytest.fixture
def tables(tmp_path):
    """Saves arrays, and returns the option that makes them tables."""

    def tables(**arrays):
        for name, values in arrays.items():
            np.save(tmp_path / f"{name}.npy", values)
        return ",".join(f"{name}={tmp_path / name}.npy" for name in arrays)

    return tables


@pytest.fixture
def process(run, tmp_path):
    """Sends an array of records through a workload, and returns the results and the run's history."""

    def process(records, **options):
        records.tofile(tmp_path / "in.bin")
        options = {"rate": "max", "record_size": records[0].nbytes} | options
        history = run(source=tmp_path / "in.bin", output=tmp_path / "out.bin", force=True, **options).history
        if history.finished.error:
            raise history.finished.error
        return read_results(tmp_path / "out.bin", history.setup.plan), history

    return process


@pytest.fixture(params=["device", "oclgrind"])
def checked(request, process, qmon, tmp_path):
    """Like `process`, and also on Oclgrind, which has a GPU's work-groups and reports bad accesses and races."""
    if request.param == "device":
        return lambda records, **options: process(records, **options)[0]
    if not OCLGRIND.exists():
        pytest.skip("Oclgrind is absent")

    def checked(records, **options):
        dtype = process(records, **options)[0].dtype
        (icd := tmp_path / "oclgrind.icd").write_text(f"{OCLGRIND}\n")
        env = {"OCL_ICD_VENDORS": str(icd), "OCLGRIND_DATA_RACES": "1", "OCLGRIND_LOG": str(tmp_path / "log")}
        env["OCLGRIND_MAX_WGSIZE"] = os.environ.get("OCLGRIND_MAX_WGSIZE", "32")  # a GPU has 256, which is slower
        options = {"rate": "max", "record_size": records[0].nbytes, "queues": 1, "buffers": 1} | options
        options["memory"] = "pageable"  # after each kernel Oclgrind goes through all device memory, pinned pools too
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
        done = qmon(
            "run",
            "--device=oclgrind",
            "--source=in.bin",
            "--output=ground.bin",
            "--hang-timeout=120",
            "--json",
            *flags,
            env=env,
        )
        assert done.json["records"]["processed"] == len(records), done.stderr
        assert (tmp_path / "log").read_text()[:2000] == ""
        return np.fromfile(tmp_path / "ground.bin", dtype)

    return checked

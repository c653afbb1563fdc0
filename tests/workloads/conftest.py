import h5py
import numpy as np
import pytest

from qmon.engine.opencl.devices import Device
from tests.oclgrind import oclgrind


def read_results(path, plan):
    """An output file of raw bytes, as an array for each result."""
    types = [(one.name, "float32" if plan.gives_spectra else one.dtype, one.shape) for one in plan.own_results]
    return np.fromfile(path, types)


@pytest.fixture(scope="session")
def device():
    return Device(None)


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


@pytest.fixture
def saved(run, tmp_path):
    """Sends an array of records through a workload, and returns all the arrays of its HDF5 file."""

    def saved(records, lists=(), **options):
        records.tofile(tmp_path / "in.bin")
        options = {"rate": "max", "record_size": records[0].nbytes} | options
        history = run(source=tmp_path / "in.bin", output=tmp_path / "out.h5", force=True, **options).history
        if history.finished.error:
            raise history.finished.error
        with h5py.File(tmp_path / "out.h5") as file:
            first, *others = (result.name for result in history.setup.plan.results)
            arrays = {first: file["results"][()]} | {name: file["arrays"][name][()] for name in others}
            return arrays | {f"/{name}": file[name][()] for name in lists}

    return saved


@pytest.fixture(scope="module")
def on_oclgrind(tmp_path_factory):
    with oclgrind(tmp_path_factory.mktemp("oclgrind"), group_size=32) as run:  # a GPU has 256, which is slower
        yield run


@pytest.fixture(scope="module", params=["device", "oclgrind"])
def checker(request):
    """Of a wider scope than the check for leaked processes."""
    return request.getfixturevalue("on_oclgrind") if request.param == "oclgrind" else None


@pytest.fixture
def checked(checker, process, tmp_path):
    """Like `process`, once on the device and once on Oclgrind."""

    def checked(records, **options):
        if checker is None:
            return process(records, **options)[0]
        records.tofile(source := tmp_path / "in.bin")
        options = {"record_size": records[0].nbytes, "queues": 1, "buffers": 1} | options
        history, complaints = checker(source=source, output=tmp_path / "out.bin", **options)
        assert (history.totals.ledger.processed, complaints) == (len(records), "")
        return read_results(tmp_path / "out.bin", history.setup.plan)

    return checked

"""Host stages in whole runs, on the real device."""

import time
from contextlib import closing

import h5py
import numpy as np
import psutil
import pytest

from qmon.client.views.opening import open_trace
from qmon.model.changes import OptionChanges
from qmon.model.errors import BadInput
from qmon.model.messages import Change
from qmon.model.processing import ResetState
from qmon.model.trace import Activity
from qmon.results.host.process import _as_array
from qmon.station.permissions import check_change, code_in
from qmon.station.session import Session
from qmon.workloads.file import load_workload, python_files

RECORDS = 40
DATA = np.random.default_rng(0).integers(-3000, 3000, (RECORDS, 128), np.int16)
DATA[:, 0] = np.arange(RECORDS)
WORKLOAD = """
version = 2
parameters = {{ gain = {{ default = 1, min = 1, max = 9 }} }}
stages = [
    {{ name = "upload", upload = "samples" }},
    {{ name = "download", download = "samples" }},
    {stages}
]
"""
PEAK = '{{ name = "peak", python = "steps.py:peak", args = {args}, workers = {workers} }}'


@pytest.fixture
def lab(tmp_path):
    """Writes a workload with the function `peak`, and returns the options that play DATA through it."""

    def lab(code, workers=1, args='["samples"]', stages=None):
        (tmp_path / "steps.py").write_text(code)
        stages = stages or PEAK.format(workers=workers, args=args)
        (tmp_path / "lab.toml").write_text(WORKLOAD.format(stages=stages))
        DATA.tofile(tmp_path / "in.bin")
        return {"source": tmp_path / "in.bin", "workload": tmp_path / "lab.toml", "record_size": 256, "rate": "max"}

    return lab


def saved(path, *names):
    with h5py.File(path) as file:
        return [file[name][:] for name in names]


def log(session):
    return " ".join(entry.text for entry in session.history.log)


@pytest.mark.parametrize(
    "options", [{"batch": 7}, {"batch": "auto", "buffers": 64}, {"allocate": "per-record"}], ids=str
)
def test_records_are_split_among_workers_and_keep_their_order(run, lab, tmp_path, options):
    code = (
        "import os, time, numpy as np\n"
        "def peak(samples):\n"
        "    time.sleep(0.004 * (samples.flat[0] % 3))\n"
        "    return np.stack([samples.reshape(len(samples), -1).max(1), [os.getpid()] * len(samples)], 1)\n"
    )
    session = run(**lab(code, workers=2), **options, output=tmp_path / "out.h5", record=tmp_path / "run.qmon")
    records, samples, peaks, times_s = saved(tmp_path / "out.h5", "record", "results", "arrays/peak", "time_s")
    assert records.tolist() == list(range(RECORDS)) and np.array_equal(samples.reshape(DATA.shape), DATA)
    assert np.array_equal(peaks[:, 0], DATA.max(1)) and (np.diff(times_s) >= 0).all()
    assert len(set(peaks[:, 1])) == 2 and not any(map(psutil.pid_exists, set(peaks[:, 1].tolist())))
    spans = session.history.detail.spans.rows
    assert set(spans["queue"][spans["activity"] == Activity.HOST_STAGE]) == {0, 1}
    with closing(open_trace(tmp_path / "run.qmon")) as recording:
        assert recording.history.setup.plan.results[-1].shape == (2,)
    assert "peak gives 2 int64 for each record" in log(session)


def test_one_worker_keeps_state_and_gets_no_warm_up_call(run, lab, tmp_path):
    code = (
        "kept = []\n"
        "def peak(samples, gain):\n"
        "    kept.append(samples)\n"
        "    return [gain * sum(int(one.flat[0]) for one in kept)]\n"
        "def double(peaks):\n"
        "    return 2.0 * peaks\n"
    )
    stages = PEAK.format(workers=1, args='["samples", "gain"]')
    stages += ', { name = "double", python = "steps.py:double", args = ["peak"] }'
    run(**lab(code, stages=stages), param="gain=3", output=tmp_path / "out.h5", arrays="double,input", keep="peak > 9")
    records, doubles, inputs = saved(tmp_path / "out.h5", "record", "results", "input")
    assert records.tolist() == list(range(3, RECORDS)) and np.array_equal(inputs, DATA[3:])
    assert np.array_equal(doubles, 6 * np.arange(RECORDS).cumsum()[3:])


def test_a_reset_reaches_the_files_reset_function_exactly_before_its_first_record(start, until, lab, tmp_path):
    code = "seen = []\nreset = seen.clear\ndef peak(samples):\n    seen.append(1)\n    return [len(seen)]\n"
    options = {"rate": 200, "loop": "true", "on_overrun": "wait", "output": tmp_path / "out.h5"}
    session = start(**lab(code) | options)
    until(session, lambda: session.history.totals.ledger.processed > 2)
    answers = []
    session.send(ResetState(), answers.append)
    until(session, lambda: answers and session.history.totals.ledger.processed > answers[0].first_record + 2)
    session.stop()
    session.wait()
    (counts,) = saved(tmp_path / "out.h5", "arrays/peak")
    first = answers[0].first_record
    assert counts.tolist() == [*range(1, first + 1), *range(1, len(counts) - first + 1)]


def test_each_failure_names_its_line_and_is_a_counted_gap(run, lab, tmp_path):
    code = (
        "import ctypes, os, time, numpy as np\n"
        "def peak(samples):\n"
        "    first = samples.flat[0]\n"
        "    if first in (0, 4): raise ValueError('no peak')\n"
        "    if first == 8: ctypes.string_at(0) if os.name == 'posix' else os.abort()\n"
        "    if first == 12: time.sleep(600)\n"
        "    if first == 16: return np.zeros((2, 3))\n"
        "    if first == 20: return np.zeros(5)\n"
        "    if first == 24: return ['a', 'b']\n"
        "    if first == 28: return np.ones(2, 'i4')\n"
        "    if first == 38: samples[:] = 0\n"
        "    return np.ones(2)\n"
    )
    session = run(**lab(code), batch=2, hang_timeout=1, output=tmp_path / "out.h5")
    firsts = [0, 4, 8, 12, 16, 20, 24, 28, 38]
    assert saved(tmp_path / "out.h5", "gaps")[0].tolist() == [[first, 2] for first in firsts]
    assert session.history.finished.error is None
    assert {kind: count for kind, count in session.summary()["losses"].items() if count} == {"host_stage": 18}
    for words in (
        "raised ValueError: no peak (steps.py, line 4). That cost 2 records, from record 0 on",
        "(steps.py, line 5). That cost 2 records, from record 8 on. Its worker starts again",
        "was ended after 1 s with no answer (steps.py, line 6)",
        "returned 3 float64 for each record, after 1 float64 (steps.py, line 2)",
        "returned the shape (5,) for 2",
        "where qmon needs numbers",
        "read-only (steps.py, line 11)",
        "from record 28 on. Make every call return one type",
        "failed for 18 records",
    ):
        assert words in log(session)
    assert log(session).count("no peak") == 1
    [advice] = session.analyst.overall.advice
    assert "crashes or hangs" in advice.action
    [work] = session.history.totals.host_work
    assert work.records == RECORDS - 4 and work.lost_ns > 1e9 and work.busy_ns == work.answered_ns + work.lost_ns


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        (np.ma.masked_equal(np.float32([1, 2]), 2), np.float32([1, np.nan])),
        (np.ma.masked_equal([1, 2], 2), np.float64([1, np.nan])),
        (np.ma.masked_equal([1, 2], 3), np.float64([1, 2])),
        ([np.ma.masked_equal([1, 2], 2)], np.float64([[1, np.nan]])),
        ([np.ma.masked, np.float32(1)], np.float64([np.nan, 1])),
        ([(0, True)], np.float64([[0, 1]])),
        ([np.float32(1)], np.float64([1])),
        ([1j], np.complex128([1j])),
        ([2**53 + 1], np.int64([2**53 + 1])),
        ([np.uint16([1, 2])], np.uint16([[1, 2]])),
    ],
)
def test_masks_become_nan_and_plain_numbers_have_one_type(value, wanted):
    np.testing.assert_array_equal(_as_array(value), wanted, strict=True)


def test_a_first_result_of_zero_loses_nothing_and_the_file_holds_the_python(run, lab, tmp_path):
    code = "def peak(samples):\n    return [int(one.flat[0]) / 2 or 0 for one in samples]\n"
    run(**lab(code), batch=1, output=tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        assert np.array_equal(file["arrays/peak"], np.arange(RECORDS) / 2)
        assert file["workload/code"][()].decode() == f"# steps.py\n{code}\n"


def test_reload_picks_up_an_edit_and_a_bad_one_changes_nothing(start, until, lab, tmp_path):
    code = "import numpy as np\ndef peak(samples, gain):\n    return np.full((len(samples), {}), gain)\n"
    session = start(
        **lab(code.format(2), args='["samples", "gain"]')
        | {"rate": 30, "loop": "true", "buffers": 1024, "batch": "auto"}
    )
    history = session.history

    def change(reload=False, **options):
        answers = []
        changes = OptionChanges.between(session.settings, session.settings.with_options(options))
        session.send(Change(changes, reload), answers.append)
        until(session, lambda: answers)
        return answers[0]

    def shows(values):
        previews = history.signal.snapshot().previews
        return previews and previews[-1].whole[-1].tolist() == values

    until(session, lambda: shows([1, 1]))
    change(param="gain=4")
    until(session, lambda: shows([4, 4]))
    (tmp_path / "steps.py").write_text("import no_such_module\n")
    assert "no_such_module' (steps.py, line 1)" in str(change(reload=True).error)
    (tmp_path / "steps.py").write_text(code.format(3))
    assert change(reload=True).error is None
    until(session, lambda: shows([4, 4, 4]))
    assert not any(session.summary()["losses"].values())


def test_advice_names_a_slow_stage_and_the_workers_that_it_needs(run, lab):
    code = "import time\ndef peak(samples):\n    time.sleep(0.02)\n    return samples.max(1)\n"
    session = run(**lab(code))
    [advice] = session.analyst.overall.advice
    assert advice.bottleneck == "host stage" and "peak (steps.py:peak)" in advice.evidence
    assert "workers = 2" in advice.action


def test_workers_end_with_a_killed_engine(settings, lab, until):
    code = "def peak(samples):\n    return samples.max(1)\n"
    with closing(Session(settings(**lab(code) | {"rate": 50, "loop": "true"}))) as session:
        until(session, lambda: session.history.totals.host_work)
        [worker] = psutil.Process(session.engine.process.pid).children()
        session.engine.process.kill()
        session.wait()
    end_s = time.monotonic() + 30
    while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < end_s
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ('name = "peak", python = "steps.py:peek", args = ["samples"]', "no function 'peek'.*Did you mean peak"),
        ('name = "peak", python = "steps.py", args = ["samples"]', "a file and a function"),
        ('name = "peak", python = "none.py:peak", args = ["samples"]', "Cannot read"),
        ('name = "peak", python = "steps.py:peak", args = ["image"]', "'image', which is not downloaded"),
        ('name = "peak", python = "steps.py:peak", args = [1]', "reads no result"),
        ('name = "peak", python = "steps.py:peak"', "missing key `args`"),
        ('name = "peak", python = "steps.py:peak", args = ["samples"], worker = 2', "Did you mean workers"),
        ('name = "peak", python = "steps.py:peak", args = ["samples"], workers = 65', "1 to 64"),
        ('name = "peak", python = "steps.py:peak", args = ["samples"], workers = 0', "1 or more"),
        ('name = "samples", python = "steps.py:peak", args = ["samples"]', "second result"),
    ],
)
def test_a_mistake_is_refused_before_the_run(run, lab, stage, message):
    error = run(**lab("def peak(samples): pass\n", stages=f"{{ {stage} }}")).history.finished.error
    with pytest.raises(BadInput, match=message):
        raise error


def test_a_syntax_error_is_found_without_running_the_file(lab):
    with pytest.raises(BadInput, match=r"steps.py, line 2"):
        load_workload(str(lab("import os\ndef peak(:\n")["workload"]))


def test_a_settings_file_asks_and_no_client_brings_in_another_file(lab, settings, qmon, tmp_path):
    own = settings(**lab("open('ran', 'w').close()\ndef peak(samples): pass\n"))
    assert code_in(own) == {"workload": str((tmp_path / "steps.py").resolve())}
    (tmp_path / "shared.toml").write_text('workload = "lab.toml"')
    done = qmon("doctor", "--config", "shared.toml")
    assert done.returncode == 2 and "steps.py" in done.stderr and not (tmp_path / "ran").exists()
    allowed = python_files(own.workload)
    check_change(own, settings(**lab("") | {"workload": "copy"}), allowed)
    check_change(settings(**lab("") | {"workload": "copy"}), own, allowed)
    with pytest.raises(BadInput, match="another Python file"):
        check_change(own, own, frozenset())
    lab("", stages='{ name = "peak", python = "other.py:peak", args = ["samples"] }')
    with pytest.raises(BadInput, match=r"other\.py"):
        check_change(own, own, allowed)

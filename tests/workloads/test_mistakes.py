"""What the planner makes of a version 2 file, of stages that share a buffer, and of awkward input."""

import contextlib
import queue
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from qmon.engine.opencl.devices import Device
from qmon.engine.process.wiring import serve
from qmon.model.arrays import Axis
from qmon.model.errors import BadInput
from qmon.model.messages import Finished, Notice, Start
from qmon.model.samples import SampleFormat
from qmon.model.settings import Settings
from qmon.model.source_kinds import SourceInfo
from qmon.workloads.file import load_workload
from qmon.workloads.planner import make_plan

GOOD = Path(__file__).with_name("every_stage.toml").read_text(encoding="utf-8")
CODE = Path(__file__).with_name("every_stage.cl").read_text(encoding="utf-8")
ADD = "kernel void add(global const int *a, global int *b) { b[get_global_id(0)] = a[get_global_id(0)] + 1; }"
BRANCHES = """
program = "every_stage.cl"
buffers = { a = "input_bytes", b = "input_bytes", c = "input_bytes" }
stages = [
    { name = "up", upload = "a" },
    { name = "one", kernel = "add", args = ["a", "b"], global_size = "input_values" },
    { name = "two", kernel = "add", args = ["a", "c"], global_size = "input_values", after = "up" },
    { name = "down", download = "b", after = [] },
]
"""


def write(folder, text, code):
    (folder / "every_stage.cl").write_text(code)
    (folder / "w.toml").write_text(text, encoding="utf-8")
    return folder / "w.toml"


def plan_of(folder, text, code=CODE, **options):
    source = SourceInfo("SIMULATED", "", SampleFormat("u16"), None, shape=(2, 40))
    return make_plan(load_workload(str(write(folder, text, code))), Settings(**options), source, 80, {"group_size": 1})


def test_results_have_the_declared_axes_or_those_that_their_stages_give(tmp_path):
    results = {one.name: one for one in plan_of(tmp_path, GOOD).results}
    assert (results["doubled"].axes, results["doubled"].unit) == ((Axis("y", 2), Axis("x", 40, "µm", 1, 6.5)), "V")
    assert results["magnitude"].axes[1].unit == "cycles a µm"
    assert np.allclose(results["magnitude"].axes[1].values(), np.fft.rfftfreq(40, 6.5)[2:7])
    assert results["counts"].axes == (Axis("value", 10, "counts", 140, 80, bins_of="value"),)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 2", "version = 1", "Add version = 2"),
        ('ready = "window"', 'ready = "windw"', "Did you mean window"),
        ('kind = "blackmanharris"', 'kind = "han"', "Did you mean hann"),
        ("one_sided", "onesided", "Did you mean one_sided"),
        ('operand = "dark"', 'operand = "drak"', "Did you mean dark"),
        (', operand = "dark"', "", "needs the key operand"),
        ('shape = "columns", default = 0.5', "shape = 7", "must match their last dimensions"),
        ('input = "doubled", operand', "operand", "has no upload or ready stage before it"),
        ('input = "bins"', 'input = "bin"', "Did you mean bins"),
        ("decimation = 4", "decimation = 7", "decimation that divides"),
        ("[1, 7, 1, 30]", "[1, 7, 1, 34]", "lie within 2 × 40"),
        ("high = 900", "high = 100", "Raise high"),
        ('dtype = "uint8"', 'dtype = "u8"', "Choose from int8"),
        ('dtype = "uint8", shape = ["rows", "columns"]', 'dtype = "uint8"', "Make them agree"),
        ('download = "peaks"', 'download = "highest"', "all records share"),
        ('["subtracted", "doubled"]', '["subtracted", "dark"]', "Declare that argument as const"),
        ('capture = "frame"', 'capture = "bins"', "cannot capture"),
        ('name = "less"', 'name = "dark"', "a name already in use"),
        ("start = 1,", "strat = 1,", "Did you mean start"),
    ],
)
def test_mistakes_are_named_before_anything_runs(tmp_path, old, new, message):
    assert old in GOOD
    with pytest.raises(BadInput, match=message):
        plan_of(tmp_path, GOOD.replace(old, new))


@given(st.integers(0, len(GOOD)), st.integers(0, 12), st.text('[]"=,.{}\n 019-eaz*/', max_size=6))
def test_a_mangled_file_is_planned_or_refused(tmp_path_factory, at, cut, text):
    with contextlib.suppress(BadInput):
        assert plan_of(tmp_path_factory.getbasetemp(), GOOD[:at] + text + GOOD[at + cut :]).steps


def test_version_1_keeps_the_names_that_version_2_has_taken(tmp_path):
    text = BRANCHES.replace("buffers = { a", 'values.rows = 3\nbuffers = { records = "rows", a')
    assert plan_of(tmp_path, text.replace('"c"]', '"records"]'), ADD).steps[2].args == ("a", "records")


def test_stages_that_share_a_buffer_run_in_file_order_unless_both_only_read_it(tmp_path):
    plan = plan_of(tmp_path, BRANCHES, ADD)
    assert ([step.after for step in plan.steps], plan.notices) == ([(), (0,), (0,), (1,)], ())
    assert plan_of(tmp_path, BRANCHES, ADD.replace("const", "")).steps[2].after == (0, 1)


def test_a_download_that_names_nothing_to_wait_for_still_gets_its_kernels_result(process, tmp_path):
    counts = np.arange(300 * 1024, dtype=np.int32).reshape(300, -1)
    results, _ = process(counts, workload=write(tmp_path, BRANCHES, ADD), dtype="i32", layout="per-stage", queues=3)
    assert np.array_equal(results["b"].view(np.int32), counts + 1)


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (BRANCHES.replace('["a", "b"]', '["c", "b"]'), ADD, "'one' of w.toml reads c"),
        (BRANCHES, ADD.replace("] = a", "] += a"), "'one' of w.toml reads b"),
        (BRANCHES, ADD.replace("+ 1", "+ b[0] / 2"), "'one' of w.toml reads b"),
        (BRANCHES.replace('["a", "b"]', '["a", "c"]'), ADD, "'down' of w.toml reads b"),
    ],
)
def test_a_buffer_that_is_read_before_it_is_written_is_named(tmp_path, text, code, words):
    assert words in plan_of(tmp_path, text, code).notices[0]


@pytest.mark.parametrize("name", ["spectrum", "camera", "oct", "radio", "copy", "busy", "chain", "mixed"])
def test_the_built_in_workloads_plan_with_no_notice(name):
    source = SourceInfo("SIMULATED", "", SampleFormat(), None, shape=(2, 8192))
    device = {"group_size": 256, "device_groups": 8, "compute_units": 1}
    assert make_plan(load_workload(name), Settings(), source, 16384, device).notices == ()


def test_power_too_faint_for_float32_gets_a_notice_and_gain_recovers_it(process):
    strain = (2e-19 * np.sin(np.arange(512) * 0.02) + 2e-22 * np.random.default_rng(0).normal(size=512)).astype("f4")
    log = process(strain[None], dtype="f32", fft_size=64)[1].log
    notices = [entry.text for entry in log if "underflow" in entry.text]
    assert len(notices) == 1 and "--param gain_db=380" in notices[0] and "times 1e38" in notices[0]
    results, history = process(strain[None], dtype="f32", fft_size=64, param="gain_db=380")
    wanted = scipy.signal.welch(strain.astype(float), nperseg=64, noverlap=0, detrend=False, scaling="spectrum")[1]
    assert np.allclose(results["spectra"][0, 0], wanted * 1e38, rtol=1e-3, atol=0)
    assert not any("underflow" in entry.text for entry in history.log)


def test_float64_plays_as_float32_on_a_device_with_no_doubles(monkeypatch, settings, tmp_path):
    values = np.append(
        np.random.default_rng(0).normal(size=56), [0, -0.0, 1e-300, -1e300, np.inf, np.nan, 1 + 2**-24, 3e38]
    )
    values.tofile(tmp_path / "in.bin")
    code = "kernel void add(global const SAMPLE *a, global SAMPLE *b) { b[get_global_id(0)] = a[get_global_id(0)]; }"
    options = {
        "source": tmp_path / "in.bin",
        "output": tmp_path / "out.bin",
        "workload": write(tmp_path, BRANCHES, code),
    }
    monkeypatch.setattr(Device, "has_doubles", False)
    requests, heard = queue.SimpleQueue(), []
    requests.put(Start(settings(**options, dtype="f64", record_size=128, batch=3, rate="max")))
    serve(requests, lambda message: heard.append(message) or (isinstance(message, Finished) and requests.put(None)))
    assert heard[-1].error is None and any(
        isinstance(one, Notice) and "converted to float32" in one.text for one in heard
    )
    with np.errstate(over="ignore"):
        assert np.array_equal(np.fromfile(tmp_path / "out.bin", np.float32), values.astype(np.float32), equal_nan=True)

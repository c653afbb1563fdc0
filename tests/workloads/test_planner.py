import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qmon.model.errors import BadInput
from qmon.model.plan import assign_queues
from qmon.model.samples import SampleFormat
from qmon.model.settings import Settings
from qmon.model.source_kinds import SourceInfo
from qmon.workloads.file import load_workload
from qmon.workloads.formula import evaluate
from qmon.workloads.planner import make_plan

GOOD = """
program = "k.cl"
[parameters]
gain = { default = 2.0, min = 0, max = 10 }
[buffers]
data = "input_bytes"
[[stages]]
name = "down"
download = "data"
after = "scale"
[[stages]]
name = "up"
upload = "data"
after = []
[[stages]]
name = "scale"
kernel = "scale"
args = ["data", "gain * 2"]
global_size = "input_values"
"""


def plan_of(folder, text, **options):
    (folder / "k.cl").write_text("// no compiler reads this")
    (folder / "w.toml").write_text(text, encoding="utf-8")
    device = {"compute_units": 2, "group_size": 1, "device_groups": 2}
    return make_plan(
        load_workload(str(folder / "w.toml")),
        Settings(**options),
        SourceInfo("SIMULATED", "", SampleFormat(), None),
        100,
        device,
    )


def test_sizes_follow_the_record_and_stages_follow_their_dependencies(tmp_path):
    plan = plan_of(tmp_path, "\ufeff" + GOOD.replace("\n", "\r\n"), batch=3, param=(("gain", 4),))
    assert [(step.name, step.after) for step in plan.steps] == [("up", ()), ("scale", (0,)), ("down", (1,))]
    assert (plan.buffers, plan.steps[1].global_size, plan.steps[1].args) == ({"data": 600}, (300,), ("data", 8))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("after = []", 'after = "down"', "cycle"),
        ('after = "scale"', 'after = "scal"', "Did you mean scale"),
        ("global_size", "globalsize", "Did you mean global_size"),
        ('upload = "data"', 'upload = "dta"', "Did you mean data"),
        ('["data", ', '["dat", ', "Did you mean data"),
        ("gain * 2", "data + 1", "the buffer data is used in a formula"),
        ('"input_bytes"', '"input_bytes // 2"', "too small"),
        ('"input_bytes"', "\"__import__('os').getpid()\"", "is not a formula"),
        ('"input_bytes"', '"9 ** 9 ** 9"', "is not a formula"),
        ('"input_values"', '"frames / 3"', "whole number"),
        ('name = "up"', 'name = "down"', "two stages"),
        ('"k.cl"', '"absent.cl"', "Cannot read"),
        ("program", "version = 3\nprogram", "Upgrade qmon"),
        ("[buffers]", "[buffers", "not valid TOML"),
    ],
)
def test_mistakes_are_named_before_anything_runs(tmp_path, old, new, message):
    with pytest.raises(BadInput, match=message):
        plan_of(tmp_path, GOOD.replace(old, new))


def test_a_parameter_stays_within_its_limits(tmp_path):
    with pytest.raises(BadInput, match="gain cannot be 11"):
        plan_of(tmp_path, GOOD, param=(("gain", 11),))


@given(st.integers(0, len(GOOD)), st.integers(0, 12), st.text('[]"=,.{}\n 019-eaz*/', max_size=6))
def test_a_mangled_file_is_planned_or_refused(tmp_path_factory, at, cut, text):
    with contextlib.suppress(BadInput):
        assert plan_of(tmp_path_factory.getbasetemp(), GOOD[:at] + text + GOOD[at + cut :]).steps


@given(st.text("n0123456789.e+-*/%()<=, minax\0[]'_", max_size=24))
def test_any_formula_is_a_finite_number_or_a_sentence(text):
    with contextlib.suppress(ValueError):
        assert abs(evaluate(text, {"n": 3})) < 1e38


@pytest.mark.parametrize(
    ("layout", "queues", "places"),
    [
        ("per-buffer", 3, [2] * 4),
        ("per-stage", 1, [0] * 4),
        ("per-stage", 2, [0, 1, 1, 1]),
        ("per-stage", 3, [0, 1, 1, 2]),
    ],
)
def test_layouts(layout, queues, places):
    assert assign_queues(["upload", "kernel", "kernel", "download"], layout, queues, buffer=5) == places

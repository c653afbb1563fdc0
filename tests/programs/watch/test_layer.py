"""Real programs under the layer."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from qmon.analysis.explain.path import critical_path
from qmon.analysis.explain.waits import Cause, explain
from qmon.model.errors import Failure
from qmon.model.program.calls import CALLS
from qmon.model.trace import Activity
from qmon.programs.watch.build import _compiler, build_layer
from qmon.programs.watch.loaders import _LOADER_FILE, is_elevated
from tests.programs.watch.conftest import COMPILER
from tests.systems import WINDOWS, posix_only, windows_only

ROOT = Path(__file__).parents[3]
LAUNCHER = (sys.executable, "-c", "import subprocess as s, sys; print(s.Popen(sys.argv[1:], stdout=s.DEVNULL).pid)")
SLEEP = (sys.executable, "-c", "import sys, time; time.sleep(float(sys.argv[1]))")


def test_a_program_cannot_tell_that_it_is_watched(watch, program):
    seen = watch(program, "queries")
    assert (seen.status, seen.output) == (0, subprocess.check_output([program, "queries"]))
    assert (seen.summary["commands"], seen.summary["missed_calls"]) == (3, 0)


def test_each_command_comes_with_its_call_its_size_and_its_wait_list(watch, program):
    seen = watch(program, "plain")
    history = seen.history
    rows, spans = history.detail.commands.rows, history.detail.spans.rows
    assert [history.stages[at].name for at in rows["stage"]] == ["clEnqueueWriteBuffer", "clEnqueueReadBuffer"] * 20
    assert [history.observed.program.stage(at).blocking for at in rows["stage"][:2]] == [False, True]
    assert (set(rows["bytes"]), rows["record"].tolist()) == ({4}, [at // 2 for at in range(40)])
    links = spans[spans["activity"] == Activity.LINK]
    assert links[["start", "end"]].tolist() == list(map(tuple, rows["call_start"].reshape(-1, 2).tolist()))
    assert [history.stages[at].name for at in spans["stage"][spans["activity"] == Activity.ALLOCATE]] == [
        "clCreateBuffer"
    ]
    assert (seen.summary["records"]["processed"], seen.summary["cycle_commands"]) == (20, 2)
    piece = history.slice(0, history.now_ns)
    ran = [leg.text for leg in critical_path(piece, explain(piece), 7) if leg.text.endswith("running")]
    assert ran == ["clEnqueueWriteBuffer running", "clEnqueueReadBuffer running"]


def test_threads_on_two_devices(watch, program, monkeypatch):
    monkeypatch.setenv("POCL_DEVICES", "pthread pthread")
    seen = watch(program, "threads")
    assert (seen.status, seen.summary["commands"], seen.summary["queues_used"]) == (0, 400, 4)
    assert len({queue.device for queue in seen.history.observed.program.queues}) == int(seen.output)
    assert int(seen.output) == 2 or "libpocl" not in os.environ.get("OCL_ICD_VENDORS", "")


def test_a_fork_reports_nothing_twice_and_a_new_program_is_watched_too(watch, program):
    seen = watch(program, "children")
    assert (seen.status, seen.summary["commands"], seen.summary["missed_calls"]) == (0, 80, 0)


def test_a_program_that_a_launcher_leaves_running_is_waited_for(watch, program, monkeypatch):
    monkeypatch.setattr("qmon.programs.watch.watcher._STARTING_S", 60)
    later = "import subprocess, sys, time; time.sleep(0.3); subprocess.run(sys.argv[1:])"
    assert watch(*LAUNCHER, sys.executable, "-c", later, program, "plain").summary["commands"] == 40


def test_a_daemon_that_uses_no_opencl_is_named_and_not_waited_for(watch, monkeypatch):
    monkeypatch.setattr("qmon.programs.watch.watcher._STARTING_S", 0.1)
    seen = watch(*LAUNCHER, *SLEEP, "60")
    os.kill(int(seen.output), signal.SIGTERM)
    assert f"left process {int(seen.output)} running" in seen.told


def test_a_user_event_explains_its_wait_and_an_unset_one_blocks_nothing(watch, program):
    seen = watch(program, "gates")
    assert (seen.status, seen.summary["commands"], seen.summary["missed_calls"]) == (0, 1, 1)
    waits = explain(piece := seen.history.slice(0, seen.history.now_ns))
    assert waits.ready[0] - piece.commands["call_start"][0] > 25_000_000


def test_after_an_abrupt_end_each_call_is_recorded_or_counted(watch, program):
    seen = watch(program, "killed")
    allocations = (seen.history.detail.spans.rows["activity"] == Activity.ALLOCATE).sum()
    status, words = (0xC0000005, "status 0xC0000005") if WINDOWS else (-signal.SIGKILL, "signal 9")
    assert seen.status == status and words in seen.summary["ended"]
    assert seen.summary["commands"] + allocations + seen.summary["missed_calls"] == 61


def test_a_slow_reader_does_not_block_the_program_and_counts_missed_calls(watch, program):
    def let_it_finish_unread(running):
        running.stdin.close()
        assert running.wait(60) == 0

    seen = watch(program, "flood", meanwhile=let_it_finish_unread)
    calls = np.isin(seen.history.detail.spans.rows["activity"], CALLS).sum() + seen.summary["commands"]
    assert seen.summary["missed_calls"] > 0 and "fell behind" in seen.told
    assert calls + seen.summary["missed_calls"] == 300_006


def test_the_hand_over_of_opengl_objects_is_a_cause(watch, program, stand_in):
    stand_in("opengl_stand_in")
    seen = watch(program, "opengl")
    rows = seen.history.detail.commands.rows
    idle_ns = explain(seen.history.slice(int(rows["start"][0]), int(rows["end"][-1]))).idle_ns()
    assert Cause(idle_ns.argmax()) == Cause.SHARING
    first = seen.summary["advice"][0]
    assert first["cause"] == "sharing" and "clEnqueueAcquireGLObjects" in first["evidence"]


@pytest.fixture
def old_loader(workshop):
    """The system's loader, patched to ignore layers as the CUDA toolkit's does."""
    found = subprocess.check_output(["cc", "-print-file-name=libOpenCL.so.1"], text=True).strip()
    (path := workshop / "old" / "libOpenCL.so.1").parent.mkdir(exist_ok=True)
    path.write_bytes(Path(found).read_bytes().replace(b"OPENCL_LAYERS", b"NO_SUCH_THING"))
    return path


@posix_only("the shim for such a loader relies on LD_PRELOAD")
def test_a_loader_without_layer_support_is_shimmed_however_the_program_finds_it(
    watch, program, compiled, old_loader, monkeypatch
):
    built_in = compiled("program.c", "rpath", "-lOpenCL", f"-Wl,-rpath,{old_loader.parent},--disable-new-dtags")
    assert watch(built_in, "plain").summary["commands"] == 40
    through_script = "sh", "-c", f"{built_in} no-queue; {built_in} plain"
    assert f"--loader {old_loader}" in watch(*through_script).told
    assert watch(*through_script, loader=old_loader).summary["commands"] == 40
    monkeypatch.setenv("LD_LIBRARY_PATH", str(old_loader.parent))
    assert watch("sh", "-c", f"{program} plain").summary["commands"] == 40


@posix_only("dlopen")
def test_a_program_may_unload_opencl_and_load_it_again(watch, compiled):
    seen = watch(compiled("opens_loader.c", "opens_loader", "-ldl"), "libOpenCL.so.1")
    assert (seen.status, seen.summary["commands"]) == (0, 20)


@posix_only("the shim for such a loader relies on LD_LIBRARY_PATH")
def test_a_loader_without_layer_support_is_shimmed_under_its_unversioned_name(
    watch, compiled, old_loader, tmp_path, monkeypatch
):
    (tmp_path / "libOpenCL.so").symlink_to(old_loader)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert watch(compiled("opens_loader.c", "opens_loader", "-ldl"), "libOpenCL.so").summary["commands"] == 20


def test_a_child_is_watched_when_another_layer_is_set_too(watch, program, stand_in):
    stand_in("opengl_stand_in")
    assert watch(program, "children").summary["commands"] == 80


def test_an_extensions_queue_is_watched_and_its_work_is_said_to_be_unseen(watch, program, stand_in):
    stand_in("extension_stand_in")
    seen = watch(program, "extensions")
    assert (seen.summary["commands"], seen.summary["missed_calls"], seen.summary["unseen_calls"]) == (40, 0, [])
    seen = watch(program, "extensions", "and-work")
    assert (seen.status, seen.summary["advice"], seen.summary["device_busy"]) == (0, [], None)
    assert "clEnqueueCommandBufferKHR is unseen" in seen.told and "cannot see" in seen.summary["why_no_advice"]


def test_a_copy_between_the_host_and_shared_memory_is_an_upload_or_a_download(watch, program):
    history = watch(program, "shared").history
    assert [history.stages[at].kind for at in history.detail.commands.rows["stage"]] == ["upload", "other", "download"]
    assert history.observed.program.pace.uploaded_bytes == 56


def test_a_program_that_finds_no_device_or_no_platform_gets_its_error(watch, program, monkeypatch):
    assert "clGetDeviceIDs returned CL_DEVICE_NOT_FOUND" in watch(program, "no-device").told
    if not WINDOWS:
        monkeypatch.setenv("OCL_ICD_VENDORS", "/none.icd")
        monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
        assert "found no OpenCL platform" in watch(program, "plain").told


@pytest.mark.parametrize("times_all", [False, True])
def test_at_a_high_rate_all_is_counted_and_a_sample_is_timed(watch, program, times_all, monkeypatch):
    if not times_all:  # on a busy machine, no rate is sure to be high
        monkeypatch.setenv("CC", f"{COMPILER} -DHIGH_RATE_NS=100000000")
    seen = watch(program, "fast", times_all=times_all)
    summary, detail = seen.summary, seen.history.detail
    assert (summary["commands"], summary["records"]["processed"], summary["missed_calls"]) == (20_001, 10_000, 0)
    rows = {row["name"].removeprefix("clEnqueue"): (row["count"], "estimated" in row) for row in summary["top"]}
    usual = 10_000, not times_all
    assert rows == {"WriteBuffer": usual, "FillBuffer": usual, "MarkerWithWaitList": (1, False)}
    assert summary["timed_commands"] == len(detail.commands) and ("top" in summary["estimated"]) != times_all
    assert bool(len(detail.missing.starts)) != times_all


@posix_only("places and sleeps are not looked for on Windows")
def test_calls_have_their_place_in_the_program_and_pauses_their_sleep(watch, program):
    history = watch(program, "paced").history
    assert {site.place for site in history.observed.program.sites} <= {
        "round_trips in program",
        "new_buffer in program",
    }
    assert "round_trips in program" in {site.place for site in history.observed.program.sites}
    spans = history.detail.spans.rows
    lengths_ns = (spans["end"] - spans["start"])[spans["activity"] == Activity.SLEEP]
    assert (lengths_ns > 15_000_000).sum() == 29


def test_if_nothing_was_seen_it_says_why(watch, program, monkeypatch):
    monkeypatch.setattr("qmon.programs.watch.loaders.is_elevated", lambda: False)
    assert "does not seem to use OpenCL" in watch(*SLEEP, "0").summary["notices"][0]
    monkeypatch.setattr("qmon.programs.watch.loaders._LOADER_FILE", re.compile(f"bundle.dll|{_LOADER_FILE.pattern}"))
    assert "made no command queue" in watch(program, "no-queue").told


@windows_only("only there does the loader ignore layers in an elevated program")
def test_an_administrator_is_told_why_nothing_was_seen(watch, program, monkeypatch):
    if not is_elevated():
        pytest.skip("needs an administrator's terminal")
    monkeypatch.delenv("MACHINE_KEY")
    seen = watch(program, "plain")
    assert (seen.status, seen.summary["commands"]) == (0, 0) and "running as administrator" in seen.told


@windows_only("batch files and the ANSI code page")
def test_a_batch_file_on_the_path_is_watched_for_a_user_with_any_name(watch, program, tmp_path, monkeypatch):
    (tmp_path / "acquire.cmd").write_text(f'@"{program}" %1\n@exit /b 5\n')
    (temporary := tmp_path / "\u6e2c\u5b9a").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    seen = watch("acquire", "plain")
    assert (seen.status, seen.summary["commands"], list(temporary.iterdir())) == (5, 40, [])


def test_pyopencl_with_its_own_loader_has_its_kernels_named_and_timed(watch, layer_in_registry):
    code = """
import os
if name := os.environ.get("MACHINE_KEY"):
    import ctypes, winreg
    key = winreg.OpenKey(winreg.HKEY_CURRENT_USER, name)
    ctypes.windll.advapi32.RegOverridePredefKey(*map(ctypes.c_void_p, (winreg.HKEY_LOCAL_MACHINE, key.handle)))
import pyopencl as cl
from qmon.engine.opencl.devices import Device
device = Device(None)
kernel = cl.Kernel(device.compile("test", "kernel void scale() {}"), "scale")
cl.enqueue_nd_range_kernel(device.queue(profiling=False), kernel, (8, 4), (2, 2)).wait()
(event := cl.enqueue_nd_range_kernel(device.queue(), kernel, (8, 4), (2, 2))).wait()
print(event.profile.end - event.profile.start)
"""
    seen = watch(sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{code}")
    history, rows = seen.history, np.sort(seen.history.detail.commands.rows, order="call_start")
    assert len(rows) == 2 and rows["end"][1] - rows["start"][1] == pytest.approx(int(seen.output), rel=0.01, abs=2)
    (stage,) = set(rows["stage"])
    traits = history.observed.program.stage(stage)
    assert (history.stages[stage].name, traits.work_items, traits.work_groups) == ("scale", 32, 8)
    assert Activity.BUILD in history.detail.activities
    places = {site.place for site in history.observed.program.sites if site.stage == stage}
    assert WINDOWS or places == {"<string>:12", "<string>:13"}


def test_without_a_compiler_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr("qmon.programs.watch.build.user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr("qmon.programs.watch.build.find_spec", lambda name: None)
    with pytest.raises(Failure, match=r"`pip install ziglang`.*launch.py setup compiler`"):
        build_layer()
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with pytest.raises(Failure, match=r"gcc or clang\.$"):
        build_layer()


def test_the_examples_compile(workshop):
    sources = sorted((ROOT / "examples" / "watch").glob("*.c"))
    assert len(sources) == 5
    subprocess.run([*_compiler(), "-I", workshop, "-Wall", "-Werror", "-fsyntax-only", *sources], check=True)

"""The CUDA layer, against stand-ins for the driver and for CUPTI. No test here uses a real one."""

import os
import re
import subprocess
import sys
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path
from textwrap import dedent

import pytest

from qmon.client.views.opening import open_trace
from qmon.model.trace import Activity
from qmon.programs.watch import build, cupti
from qmon.programs.watch.names import kernel_name

HERE = Path(__file__).parent
LAYER = Path(build.__file__).parent / "layer"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="qmon watches CUDA on Linux only")


@pytest.fixture(scope="session")
def stand_ins(workshop, compiled):
    """The folders of the driver and of two toolkits, and a layer that samples from 100 commands a second on."""
    for folder in ("driver", "12/lib64", "13/lib64"):
        (workshop / folder).mkdir(parents=True)
    compiled("cuda_driver_stand_in.c", "driver/libcuda.so.1", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1")
    compiled("cuda_driver_stand_in.c", "driver/libnvidia-opencl.so.1", "-shared", "-fPIC")
    for major, version in ((12, 28), (13, 130001)):
        options = "-shared", "-fPIC", f"-I{LAYER}", f"-DVERSION={version}", f"-Wl,-soname,libcupti.so.{major}"
        compiled("cupti_stand_in.c", f"{major}/lib64/libcupti.so.{major}", *options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(workshop))
        patch.setenv("CC", "cc -Wall -Werror -DHIGH_RATE_NS=10000000")
        return build.build_cuda_layer()


@pytest.fixture
def toolkits(workshop, stand_ins, monkeypatch):
    """The versions of CUPTI that the machine has, which a test may change."""
    versions = [12, 13]
    monkeypatch.setattr(cupti, "build_cuda_layer", lambda: stand_ins)
    monkeypatch.setattr(cupti, "cupti_folders", lambda _: [workshop / f"{one}/lib64" for one in versions])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(workshop / "driver"))
    monkeypatch.setenv("STAND_IN_DRIVER", "13000")
    monkeypatch.setenv("PYTHONPATH", str(HERE))
    monkeypatch.setenv("PYTHONMALLOC", "debug")  # which overwrites freed memory
    return versions


def python(script, before=""):
    return sys.executable, "-SBc", f"from cuda_stand_in import *\n{before}\nstart()\n{dedent(script)}"


def counts(result):
    return {row["name"]: row["count"] for row in result.summary["top"]}


def links(result):
    """The names of each awaited command and of the one that waited for it."""
    detail = result.history.detail
    names = {int(row["call_start"]): result.history.stages[row["stage"]].name for row in detail.commands.rows}
    rows = detail.spans.rows[detail.spans.rows["activity"] == Activity.LINK]
    return {(names[int(row["start"])], names.get(int(row["end"]))) for row in rows}


def test_streams_are_lanes_and_commands_have_their_names_times_and_places(toolkits, watch):
    script = """
        copies, kernels = new_stream(), new_stream()
        for record_number in range(20):
            copy(copies, UPLOAD, 1 << 20, 300, pageable=True)
            record(1, copies)
            wait_for(kernels, 1)
            launch(kernels, "_ZN3lab6filterIfEEvPT_i", 700)
            copy(kernels, DOWNLOAD, 64)
            tell("cudaMalloc_v3020 cuMemAlloc_v2")
            synchronise(kernels)
        launch(LEGACY, "last")
        launch(LEGACY, "refused", status=9)
        synchronise(LEGACY)
    """
    result = watch(*python(script))
    info = result.history.observed
    assert (result.status, result.told, result.summary["missed_calls"]) == (0, "", 0)
    assert (info.device, info.queues) == ("A stand-in", ("Stream 0", "Stream 1", "Default stream"))
    assert counts(result) == {"filter<float>": 20, "Memcpy HtoD": 20, "Memcpy DtoH": 20, "last": 1}
    assert (result.summary["records"]["processed"], result.summary["top"][0]["mean_s"]) == (20, pytest.approx(700e-6))
    assert links(result) == {("Memcpy HtoD", "filter<float>")}
    traits = {stage.name: one for stage, one in zip(info.stages, info.program.stages, strict=True)}
    assert (traits["Memcpy HtoD"].call, traits["Memcpy HtoD"].pageable) == ("cudaMemcpyAsync", True)
    assert not traits["Memcpy DtoH"].pageable
    assert (traits["filter<float>"].work_items, traits["filter<float>"].work_groups) == (256, 8)
    commands, spans = result.history.detail.commands.rows, result.history.detail.spans.rows
    assert (commands["start"] > commands["call_start"]).all()
    calls = {(info.stages[row["stage"]].name, row["activity"]) for row in spans}
    assert {("cudaMalloc", Activity.ALLOCATE), ("cudaStreamSynchronize", Activity.WAIT)} <= calls
    assert all(site.place.startswith("cuda_stand_in.py:") for site in info.program.sites)
    assert info.program.sites


def test_the_default_stream_takes_turns_with_blocking_streams_only(toolkits, watch):
    script = """
        blocking, free = new_stream(blocking=True), new_stream()
        for stream, name in zip([blocking, free, LEGACY, blocking, free, blocking], "abcdef"):
            launch(stream, name)
        time.sleep(0.001)
    """
    assert links(watch(*python(script))) == {("a", "c"), ("c", "d")}


def test_a_capture_gives_no_work_and_a_graph_shows_its_nodes_by_branch(toolkits, watch):
    script = """
        stream, joined = new_stream(), new_stream()
        tell("cuStreamBeginCapture_v2", stream)
        record(1, stream)
        wait_for(joined, 1)
        launch(stream, "captured", runs=False)
        launch(joined, "captured", runs=False)
        tell("cuStreamEndCapture", stream)
        for _ in range(10):
            launch_graph(7, stream, "first", "+beside", "second")
            synchronise(stream)
        launch(joined, "after")
        synchronise(joined)
    """
    result = watch(*python(script))
    assert (result.told, result.summary["missed_calls"], result.summary["records"]["processed"]) == ("", 0, 10)
    assert counts(result) == {"Memcpy HtoD": 10, "first": 10, "beside": 10, "second": 10, "after": 1}
    assert sorted(result.history.observed.queues) == ["Graph branch 0", "Stream 0", "Stream 1"]


def test_sampling_switches_the_records_off_and_keeps_the_counts_exact(toolkits, watch):
    script = """
        import cuda_stand_in
        stream = new_stream()
        for _ in range(400):
            launch_graph(7, stream, *["node"] * 11)
        synchronise(stream)
        time.sleep(0.05)
        for turn in range(3000):
            launch_graph(7, stream, *["node"] * (11 if turn < 2000 else 5))
            launch(stream, "kernel") if turn % 2 else copy(stream, UPLOAD, 4096)
            if turn == 1999:
                tell("cuGraphExecUpdate_v2", 7)
        launch(stream, "rare", 50)
        copy(stream, DOWNLOAD, 64)
        synchronise(stream)
        print(cuda_stand_in.cupti.stand_in_records_made())
    """
    result = watch(*python(script))
    assert counts(result) == {"node": 31_400, "Memcpy HtoD": 4900, "kernel": 1500, "rare": 1, "Memcpy DtoH": 1}
    assert result.summary["timed_commands"] <= int(result.output) < result.summary["commands"]
    means_s = {row["name"]: row["mean_s"] for row in result.summary["top"]}
    assert (means_s["node"], means_s["rare"]) == pytest.approx((3e-6, 50e-6))


def test_threads_and_children_are_watched_and_a_forked_one_exits_as_it_would(toolkits, watch):
    script = """
        import subprocess, sys, threading
        def work():
            stream = new_stream()
            for _ in range(100):
                launch(stream, "threaded")
            synchronise(stream)
        threads = [threading.Thread(target=work) for _ in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        if not os.fork():
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        child = "from cuda_stand_in import *; start(); launch(0, 'child'); synchronise(0)"
        subprocess.run([sys.executable, "-SBc", child])
    """
    result = watch(*python(script))
    assert (result.output, result.told, counts(result)) == (b"7\n", "", {"threaded": 400, "child": 1})


@pytest.mark.parametrize(("ending", "status"), [("os._exit(3)", 3), ("os.kill(os.getpid(), 9)", -9)])
def test_what_an_abrupt_exit_cuts_off_is_counted(toolkits, watch, ending, status):
    result = watch(*python(f"launch(LEGACY, 'endless', 10**8); {ending}"))
    assert (result.status, result.summary["commands"], result.summary["missed_calls"]) == (status, 0, 1)


def test_a_command_with_no_record_holds_no_other_back(toolkits, watch):
    script = "launch(0, 'first'); launch(0, 'lost', runs=False); launch(0, 'later'); synchronise(0)"
    result = watch(*python(script))
    assert (counts(result), result.summary["missed_calls"]) == ({"first": 1, "later": 1}, 0)
    assert "1 command failed or got no timestamps" in result.told


def test_work_that_has_no_records_is_said_to_be_unseen(toolkits, watch):
    assert watch(*python("tell('cuMemPrefetchAsync')")).summary["unseen_calls"] == ["cuMemPrefetchAsync"]


@pytest.mark.parametrize("how", ["linked", "looked up", "first"])
def test_the_programs_own_profiler_gets_cupti(toolkits, watch, workshop, compiled, how):
    library = workshop / "13/lib64/libcupti.so.13"
    profiler = compiled("profiler.c", "profiler.so", "-shared", "-fPIC", library, "-Wl,-z,now")
    load = f"ctypes.CDLL('{library}'); linked = ctypes.CDLL('{profiler}')"
    subscribe = f"ctypes.CDLL('{library}').cuptiSubscribe(0, 1, 0)" if how == "looked up" else "linked.subscribe()"
    script = f"launch(0, 'before'); synchronise(0); print({subscribe}); launch(0, 'after')"
    result = watch(
        *python("launch(0, 'after')", f"{load}; print({subscribe})") if how == "first" else python(script, load)
    )
    assert (result.status, result.output) == (0, b"0\n")
    assert counts(result) == ({} if how == "first" else {"before": 1})
    assert result.told.startswith("The program has started a profiler of its own")


WHICH = "print(*{line.split('/')[-1] for line in open('/proc/self/maps') if 'libcupti' in line}, end='')"


@pytest.mark.parametrize(
    ("driver", "installed", "used", "told"),
    [
        ("12040", [12, 13], "libcupti.so.12\n", ""),
        ("13000", [12, 13], "libcupti.so.13\n", ""),
        ("14000", [12], "libcupti.so.12\n", ""),
        ("13000", [], "", "CUPTI library was not found. Install it with `pip install nvidia-cuda-cupti"),
        ("12040", [13], "", "libcupti.so.13 does not fit the driver, which is for CUDA 12.4. qmon"),
        ("11080", [12, 13], "", "the driver is for CUDA 11.8, and qmon needs CUDA 12"),
    ],
)
def test_the_cupti_that_fits_the_driver_is_chosen(toolkits, watch, monkeypatch, driver, installed, used, told):
    toolkits[:] = installed
    monkeypatch.setenv("STAND_IN_DRIVER", driver)
    result = watch(*python(f"launch(0, 'kernel'); synchronise(0); {WHICH}"))
    assert (result.status, result.output.decode(), result.summary["commands"]) == (0, used, bool(used))
    assert told in result.told
    assert bool(told) == bool(result.told)


def test_the_programs_own_cupti_comes_before_the_toolkits(toolkits, watch, workshop, tmp_path):
    packages = tmp_path / "site-packages"
    (packages / "nvidia/cuda_cupti").mkdir(parents=True)
    (packages / "nvidia/cuda_cupti/lib").symlink_to(workshop / "12/lib64")
    (packages / "module.so").write_bytes((workshop / "driver/libnvidia-opencl.so.1").read_bytes())
    for library in (packages / "module.so", workshop / "12/lib64/libcupti.so.12"):
        result = watch(*python(f"launch(0, 'kernel'); synchronise(0); {WHICH}", f"ctypes.CDLL('{library}')"))
        assert (result.output, counts(result)) == (b"libcupti.so.12\n", {"kernel": 1})
        (tmp_path / "watched.qmon").unlink()


@pytest.mark.parametrize("installed", [[12, 13], [13]])
def test_a_card_that_one_cupti_refuses_gets_the_older_one_or_the_reason(toolkits, watch, monkeypatch, installed):
    toolkits[:] = installed
    monkeypatch.setenv("STAND_IN_OLD_GPU", "1")
    result = watch(*python("launch(0, 'kernel'); synchronise(0)"))
    assert result.summary["commands"] == (12 in installed)
    assert ("does not fit this GPU" in result.told and "CUPTI_ERROR_INVALID_DEVICE" in result.told) != (12 in installed)


def test_a_refused_cupti_of_the_extra_does_not_ask_for_the_extra(tmp_path, monkeypatch):
    (folder := tmp_path / "nvidia/cu13/lib").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path)
    own, other = (
        cupti.notice_of(f"refused\n13000\n{one}/libcupti.so.13\nCUPTI_ERROR_INVALID_DEVICE\n0\n", {})
        for one in (folder, tmp_path)
    )
    assert "from qmon's extra. Set CUDA_HOME" in own
    assert ("pip install" in own, "pip install" in other) == (False, True)


def test_another_tool_is_the_first_reason_given_for_seeing_nothing(toolkits, watch, monkeypatch):
    monkeypatch.setenv(cupti.INJECTION, "nsight.so")
    result = watch(*python("launch(0, 'kernel')"))
    assert result.told.startswith(f"Nothing was seen. qmon cannot watch CUDA while {cupti.INJECTION} names")


def test_the_windows_advice_says_why_a_program_ran_unwatched(toolkits, watch, tmp_path):
    toolkits.clear()
    assert watch(*python("launch(0, 'kernel')")).summary["why_no_advice"] == "No commands have been seen."
    with closing(open_trace(tmp_path / "watched.qmon")) as recording:
        assert "CUPTI library was not found" in recording.assessment.outlook


def test_nvidias_opencl_driver_gets_no_cupti(toolkits, watch):
    script = f"from cuda_stand_in import *; ctypes.CDLL('libcuda.so.1'); start('libnvidia-opencl.so.1'); {WHICH}"
    result = watch(sys.executable, "-SBc", script)
    assert (result.output, "CUPTI" in result.told) == (b"", False)


def test_a_machine_with_no_driver_builds_nothing_and_another_tool_is_left_alone(monkeypatch):
    monkeypatch.setattr(cupti, "_DRIVER_DEVICES", ())
    monkeypatch.delattr(cupti, "build_cuda_layer")
    assert (cupti.with_cuda_layer({}), cupti.why_unwatched({})) == ({}, "")
    monkeypatch.setattr(cupti, "_DRIVER_DEVICES", (os.devnull,))
    other = {cupti.INJECTION: "nsight.so"}
    assert cupti.with_cuda_layer(other) == other
    assert "names another tool" in cupti.why_unwatched(other)


def test_the_users_toolkit_comes_first_and_then_the_extra(tmp_path, monkeypatch):
    folders = [tmp_path / name for name in ("home/extras/CUPTI/lib64", "site/nvidia/cu13/lib", "listed")]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "libcupti.so.13").touch()
    monkeypatch.syspath_prepend(tmp_path / "site")
    found = cupti.cupti_folders({"CUDA_HOME": str(tmp_path / "home"), "LD_LIBRARY_PATH": f"{tmp_path}:{folders[2]}"})
    assert [folder for folder in found if tmp_path in folder.parents] == folders


def test_kernel_names_are_short_and_stay_distinct():
    assert kernel_name("plain_c") == "plain_c"
    assert kernel_name("_Znonsense") == "_Znonsense"
    assert kernel_name("_ZN2at6native12_GLOBAL__N_14scanILi4EEEvPf") == "scan<4>"
    first, second = (kernel_name(f"_Z81{'k' * 80}{last}v") for last in "ab")
    assert (len(first), len(second), first == second) == (60, 60, False)


def test_the_layers_declarations_match_the_toolkits_headers():
    headers = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
    if not (headers / "cupti.h").exists():
        pytest.skip("needs the CUDA toolkit's headers")
    rules = [line.strip(" {},").split(", ") for line in (LAYER / "cuda/functions.c").read_text().splitlines()]
    patterns = [(rule[0].strip('"'), rule[2]) for rule in rules if rule[0].startswith('"cu') and len(rule) == 3]
    checks = []
    for name in re.findall(r"^} (cu\w+)_params;", (headers / "generated_cuda_meta.h").read_text(), re.MULTILINE):
        offset = next((offset for pattern, offset in patterns if fnmatchcase(name, pattern)), "NO_STREAM")
        if offset != "NO_STREAM":
            checks.append(f'_Static_assert(offsetof({name}_params, hStream) == {offset}, "{name}");')
    assert len(checks) > 50
    source = "\n".join([f'#include "{HERE / "cupti_layouts.h"}"', *checks])
    subprocess.run(["cc", "-fsyntax-only", f"-I{headers}", f"-I{LAYER}", "-xc", "-"], input=source.encode(), check=True)

"""Getting the CUDA layer into a program, and telling the user what became of it there."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from qmon.programs.watch.build import build_cuda_layer
from qmon.sources.extras import how_to_install

INJECTION = "CUDA_INJECTION64_PATH"
_DRIVER_DEVICES = ("/dev/nvidiactl", "/proc/driver/nvidia", "/dev/dxg", "/dev/nvmap")  # the last of WSL and of Jetson
_TOOLKIT_FOLDERS = ("lib64", "lib", "extras/CUPTI/lib64")
_SYSTEM_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64")
_OLDEST_CUDA = 12


def _library_path(environment: dict[str, str]) -> list[Path]:
    return [Path(folder) for folder in environment.get("LD_LIBRARY_PATH", "").split(":") if folder]


def has_driver(environment: dict[str, str]) -> bool:
    """Whether a program could use CUDA here. Loading the driver to find out would slow an OpenCL program's start."""
    files = [*map(Path, _DRIVER_DEVICES), *(folder / "libcuda.so.1" for folder in _library_path(environment))]
    return sys.platform == "linux" and any(map(os.path.exists, files))


def _in_toolkits(roots: list[Path]) -> list[Path]:
    return [root / folder for root in roots for folder in _TOOLKIT_FOLDERS]


def _in_extra() -> list[Path]:
    wheels = find_spec("nvidia")
    packages = list(wheels.submodule_search_locations or ()) if wheels else []
    return [folder.resolve() for package in packages for folder in Path(package).glob("cu*/lib")]


def cupti_folders(environment: dict[str, str]) -> list[Path]:
    """Where the layer may find CUPTI, best first: the user's choice, the `cuda` extra, and then any toolkit."""
    chosen = [Path(environment[name]) for name in ("CUDA_HOME", "CUDA_PATH") if environment.get(name)]
    toolkits = [Path("/usr/local/cuda"), *sorted(Path("/usr/local").glob("cuda-*"), reverse=True), Path("/opt/cuda")]
    if compiler := shutil.which("nvcc", path=environment.get("PATH")):
        toolkits.insert(0, Path(compiler).resolve().parents[1])
    folders = [
        *_in_toolkits(chosen),
        *_in_extra(),
        *_library_path(environment),
        *_in_toolkits(toolkits),
        *map(Path, _SYSTEM_FOLDERS),
    ]
    return list(dict.fromkeys(folder.resolve() for folder in folders if any(folder.glob("libcupti.so.*"))))


def with_cuda_layer(environment: dict[str, str]) -> dict[str, str]:
    """The environment that loads the layer, unless there is no driver, or the user has given CUDA another tool."""
    if environment.get(INJECTION) or not has_driver(environment):
        return environment
    folders = ":".join(map(str, cupti_folders(environment)))
    return environment | {INJECTION: str(build_cuda_layer()), "QMON_WATCH_CUPTI": folders}


def why_unwatched(environment: dict[str, str]) -> str:
    """What in the environment keeps the layer out of any CUDA program, as a sentence. Empty if nothing does."""
    if environment.get(INJECTION) and "QMON_WATCH_CUPTI" not in environment:
        return f"qmon cannot watch CUDA while {INJECTION} names another tool. Unset it to watch CUDA."
    return ""


def _why_absent(driver: str, folders: str) -> str:
    others = [str(file) for folder in filter(None, folders.split(":")) for file in Path(folder).glob("libcupti.so.??")]
    if int(driver.partition(".")[0]) < _OLDEST_CUDA:
        return f"the driver is for CUDA {driver}, and qmon needs CUDA {_OLDEST_CUDA} or later. Update NVIDIA's driver."
    problem = "NVIDIA's CUPTI library was not found."
    if others:
        problem = f"{others[0]} does not fit the driver, which is for CUDA {driver}. qmon's extra has one that does."
    return f"{problem} {how_to_install('cuda')}"


def notice_of(note: str, environment: dict[str, str]) -> str | None:
    """What the user must know of a process's note, which layer/cuda/start.c writes. None if all is well."""
    lines = note.split("\n")
    if len(lines) < 6:  # the layer is still writing it
        return None
    outcome, version, library, detail, is_programs_own = lines[:5]
    driver = f"{int(version) // 1000}.{int(version) % 1000 // 10}"
    if outcome == "started":
        return None
    if outcome == "profiler":
        return (
            "The program has started a profiler of its own, and CUDA serves only one. qmon has given way, and sees no "
            "kernels, copies or calls of that process from here on."
        )
    if outcome == "absent":
        reason = _why_absent(driver, environment.get("QMON_WATCH_CUPTI", ""))
    else:
        reason = f"{library} is not the CUPTI of CUDA 12 or 13."
        if outcome == "refused":
            reason = f"{library} does not fit this GPU, or the driver for CUDA {driver} ({detail})."
        if is_programs_own == "1":
            reason += " The program loaded that file itself, so it needs a build for this driver."
        elif Path(library).parent.resolve() in _in_extra():
            reason += " That file is from qmon's extra. Set CUDA_HOME to a toolkit that fits, or update the driver."
        else:
            reason += f" Set CUDA_HOME to a toolkit that fits, or use qmon's extra. {how_to_install('cuda')}"
    return f"The program uses CUDA, and runs unwatched: {reason}"

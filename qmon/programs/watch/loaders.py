"""Getting the layer into a program, whichever OpenCL loader that uses, and finding out why if it did not get in."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from qmon.ipc.spawn import own_command
from qmon.model.errors import BadInput
from qmon.programs.watch.build import LOADER_NAME, UNVERSIONED_NAME, build_layer, unversioned_folder

_LOADER_FILE = re.compile(r"(lib)?OpenCL([-.].*)?\.(so|dll)", re.IGNORECASE)
_NO_PLATFORM = -1001
_FAILURES = {
    _NO_PLATFORM: ("CL_PLATFORM_NOT_FOUND_KHR", "The program found no OpenCL platform", "Install an OpenCL driver."),
    -1: ("CL_DEVICE_NOT_FOUND", "The program found no device of the type that it asked for", "See qmon devices."),
    -2: ("CL_DEVICE_NOT_AVAILABLE", "The program's device was not available", "Another program may hold it."),
}
_PROBE_FLAG = "--loader-probe-process"  # repeated in __main__, which must not import this module
_PROBE_TIMEOUT_S = 20


def knows_layers(loader: Path) -> bool:
    return b"OPENCL_LAYERS" in loader.read_bytes()


def is_elevated() -> bool:
    """Khronos's loader ignores OPENCL_LAYERS in a Windows program that runs as administrator."""
    if sys.platform == "win32":
        return bool(ctypes.windll.shell32.IsUserAnAdmin())
    return False


def portable_path(path: Path) -> Path:
    """On Windows the loader and the layer read paths in the ANSI code page, so give them the ASCII short name."""
    if sys.platform == "win32" and not str(path).isascii():
        short = ctypes.create_unicode_buffer(32768)
        if ctypes.windll.kernel32.GetShortPathNameW(str(path.parent), short, len(short)):
            return Path(short.value, path.name)
    return path


def _loader_of(file: str | Path, environment: dict[str, str]) -> Path | None:
    """The loader that the dynamic linker would give this program or library."""
    if not shutil.which("ldd"):
        return None
    listed = subprocess.run(["ldd", file], env=environment, stdin=subprocess.DEVNULL, capture_output=True).stdout
    found = re.search(rf"{re.escape(LOADER_NAME)} => (.+) \(0x", os.fsdecode(listed))
    return Path(found[1]).resolve() if found else None


def _default_loader(environment: dict[str, str], name: str = LOADER_NAME) -> Path | None:
    """The loader that a program gets if it opens OpenCL by name at run time."""
    probe = subprocess.run(
        ["/bin/sh", "-c", "cat /proc/$$/maps; :"],
        env=environment | {"LD_PRELOAD": name},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    found = re.search(r" (/.*/libOpenCL\.so[.\d]*)$", os.fsdecode(probe.stdout), re.MULTILINE)
    return Path(found[1]) if found else None


def _prepend(environment: dict[str, str], name: str, path: Path) -> None:
    environment[name] = os.pathsep.join(filter(None, [str(path), environment.get(name)]))


def with_layer(environment: dict[str, str], program: str, loader: Path | None) -> dict[str, str]:
    """The environment that loads the layer. `loader` is the program's own loader, which may not support layers."""
    environment = dict(environment)
    # Loaders put the last layer nearest to the program.
    layers = [environment.get("OPENCL_LAYERS"), str(portable_path(build_layer()))]
    environment["OPENCL_LAYERS"] = os.pathsep.join(filter(None, layers))
    environment["QMON_WATCH_LAYERS"] = environment["OPENCL_LAYERS"]
    if loader and not (sys.platform == "linux" and loader.is_file()):
        raise BadInput(f"--loader must name the file {LOADER_NAME} that the program uses, and works on Linux only.")
    if sys.platform != "linux":
        return environment
    used = loader.resolve() if loader else _loader_of(program, environment) or _default_loader(environment)
    unversioned = _default_loader(environment, UNVERSIONED_NAME)
    if unversioned and not knows_layers(unversioned):
        _prepend(environment, "LD_LIBRARY_PATH", unversioned_folder(build_layer(unversioned)))
    if used and not knows_layers(used):
        shim = build_layer(used)
        _prepend(environment, "LD_LIBRARY_PATH", shim.parent)
        if loader or _loader_of(program, environment) == used:  # the program's rpath selects that loader
            _prepend(environment, "LD_PRELOAD", shim)
    return environment


def loaders_in_use(process_id: int) -> set[Path]:
    """The OpenCL loaders that a process and its descendants have mapped."""
    found: set[Path] = set()
    with suppress(psutil.Error):
        first = psutil.Process(process_id)
        for process in (first, *first.children(recursive=True)):
            with suppress(psutil.Error):
                paths = (Path(mapping.path) for mapping in process.memory_maps())
                found.update(path for path in paths if _LOADER_FILE.match(path.name))
    return found


def _failure(call: str, status: int) -> str:
    name, problem, cure = _FAILURES.get(status, (f"error {status}", "The program could not set OpenCL up", ""))
    return f"{problem}: {call} returned {name}. {cure}".strip()


def print_platform_status(loader: str) -> None:
    """Runs in a process of its own, since a driver may crash or hang."""
    print(ctypes.CDLL(loader).clGetPlatformIDs(0, None, ctypes.byref(ctypes.c_uint())))


def _finds_no_platform(loader: Path, environment: dict[str, str]) -> bool:
    """ocl-icd loads no layer if it has no driver, so it is asked directly."""
    with suppress(subprocess.TimeoutExpired):
        command = own_command(_PROBE_FLAG, str(loader))
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_TIMEOUT_S
        )
        return done.stdout.split()[-1:] == [b"%d" % _NO_PLATFORM]
    return False


def why_nothing_was_seen(
    program: str, status: int | None, notes: list[str], loaders: set[Path], environment: dict[str, str]
) -> str:
    """The likely reason why the layer saw no command queue. `notes` are the layer's, on each process's set-up."""
    for call, _, result in (note.partition(" ") for note in notes):
        if result.startswith("-"):
            return _failure(call, int(result))
    if sys.platform == "linux" and not notes and (linked := _loader_of(program, environment)):
        loaders = loaders | {linked}
    if not notes and any(_finds_no_platform(loader, environment) for loader in loaders):
        return _failure("clGetPlatformIDs", _NO_PLATFORM)
    shims = {path for path in loaders if path.parent.parent == Path(environment["OPENCL_LAYERS"]).parent.parent}
    old = sorted(path for path in loaders - shims if path.is_file() and not knows_layers(path))
    if old and not shims:
        cure = f"Add --loader {old[0]}." if sys.platform == "linux" else "Install a newer OpenCL loader."
        return f"The program uses {old[0]}, an OpenCL loader that does not support layers. {cure}"
    if is_elevated():
        return (
            "qmon is running as administrator, and OpenCL on Windows then ignores the layer that qmon watch needs. "
            "Start qmon watch from an ordinary terminal, or use qmon.tracer."
        )
    apis = "OpenCL or CUDA" if "QMON_WATCH_CUPTI" in environment else "OpenCL"
    if status and not (loaders or notes):
        return f"The program failed before it used {apis}, or it found no {apis} driver. See its own messages."
    opening = f"The program {'has not loaded' if status is None else 'does not seem to use'} {apis}"
    if loaders or notes:
        opening = "The program loaded OpenCL but made no command queue"
    return (
        f"{opening}. qmon also sees nothing if a program is 32-bit, clears its environment, runs in a container or as "
        "another user, or opens a driver or a loader by its full path."
    )

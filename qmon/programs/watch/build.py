"""Building the layers on first use. Builds are kept in the user's cache, under a hash of their sources."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_cache_path

from qmon.model.errors import Failure
from qmon.sources.extras import setup_command
from qmon.storage.files import scratch_folder

LOADER_NAME = "libOpenCL.so.1"
UNVERSIONED_NAME = "libOpenCL.so"  # which OpenCV, among others, tries first
_SOURCES = Path(__file__).parent / "layer"
_VERSIONS = ("1.0", "1.1", "1.2", "2.0", "2.1", "2.2", "3.0", "3.1")


def _compiler() -> list[str]:
    if named := os.environ.get("CC"):
        if shutil.which(named):  # its path may have spaces
            return [named]
        return [word.strip('"') for word in shlex.split(named, posix=os.name == "posix")]
    if found := next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None):
        return [found]
    if find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc"]
    cure = "Install gcc or clang"
    if not getattr(sys, "frozen", False):  # the stand-alone folder cannot hold that extra
        cure += f", or qmon's own with `pip install ziglang`, or for the launcher with {setup_command('compiler')}"
    raise Failure(f"qmon watch builds a small layer on first use, and found no C compiler. {cure}.")


def _compile(*arguments: str | Path) -> None:
    command = [*_compiler(), "-std=gnu11", "-O2", "-shared", *map(str, arguments)]
    if os.name == "posix":  # never unloaded, since the layer's thread may outlast the loader
        command += ["-fPIC", "-fvisibility=hidden", "-pthread", "-ldl", "-Wl,-z,nodelete"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise Failure(f"Cannot run {command[0]}: {error.strerror}. Set CC to a C compiler.") from None
    if done.returncode:
        raise Failure(f"{command[0]} could not build the layer. Set CC to another compiler.\n{done.stderr}")


def _shim_options(loader: Path, scratch: Path) -> list[str | Path]:
    """Linker options for the shim.

    The shim has the loader's file name, so it must depend on the loader by full path. Linking against a stub whose
    soname is that path records the dependency.
    """
    (empty := scratch / "stub.c").write_text("int stub;\n")
    _compile(empty, f"-Wl,-soname,{loader}", "-o", stub := scratch / "libstub.so")
    (versions := scratch / "versions").write_text("".join(f"OPENCL_{one} {{}};\n" for one in _VERSIONS))
    return [
        f'-DLOADER="{loader}"',
        f"-Wl,-soname,{LOADER_NAME}",
        f"-Wl,--version-script={versions}",
        "-Wl,--no-as-needed",
        stub,
    ]


def unversioned_folder(shim: Path) -> Path:
    """Has the shim under the other name. It is a folder apart, since the two names may lead to different loaders."""
    return shim.parent / "unversioned"


def build_layer(loader: Path | None = None) -> Path:
    """Builds OpenCL's layer. Given a `loader` without layer support, builds a shim for it, in a folder of its own."""
    if loader:
        return _build("opencl", LOADER_NAME, loader)
    return _build("opencl", "qmon_watch.dll" if os.name == "nt" else "libqmon_watch.so")


def build_cuda_layer() -> Path:
    return _build("cuda", "libqmon_watch_cuda.so")


def _build(api: str, name: str, loader: Path | None = None) -> Path:
    sources = sorted([*_SOURCES.glob("*.[ch]"), *_SOURCES.glob(f"{api}/*.[ch]")])
    digest = hashlib.sha256(f"{platform.machine()} {platform.libc_ver()} {loader} {os.environ.get('CC')}".encode())
    for source in sources:
        digest.update(source.read_bytes())
    folder = user_cache_path("qmon", appauthor=False) / f"layer-{digest.hexdigest()[:16]}"
    path = folder / name
    try:
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with scratch_folder(folder) as scratch:
                options = _shim_options(loader, scratch) if loader else []
                built = scratch / name
                _compile(*(source for source in sources if source.suffix == ".c"), *options, "-o", built)
                if loader:
                    unversioned_folder(path).mkdir(exist_ok=True)
                    (scratch / "link").symlink_to(Path("..", path.name))
                    (scratch / "link").replace(unversioned_folder(path) / UNVERSIONED_NAME)
                built.replace(path)
    except OSError as error:
        if not path.exists():  # Windows cannot replace a layer that another qmon has just built and is using
            cure = "Make that folder writable" if os.name == "nt" else "Set XDG_CACHE_HOME to another folder"
            raise Failure(f"Cannot store the layer in {folder}: {error.strerror}. {cure}.") from None
    return path

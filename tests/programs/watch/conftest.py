import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pyopencl as cl
import pytest

from qmon.client.views.opening import open_trace
from qmon.programs.watch.build import build_layer
from qmon.programs.watch.loaders import _loader_of, is_elevated, knows_layers
from qmon.programs.watch.watcher import Watcher
from tests.systems import WINDOWS

HERE = Path(__file__).parent
HEADERS = Path(os.environ.get("OPENCL_HEADERS", "/usr/include/CL"))
PYOPENCL = Path(cl.__file__).parent
COMPILER = "gcc" if WINDOWS else "cc"


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    """A folder for compiled programs and for the layer's cache."""
    if sys.platform == "darwin" or not ((HEADERS / "cl_layer.h").exists() and shutil.which(COMPILER)):
        pytest.skip("needs Linux or Windows, gcc, OpenCL's headers (OPENCL_HEADERS), and on Linux ocl-icd-opencl-dev")
    folder = tmp_path_factory.mktemp("workshop")
    shutil.copytree(HEADERS, folder / "CL")
    if WINDOWS:  # the C programs use the loader that pyopencl bundles
        (loader,) = PYOPENCL.parent.glob("pyopencl.libs/opencl*.dll")
        # Wine would replace a library named OpenCL.dll with its own, so the copy gets another name, inside it too.
        (folder / "bundle.dll").write_bytes(loader.read_bytes().replace(b"OpenCL.dll", b"bundle.dll"))
    return folder


@pytest.fixture(autouse=True)
def environment(workshop, monkeypatch):
    """The system's loader is given the driver that came with pyopencl, unless the caller has chosen a driver."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(workshop))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(workshop))  # the same, for platformdirs on Windows
    for driver in PYOPENCL.glob(".libs/libpocl*"):
        monkeypatch.setenv("OCL_ICD_VENDORS", os.environ.get("OCL_ICD_VENDORS", str(driver)))


@pytest.fixture
def layer_in_registry(environment, monkeypatch):
    """An elevated program's loader takes layers only from the registry, and under Wine every program is elevated.

    So the drivers and the layer are listed under a private key, which the test programs use as HKEY_LOCAL_MACHINE.
    """
    if not is_elevated():
        yield
        return
    import winreg

    root = f"qmon-test-{os.getpid()}"
    with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"SOFTWARE\Khronos\OpenCL\Vendors") as vendors:
        drivers = [winreg.EnumValue(vendors, at)[0] for at in range(winreg.QueryInfoKey(vendors)[1])]
    opencl = PureWindowsPath(root, "SOFTWARE", "Khronos", "OpenCL")
    lists = {opencl / "Vendors": drivers, opencl / "Layers": [str(build_layer())]}
    for name, libraries in lists.items():
        with winreg.CreateKey(winreg.HKEY_CURRENT_USER, str(name)) as key:
            for library in libraries:  # 0 enables a driver; a layer with a higher number is nearer to the program
                winreg.SetValueEx(key, library, 0, winreg.REG_DWORD, int(name.name == "Layers"))
    monkeypatch.setenv("MACHINE_KEY", root)
    yield str(opencl / "Layers")
    for name in (*lists, opencl, *opencl.parents[:-1]):
        winreg.DeleteKey(winreg.HKEY_CURRENT_USER, str(name))


@pytest.fixture(scope="session")
def compiled(workshop):
    def compiled(source, name, *options):
        if not (workshop / name).exists():
            command = [COMPILER, HERE / source, "-I", workshop, "-o", workshop / name, "-pthread", *options]
            subprocess.run(command, check=True)
        return os.fspath(workshop / name)

    return compiled


@pytest.fixture
def program(compiled, workshop, layer_in_registry):
    if WINDOWS:
        return compiled("program.c", "program.exe", workshop / "bundle.dll", "-static")
    return compiled("program.c", "program", "-lOpenCL")


@pytest.fixture
def stand_in(program, compiled, layer_in_registry, monkeypatch):
    """Compiles a layer that stands in for another driver, and puts it between qmon's layer and the real driver."""
    if not WINDOWS and not knows_layers(_loader_of(program, dict(os.environ))):
        pytest.skip("the stand-in is a layer, and the system's loader does not support layers")

    def stand_in(name):
        library = compiled(f"{name}.c", f"{name}.dll" if WINDOWS else f"{name}.so", "-shared", "-fPIC")
        if layer_in_registry:
            import winreg

            with winreg.CreateKey(winreg.HKEY_CURRENT_USER, layer_in_registry) as key:
                winreg.SetValueEx(key, library, 0, winreg.REG_DWORD, 0)
        else:
            monkeypatch.setenv("OPENCL_LAYERS", library)

    return stand_in


@pytest.fixture
def watch(tmp_path):
    def watch(*command, meanwhile=lambda program: None, **options):
        told, path = [], tmp_path / "watched.qmon"
        with closing(Watcher(command, path, 1 << 30, told.append, **options)) as watcher:
            watcher.start(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            with watcher.program:
                try:
                    meanwhile(watcher.program)
                    status, output = watcher.follow(), watcher.program.stdout.read()
                finally:
                    watcher.program.kill()
        with closing(open_trace(path)) as view:
            view.need(0, view.history.now_ns)
            return SimpleNamespace(
                status=status, output=output, told=" ".join(told), history=view.history, summary=view.summary()
            )

    return watch

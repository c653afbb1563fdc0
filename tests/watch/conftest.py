import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pyopencl as cl
import pytest

from qmon.station.views.opening import open_trace
from qmon.watch.watcher import Watcher

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    """A folder for compiled programs and for the layer's cache."""
    if sys.platform != "linux" or not Path("/usr/include/CL/cl_layer.h").exists():
        pytest.skip("needs Linux, a C compiler, and the packages opencl-headers and ocl-icd-opencl-dev")
    return tmp_path_factory.mktemp("workshop")


@pytest.fixture(autouse=True)
def environment(workshop, monkeypatch):
    """The system's loader is given the driver that came with pyopencl, if there is one."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(workshop))
    for driver in Path(cl.__file__).parent.glob(".libs/libpocl*"):
        monkeypatch.setenv("OCL_ICD_VENDORS", str(driver))


@pytest.fixture(scope="session")
def compiled(workshop):
    def compiled(source, name, *options):
        if not (workshop / name).exists():
            subprocess.run(["cc", HERE / source, "-o", workshop / name, "-pthread", *options], check=True)
        return os.fspath(workshop / name)

    return compiled


@pytest.fixture
def program(compiled):
    return compiled("program.c", "program", "-lOpenCL")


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

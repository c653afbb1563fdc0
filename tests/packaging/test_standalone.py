"""The programs of the stand-alone folder. A build takes minutes, so the tests lay out only what they need."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.systems import linux_only

PACKAGING = Path(__file__).parents[2] / "packaging"

pytestmark = linux_only("elsewhere the folder has no linker, and leaves the environment alone")


@pytest.fixture
def linker(tmp_path):
    """This process stands for the folder's `qmon`, and the folder's real linker prints its arguments."""
    (tmp_path / "qmon").symlink_to(Path("/proc/self/exe").readlink())
    folder = tmp_path / "_internal/linker"
    folder.mkdir(parents=True)
    (folder / "ld.bfd").symlink_to(shutil.which("echo"))
    return Path(shutil.copy(PACKAGING / "ld", folder))


def test_kernels_are_linked_without_the_systems_development_files(linker):
    said = subprocess.check_output([linker, "-L/usr/lib", "kernel.o", "-lc", "-lgcc"], text=True)
    assert said == f"-L{linker.parent} kernel.o -lgcc\n"


@pytest.mark.skipif(not shutil.which("gcc"), reason="there is no gcc")
def test_a_compiler_that_qmon_starts_still_links_the_c_library(linker, tmp_path):
    (tmp_path / "a.c").write_text('#include <stdio.h>\nint main(void) { puts("linked"); }\n')
    subprocess.run(["gcc", "a.c"], cwd=tmp_path, env=os.environ | {"COMPILER_PATH": str(linker.parent)}, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]) == b"linked\n"


def test_other_programs_get_none_of_the_folders_libraries():
    from_pyinstaller = dict.fromkeys(("LD_LIBRARY_PATH", "QT_PLUGIN_PATH", "QML2_IMPORT_PATH"), "/folder/_internal")
    script = "import os, runpy, sys, qmon.__main__ as m; m.main = lambda: os.system('env'); runpy.run_path(sys.argv[1])"
    said = subprocess.check_output(
        [sys.executable, "-c", script, PACKAGING / "standalone.py"],
        cwd=PACKAGING.parent,
        env=os.environ | from_pyinstaller | {"LD_LIBRARY_PATH_ORIG": "/lab/lib"},
        text=True,
    )
    assert "LD_LIBRARY_PATH=/lab/lib" in said.splitlines()
    assert "/folder/_internal" not in said

"""PyInstaller's recipe for the stand-alone folder. `launch.py build` runs it."""

import runpy
import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

from PyInstaller.building.api import COLLECT, EXE, PYZ
from PyInstaller.building.build_main import Analysis
from PyInstaller.config import CONF
from PyInstaller.depend.bindepend import get_imports
from PyInstaller.utils.hooks import collect_submodules

HERE = Path(CONF["specpath"])
ROOT = HERE.parent
# A GPU's driver is loaded into this process, and may need newer versions of these than the building machine has.
FROM_SYSTEM = ("libstdc++.so", "libgcc_s.so", "libgbm.so", "libX11.so", "libX11-xcb.so")
FROM_SYSTEM += ("libfontconfig.so", "libfreetype.so")  # they must match the system's font settings
# Parts of Qt that qmon never calls. The first alone would bring in all of GTK.
UNUSED = ("libqgtk3", "virtualkeyboard", "eglfs", "EglF", "libqvnc", "qpdf", "networkinformation", "translations")


def is_data(path):
    return path.is_file() and path.suffix not in (".py", ".pyc", ".pyi")


version = runpy.run_path(str(ROOT / "qmon/version.py"))["find_version"]()
(ROOT / "qmon/VERSION").write_text(version)

# Commands, sources and pages are imported by name, and users' plug-ins import the public modules.
modules = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in ROOT.glob("qmon/**/[!_]*.py")]
datas = [(ROOT / "kernels", "qmon/kernels"), (ROOT / "resources", "qmon/resources")]
datas += [(path, path.parent.relative_to(ROOT)) for path in ROOT.glob("qmon/**/*") if is_data(path)]
binaries = []

# The extras that are installed. They are imported by name, and load their own libraries from beside their modules.
for package in ("hdf5plugin", "imagecodecs", "genicam", "harvesters", "pymmcore", "mm_test_adapters", "spead2"):
    if found := find_spec(package):
        modules += collect_submodules(package, lambda name: not {"test", "tools"} & set(name.split(".")))
        folder = Path(found.origin).parent
        loaded = (path for path in folder.rglob("*") if is_data(path) and not path.name.endswith(EXTENSION_SUFFIXES[0]))
        datas += [(path, path.parent.relative_to(folder.parent)) for path in loaded]
if find_spec("scipy"):
    modules.append("scipy.io")
if nvidia := find_spec("nvidia"):  # CUPTI, for `qmon watch`
    for folder in map(Path, nvidia.submodule_search_locations):
        datas += [(path, path.parent.relative_to(folder.parent)) for path in folder.glob("cu*/lib/*.so*")]

if pocl := find_spec("pocl_binary_distribution"):
    # The loader, the driver and its headers find each other by their relative paths in site-packages.
    site = Path(pocl.origin).parents[1]
    datas += [(site / folder, folder) for folder in ("pyopencl/.libs", "pocl_binary_distribution/.libs")]
    libgcc = subprocess.check_output(["gcc", "-print-libgcc-file-name"], text=True).strip()
    datas += [(HERE / "ld", "linker"), (libgcc, "linker")]
    binaries += [(shutil.which("ld.bfd"), "linker")]

analysis = Analysis(
    [str(HERE / "standalone.py")],
    pathex=[str(ROOT)],
    binaries=binaries,
    datas=datas,
    hiddenimports=modules,
    excludes=["hypothesis", "IPython", "matplotlib", "mypy", "pandas", "pytest", "setuptools", "tkinter", "ziglang"],
)
for entries in (analysis.binaries, analysis.datas):
    entries[:] = [
        entry for entry in entries if not entry[0].startswith(FROM_SYSTEM) and not any(w in entry[0] for w in UNUSED)
    ]
if sys.platform == "linux":  # drop the system libraries that only the removed files needed
    inner = [source for name, source, kind in analysis.binaries if "/" in name or kind == "EXTENSION"]
    linked = {name for source in inner for name, _ in get_imports(source)}
    analysis.binaries = [
        (name, source, kind)
        for name, source, kind in analysis.binaries
        if source in inner or name in linked or name.startswith("libpython")
    ]
program = EXE(PYZ(analysis.pure), analysis.scripts, name="qmon", exclude_binaries=True, upx=False)
folder = Path(COLLECT(program, analysis.binaries, analysis.datas, name="qmon", upx=False).name)

if sys.platform == "linux":
    shutil.copy(HERE / "qmon.desktop", folder)
    shutil.copy(ROOT / "resources/qmon.svg", folder)

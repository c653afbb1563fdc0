"""The entry point of the stand-alone build."""

import os
import sys
from pathlib import Path

from qmon.__main__ import main

if sys.platform == "linux":
    # PyInstaller has put the build's libraries first. A `cmd:` source must get the system's, as it would in a shell.
    os.environ.pop("LD_LIBRARY_PATH", None)
    if users_path := os.environ.pop("LD_LIBRARY_PATH_ORIG", None):
        os.environ["LD_LIBRARY_PATH"] = users_path
    os.environ["PYINSTALLER_RESET_ENVIRONMENT"] = "1"  # so the engine process sets the path up again for itself
    os.environ["COMPILER_PATH"] = str(Path(__file__).with_name("linker"))  # where PoCL looks for `ld` first
    # A Qt program that qmon starts must not load the build's plug-ins. qmon finds them through PyInstaller's qt.conf.
    del os.environ["QT_PLUGIN_PATH"], os.environ["QML2_IMPORT_PATH"]

main()

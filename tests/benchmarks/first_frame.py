"""Timing a window from the start of its process to its first frame."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIRST_FRAME = """
import os, sys
from importlib.machinery import SourceFileLoader
load = SourceFileLoader.exec_module
def load_and_watch(loader, module):  # so that qmon loads its modules in its own order
    load(loader, module)
    if module.__name__ == "qmon.gui.timeline.widget":
        watch(module.Timeline)
def watch(Timeline):
    paint = Timeline.paintEvent
    def paint_and_tell(self, event):
        paint(self, event)
        if not hasattr(self, "has_told") and any(bar.kind == "command" for bar in self.scene.bars):
            print(flush=True)
            os._exit(0)
    Timeline.paintEvent = paint_and_tell
SourceFileLoader.exec_module = load_and_watch
from qmon import __main__
__main__.main()
"""
EMPTY_PLOT = """
import os, PySide6.QtWidgets, pyopencl, pyqtgraph as pg
app, plot = pg.mkQApp(), pg.PlotWidget()
plot.resize(1366, 720)
plot.show()
app.processEvents()
plot.repaint()
print(flush=True)
os._exit(0)
"""


def until_line_s(program, *arguments, folder=Path(__file__).parents[2]):
    """With the qmon that lies in that folder."""
    with tempfile.TemporaryDirectory() as memory:
        path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
        environment = os.environ | {"XDG_CONFIG_HOME": memory, "QMON_STATIONS": memory, "PYTHONPATH": path}
        if "attach" in arguments:
            environment["QMON_STATIONS"] = os.environ["QMON_STATIONS"]
        began = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-c", program, *arguments], stdout=subprocess.PIPE, env=environment, cwd=folder
        ) as process:
            assert process.stdout.readline()
            length_s = time.perf_counter() - began
        time.sleep(0.3)  # for its station and engine to end
    return length_s
